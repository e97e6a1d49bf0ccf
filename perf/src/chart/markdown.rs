//! Every figure as a row of a Markdown table, for the performance page.

use anyhow::{Result, ensure};

use crate::compare::results::{Row, TOKIO, rounded};

const HEADING: &str = "\
| Workload | Unit | turnwheel | Best tokio | Its design | Ratio (worst and best pair) | Floor | Aim | Other engines | Hop, ns |
|---|---|---:|---:|---|---|---|---|---|---:|
";

pub fn table(rows: &[Row]) -> Result<String> {
    ensure!(!rows.is_empty(), "it has no workload of `compare`");
    Ok(rows
        .iter()
        .map(line)
        .fold(HEADING.to_owned(), |table, line| table + &line))
}

fn line(row: &Row) -> String {
    let (ours, best) = (row.ours(), row.best(TOKIO));
    let missed = match row.meets_floor() {
        Some(false) => ": **missed**",
        _ => "",
    };
    let other = |engine| Some(format!("`{engine}` {}", rounded(row.best(engine)?.value)));
    let others = ["mutex", "no-groups", "other-build"]
        .into_iter()
        .filter_map(other);
    let cells = [
        Some(format!("`{}`", row.figure.name)),
        Some(row.figure.unit.to_owned()),
        ours.map(|record| rounded(record.value)),
        best.map(|record| rounded(record.value)),
        best.map(|record| format!("`{}`", record.known_engine().unwrap_or(TOKIO))),
        row.ratio_cell(TOKIO),
        Some(row.target_cell(row.figure.floor) + missed),
        Some(row.target_cell(row.figure.aim)),
        Some(others.collect::<Vec<_>>().join(", ")),
        Some(row.hop_cell()),
    ];
    format!("| {} |\n", cells.map(Option::unwrap_or_default).join(" | "))
}
