//! Medians, ratios and verdicts, as a table or as JSON lines.

use std::fmt::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::catalog::{Better, Figure, Target};
use super::trial::Engine;

/// One line of `compare --json`.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub workload: String,
    pub engine: String,
    pub value: f64,
    pub unit: String,
}

/// A contestant: an engine of this build, or turnwheel in another build.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Engine(Engine),
    OtherBuild,
}

const TURNWHEEL: Column = Column::Engine(Engine::Turnwheel);
const TOKIO: Column = Column::Engine(Engine::Tokio);

impl Column {
    pub fn name(self) -> &'static str {
        match self {
            Self::Engine(engine) => engine.name(),
            Self::OtherBuild => "other-build",
        }
    }

    pub fn engine(self) -> Engine {
        match self {
            Self::Engine(engine) => engine,
            Self::OtherBuild => Engine::Turnwheel,
        }
    }
}

/// Every measurement of one figure.
pub(super) struct Row {
    pub figure: &'static Figure,
    samples: Vec<(Column, Vec<f64>)>,
}

impl Row {
    pub fn new(figure: &'static Figure) -> Self {
        Self {
            figure,
            samples: Vec::new(),
        }
    }

    pub fn record(&mut self, column: Column, value: f64) {
        match self.samples.iter_mut().find(|(known, _)| *known == column) {
            Some((_, values)) => values.push(value),
            None => self.samples.push((column, vec![value])),
        }
    }

    fn values(&self, column: Column) -> Option<&[f64]> {
        let (_, values) = self.samples.iter().find(|(known, _)| *known == column)?;
        Some(values)
    }

    fn median(&self, column: Column) -> Option<f64> {
        self.values(column).map(median)
    }

    fn advantage(&self, peer: Column) -> Option<f64> {
        Some(
            self.figure
                .advantage(self.median(TURNWHEEL)?, self.median(peer)?),
        )
    }

    /// The ratio of the medians, then the lowest and highest ratio within one round.
    fn ratio_cell(&self, peer: Column) -> Option<String> {
        let pairs = self.values(TURNWHEEL)?.iter().zip(self.values(peer)?);
        let (lowest, highest) = pairs
            .map(|(&ours, &theirs)| self.figure.advantage(ours, theirs))
            .fold((f64::INFINITY, 0.0_f64), |(low, high), ratio| {
                (low.min(ratio), high.max(ratio))
            });
        Some(format!(
            "{}x ({}-{})",
            rounded(self.advantage(peer)?),
            rounded(lowest),
            rounded(highest)
        ))
    }

    /// `None` without a target, or if an engine that it needs was left out.
    fn meets_target(&self) -> Option<bool> {
        match self.figure.target {
            Target::None => None,
            Target::TimesTokio(times) => Some(self.advantage(TOKIO)? >= times),
            Target::Value(value) => {
                Some(self.figure.advantage(self.median(TURNWHEEL)?, value) >= 1.0)
            }
        }
    }

    fn target_cell(&self) -> String {
        match (self.figure.target, self.figure.better) {
            (Target::None, _) => String::new(),
            (Target::TimesTokio(times), _) => format!("{}x", rounded(times)),
            (Target::Value(value), Better::Higher) => format!(">= {value}"),
            (Target::Value(value), Better::Lower) => format!("<= {value}"),
        }
    }

    pub fn json_lines(&self) -> Result<String> {
        let mut lines = String::new();
        for (column, values) in &self.samples {
            lines += &serde_json::to_string(&Record {
                workload: self.figure.name.to_owned(),
                engine: column.name().to_owned(),
                value: (median(values) * 1e4).round() / 1e4,
                unit: self.figure.unit.to_owned(),
            })?;
            lines.push('\n');
        }
        Ok(lines)
    }
}

