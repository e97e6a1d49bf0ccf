//! The standard streams: input by path or `-`, output that survives a closed pipe, and progress.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Opens a file, or standard input for `-`, as text: unpacked, and with UTF-16 decoded.
pub fn open(path: &Path) -> Result<impl Read + use<>> {
    let bytes: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin().lock())
    } else {
        Box::new(File::open(path).context("cannot open it")?)
    };
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(unpacked(bytes).context("cannot read it")?))
}

/// Goes by the first bytes, as standard input has no name.
fn unpacked(mut input: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [b'B', b'Z', b'h', b'1'..=b'9'] => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(whole)?)
        }
        _ => Box::new(whole),
    })
}

/// What to call an input in a message.
pub fn input_name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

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
