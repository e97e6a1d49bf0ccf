//! Where a run's results go.

use std::fmt::Display;
use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::ledger::Outcome;
use super::report::{Report, TraceFacts};
use super::{RunArgs, percentiles, recording};
use crate::terminal;

pub struct Output {
    json: bool,
    hdr: Option<(PathBuf, File)>,
    recording: Option<(PathBuf, File)>,
}

#[derive(Serialize)]
struct Joined<A> {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    appendix: Option<A>,
}

impl Output {
    /// Creates the files now, so that a bad path does not cost a whole run.
    pub fn prepare(args: &RunArgs) -> Result<Self> {
        let create = |flag: &str, path: &PathBuf| {
            let file = (File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(path))
            .with_context(|| format!("{flag}: cannot create {}", path.display()))?;
            anyhow::Ok((path.clone(), file))
        };
        let recording = (args.recording.path.as_ref())
            .map(|path| recording::refuse_to_overwrite(path).and_then(|()| create("--trace", path)))
            .transpose()?;
        let hdr = (args.hdr.as_ref().map(|path| create("--hdr", path))).transpose()?;
        if let (Some((one, _)), Some((other, _))) = (&recording, &hdr) {
            ensure!(
                !one.is_file() || one.canonicalize().ok() != other.canonicalize().ok(),
                "--trace and --hdr name the same file"
            );
        }
        // Only now, so that a refusal costs no earlier result.
        for (path, file) in recording.iter().chain(&hdr).filter(|it| it.0.is_file()) {
            (file.set_len(0)).with_context(|| format!("cannot empty {}", path.display()))?;
        }
        Ok(Self {
            json: args.json,
            hdr,
            recording,
        })
    }

    /// Writes everything, and then fails if any event is unaccounted for.
    pub fn emit(self, outcome: Outcome, trace: Option<TraceFacts>) -> Result<()> {
        self.emit_with(outcome, trace, None::<&str>)
    }

    /// The appendix's text follows the report, and its fields join the report's.
    pub fn emit_with(
        self,
        mut outcome: Outcome,
        trace: Option<TraceFacts>,
        appendix: Option<impl Serialize + Display>,
    ) -> Result<()> {
        let report = Report::new(&outcome, trace);
        terminal::print(&match appendix {
            _ if self.json => serde_json::to_string(&Joined { report, appendix })? + "\n",
            Some(appendix) => format!("{report}{appendix}"),
            None => report.to_string(),
        })?;
        if let Some((path, file)) = self.hdr {
            percentiles::write_file(BufWriter::new(file), &outcome.waits())
                .with_context(|| format!("--hdr: cannot write {}", path.display()))?;
        }
        if let Some(((path, file), runs)) = self.recording.zip(outcome.recording.take()) {
            recording::write(runs, &path, file)?;
        }
        outcome.ensure_accounted_for()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::ledger::Offered;

    #[test]
    fn a_lost_write_fails_the_run() {
        let outcome = Outcome {
            planned: 1,
            elapsed: Duration::from_secs(1),
            offered: Offered {
                writes: 1,
                ..Offered::default()
            },
            ..Outcome::default()
        };
        let error = Output {
            json: true,
            hdr: None,
            recording: None,
        }
        .emit(outcome, None)
        .unwrap_err();
        assert_eq!(
            error.to_string(),
            "events are unaccounted for: writes delivered: 0, expected 1"
        );
    }
}
