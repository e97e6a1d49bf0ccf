//! `chart`: the output of `compare --json` as an SVG image or a Markdown table.

mod flood;
mod markdown;
mod ratios;
mod svg;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::compare::catalog;
use crate::compare::results::Row;
use crate::compare::samples::Record;
use crate::terminal;

const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The output of `compare --json`, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw the quiet tenants' waits under a flood, not the ratios
    #[arg(long)]
    flood: bool,
    /// Write a Markdown table of every figure, not an image
    #[arg(long, conflicts_with = "flood")]
    markdown: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let render = match (args.flood, args.markdown) {
        (true, _) => flood::draw,
        (_, true) => markdown::table,
        _ => ratios::draw,
    };
    let text = (read_rows(&args.file).and_then(|rows| render(&rows)))
        .with_context(|| terminal::input_name(&args.file))?;
    match &args.output {
        Some(path) => {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => terminal::print(&text).map(drop),
    }
}

/// A row for each known figure in the input, in the catalog's order.
fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let mut text = String::new();
    terminal::open(path)?
        .take(MAX_INPUT_BYTES)
        .read_to_string(&mut text)
        .context("cannot read it")?;
    ensure!(
        (text.len() as u64) < MAX_INPUT_BYTES,
        "it is too large to be the output of `compare --json`"
    );
    let empty_row = |figure| Row {
        figure,
        records: Vec::new(),
    };
    let mut rows: Vec<Row> = catalog::figures().map(empty_row).collect();
    for record in serde_json::Deserializer::from_str(&text).into_iter() {
        let record: Record = record.context("expected the output of `compare --json`")?;
        if let Some(row) = rows.iter_mut().find(|it| it.figure.name == record.workload) {
            // The last line wins, so that a workload can be measured again and appended.
            row.records.retain(|known| known.engine != record.engine);
            row.records.push(record);
        }
    }
    rows.retain(|row| !row.records.is_empty());
    Ok(rows)
}