/// Lays out rows as they arrive, and remembers their verdicts.
pub(super) struct Table {
    columns: Vec<Column>,
    peers: Vec<Column>,
    met: usize,
    missed: Vec<&'static str>,
}

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let mut peers = columns.to_vec();
        peers.retain(|&peer| peer != TURNWHEEL && columns.contains(&TURNWHEEL));
        Self {
            columns: columns.to_vec(),
            peers,
            met: 0,
            missed: Vec::new(),
        }
    }

    pub fn heading(&self) -> String {
        self.lay_out(
            ["workload", "unit", "target"],
            |column| Some(column.name().to_owned()),
            |peer| Some(format!("against {}", peer.name())),
        )
    }

    pub fn line(&mut self, row: &Row) -> String {
        let verdict = match row.meets_target() {
            Some(true) => {
                self.met += 1;
                "met"
            }
            Some(false) => {
                self.missed.push(row.figure.name);
                "MISSED"
            }
            None => "",
        };
        self.lay_out(
            [
                row.figure.name,
                row.figure.unit,
                &format!("{:<8}{verdict}", row.target_cell()),
            ],
            |column| row.median(column).map(rounded),
            |peer| row.ratio_cell(peer),
        )
    }

    fn lay_out(
        &self,
        [name, unit, target]: [&str; 3],
        value: impl Fn(Column) -> Option<String>,
        ratio: impl Fn(Column) -> Option<String>,
    ) -> String {
        let mut line = format!("{name:<14}{unit:<10}");
        for &column in &self.columns {
            let width = column.name().len().max(7) + 1;
            let _ = write!(line, "{:>width$}", value(column).as_deref().unwrap_or("-"));
        }
        for &peer in &self.peers {
            let _ = write!(line, "  {:<20}", ratio(peer).as_deref().unwrap_or("-"));
        }
        format!("{}\n", format!("{line} {target}").trim_end())
    }

    pub fn summary(&self) -> String {
        let mut text = String::from("\n");
        if !self.peers.is_empty() {
            text += "Above 1x, turnwheel is better. In brackets: the worst and best round.\n";
        }
        let judged = self.met + self.missed.len();
        if judged > 0 {
            let _ = writeln!(text, "Targets met: {} of {judged}.", self.met);
        }
        if !self.missed.is_empty() {
            let _ = writeln!(text, "Missed: {}.", self.missed.join(", "));
        }
        text
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// About three significant digits.
fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(figure: &'static Figure, ours: &[f64], tokio: &[f64]) -> Row {
        let mut row = Row::new(figure);
        ours.iter().for_each(|&value| row.record(TURNWHEEL, value));
        tokio.iter().for_each(|&value| row.record(TOKIO, value));
        row
    }

    #[test]
    fn verdicts_use_medians_and_the_figures_direction() {
        const SPEED: Figure = Figure::higher("speed", "x", Target::TimesTokio(2.0));
        const SIZE: Figure = Figure::lower("size", "B", Target::TimesTokio(3.0));
        const CAP: Figure = Figure::lower("cap", "B", Target::Value(100.0));
        let mut table = Table::new(&[TURNWHEEL, TOKIO]);

        let line = table.line(&row(&SPEED, &[1.0, 90.0, 8.0], &[4.0, 3.0, 2.0]));
        assert!(
            line.contains("2.67x (0.25-30.0)") && line.ends_with("met\n"),
            "{line}"
        );
        let line = table.line(&row(&SIZE, &[100.0], &[250.0]));
        assert!(
            line.contains("2.50x") && line.ends_with("MISSED\n"),
            "{line}"
        );
        assert!(table.line(&row(&CAP, &[100.0], &[])).ends_with("met\n"));
        assert!(table.line(&row(&CAP, &[101.0], &[])).ends_with("MISSED\n"));
        assert_eq!(row(&SPEED, &[1.0], &[]).meets_target(), None);
        assert!(
            table
                .summary()
                .ends_with("Targets met: 2 of 4.\nMissed: size, cap.\n")
        );
    }
}
