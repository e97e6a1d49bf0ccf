//! `chart`: the output of `compare --json` as SVG images and Markdown tables.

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
    /// Renew this Markdown page's tables, and draw ratios.svg and flood.svg beside it
    #[arg(long, value_name = "FILE", conflicts_with = "output")]
    page: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let input = || terminal::input_name(&args.file);
    let rows = read_rows(&args.file).with_context(input)?;
    let ratios = ratios::draw(&rows).with_context(input)?;
    match (&args.page, &args.output) {
        (Some(page), _) => {
            let flood = flood::draw(&rows).with_context(input)?;
            let old = fs::read_to_string(page);
            let old = old.with_context(|| format!("cannot read {}", page.display()))?;
            let new = markdown::fill(&old, &rows).with_context(|| page.display().to_string())?;
            write(&page.with_file_name("ratios.svg"), &ratios)?;
            write(&page.with_file_name("flood.svg"), &flood)?;
            write(page, &new)
        }
        (_, Some(path)) => write(path, &ratios),
        _ => terminal::print(&ratios).map(drop),
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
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
