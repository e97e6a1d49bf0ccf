//! Output that survives a closed pipe, and a progress line for terminals.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};

/// Writes to standard output. Returns false if the reader has gone, as `head` does.
pub fn print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, whose failure has nowhere to be reported.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// One line of standard error, rewritten in place and erased on drop. Silent off a terminal.
pub struct Progress {
    on_terminal: bool,
    width: usize,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            on_terminal: io::stderr().is_terminal(),
            width: 0,
        }
    }

    pub fn show(&mut self, line: &str) {
        if self.on_terminal {
            // Padding erases the last line without escape codes, which some consoles lack.
            self.width = self.width.max(line.chars().count());
            let _ = io::stderr().write_all(format!("\r{line:0$}\r", self.width).as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
