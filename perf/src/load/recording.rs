//! `--trace`: a recording of runs, for Perfetto.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use turnwheel::Recording;

use crate::terminal;

#[derive(clap::Args)]
#[group(id = "recording")]
pub struct Args {
    /// Write a recording of runs in Chrome's trace format, which opens in Perfetto
    #[arg(long = "trace", id = "trace", value_name = "FILE")]
    pub path: Option<PathBuf>,
    /// The recording ends when it has this size
    #[arg(long, value_name = "MIB", default_value_t = 64, requires = "trace", value_parser = clap::value_parser!(u16).range(1..=2048))]
    trace_limit: u16,
}

impl Args {
    /// None if no recording was asked for.
    pub fn max_bytes(&self) -> Option<usize> {
        (self.path.as_ref()).map(|_| usize::from(self.trace_limit) << 20)
    }
}

/// The flag is easily taken for the way to name a trace to replay, and that must not be lost.
pub fn refuse_to_overwrite(path: &Path) -> Result<()> {
    const BEGINNING: &[u8] = br#"{"displayTimeUnit""#;
    let mut found = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(BEGINNING.len() as u64).read_to_end(&mut found))
            .with_context(|| format!("--trace: cannot read {}", path.display()))?;
    }
    ensure!(
        BEGINNING.starts_with(&found),
        "--trace would overwrite {}, which is no recording; to replay a trace, use the replay command",
        path.display()
    );
    Ok(())
}

pub fn write(recording: Recording, path: &Path, file: File) -> Result<()> {
    if recording.is_full() {
        terminal::note("note: the recording reached --trace-limit, so it has only the first runs");
    }
    (recording.finish(file)).with_context(|| format!("--trace: cannot write {}", path.display()))
}
