//! Tables of results, and the marks in a Markdown page between which they stand.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use crate::compare::catalog::{self, Better};
use crate::compare::results::{Row, TOKIO, rounded};
use crate::terminal;

const START: &str = "<!-- compare:";
const END: &str = "<!-- end -->";

/// Its heading with its alignment, and its cell in a row.
type Column = (&'static str, &'static str, fn(&Row) -> Option<String>);

#[rustfmt::skip]
const COLUMNS: [Column; 11] = [
    ("Workload", "---", |row| Some(format!("`{}`", row.figure.name))),
    ("Unit", "---", unit),
    ("turnwheel", "---:", |row| value(row, "turnwheel")),
    ("Without groups", "---:", |row| value(row, "no-groups")),
    ("Other build", "---:", |row| value(row, "other-build")),
    ("Mutex", "---:", |row| value(row, "mutex")),
    ("glommio", "---:", |row| value(row, "glommio")),
    ("Best tokio", "---:", |row| value(row, TOKIO)),
    ("Its design", "---", |row| Some(format!("`{}`", row.best(TOKIO)?.known_engine()?))),
    ("Ratio (range)", "---", |row| row.ratio_cell(TOKIO).filter(|_| catalog::is_charted(row.figure))),
    ("Hop, ns (samples)", "---:", |row| Some(row.hop_cell())),
];

/// Replaces what stands between each `<!-- compare: NAME... -->` and the next `<!-- end -->` with
/// a table of those workloads. A table for which there are no results stays.
pub fn fill(page: &str, rows: &[Row]) -> Result<String> {
    ensure!(page.contains(START), "it has no `{START} NAME... -->`");
    let (mut filled, mut rest) = (String::new(), page);
    while let Some((before, after)) = rest.split_once(START) {
        let (names, after) = after.split_once("-->").context("a mark lacks its `-->`")?;
        let (old, after) = (after.split_once(END))
            .filter(|(old, _)| !old.contains(START))
            .with_context(|| format!("`{START}{names}-->` lacks its `{END}`"))?;
        let wanted: Vec<String> = names.split_whitespace().map(str::to_owned).collect();
        let selection = catalog::select(&wanted)?;
        let figures = selection.iter().flat_map(|(_, figures)| figures);
        let row_of = |name: &&str| rows.iter().find(|row| row.figure.name == *name);
        let chosen: Vec<&Row> = figures.filter_map(row_of).collect();
        let new = if chosen.is_empty() {
            terminal::note(&format!("{}: no results, so the table stays", names.trim()));
            old.to_owned()
        } else {
            format!("\n{}\n{}\n", table(&chosen), conditions(&chosen))
        };
        filled.extend([before, START, names, "-->", &new, END]);
        rest = after;
    }
    Ok(filled + rest)
}

/// Has only the columns in which some row has a cell.
fn table(rows: &[&Row]) -> String {
    let is_used = |(.., cell): &&Column| rows.iter().any(|row| cell(row).is_some());
    let columns: Vec<&Column> = COLUMNS.iter().filter(is_used).collect();
    let line = |cell: &dyn Fn(&Column) -> String| {
        let cells: Vec<String> = columns.iter().map(|column| cell(column)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut table = line(&|it| it.0.to_owned()) + &line(&|it| it.1.to_owned());
    table.extend((rows.iter()).map(|row| line(&|(.., cell)| cell(row).unwrap_or_default())));
    table
}

fn conditions(rows: &[&Row]) -> String {
    let records = rows.iter().flat_map(|row| &row.records);
    let distinct: BTreeSet<String> = records
        .map(|it| {
            // In a code span on one line, the name stays text.
            let cpu = it
                .cpu
                .replace(|c: char| c == '`' || c == '<' || c.is_control(), " ");
            format!(
                "`{cpu}` with `--rounds {} --seconds {}`",
                it.rounds, it.seconds
            )
        })
        .collect();
    format!("Measured on {}.", Vec::from_iter(distinct).join(", and "))
}

fn unit(row: &Row) -> Option<String> {
    let arrow = if row.figure.better == Better::Lower {
        " ↓"
    } else {
        ""
    };
    Some(format!("{}{arrow}", row.figure.unit))
}

fn value(row: &Row, family: &str) -> Option<String> {
    Some(rounded(row.best(family)?.value))
}
