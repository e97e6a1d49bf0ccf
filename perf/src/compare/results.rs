//! Ratios and verdicts, and the table that shows them.

use std::fmt::Write;

use super::catalog::{Better, Figure, Target};
use super::samples::{Column, Record};
use super::trial::Engine;

const TURNWHEEL: &str = "turnwheel";
/// As a peer, it stands for the best of the engines whose names start so.
pub const TOKIO: &str = "tokio";

/// Every engine's record of one figure.
pub struct Row {
    pub figure: &'static Figure,
    pub records: Vec<Record>,
}

impl Row {
    pub fn ours(&self) -> Option<&Record> {
        self.records.iter().find(|it| it.engine == TURNWHEEL)
    }

    /// The best of the engines whose names start with `family`.
    pub fn best(&self, family: &str) -> Option<&Record> {
        let records = self.records.iter();
        let designs = records.filter(|record| record.engine.starts_with(family));
        let by_value = |one: &&Record, other: &&Record| one.value.total_cmp(&other.value);
        match self.figure.better {
            Better::Higher => designs.max_by(by_value),
            Better::Lower => designs.min_by(by_value),
        }
    }

    /// How many times better turnwheel is than the best of `family`.
    pub fn ratio(&self, family: &str) -> Option<f64> {
        let (ours, theirs) = (self.ours()?.value, self.best(family)?.value);
        Some(self.figure.advantage(ours, theirs)).filter(|ratio| ratio.is_finite())
    }

    /// The ratio of the medians, then the lowest and highest ratio of any two samples.
    pub fn ratio_cell(&self, family: &str) -> Option<String> {
        let (ours, theirs) = (&self.ours()?.samples, &self.best(family)?.samples);
        let against = |&ours: &f64| {
            theirs
                .iter()
                .map(move |&it| self.figure.advantage(ours, it))
        };
        let ratios = ours.iter().flat_map(against);
        let ratio = rounded(self.ratio(family)?);
        Some(
            match ratios.clone().reduce(f64::min).zip(ratios.reduce(f64::max)) {
                Some((low, high)) => format!("{ratio}x ({}-{})", rounded(low), rounded(high)),
                None => format!("{ratio}x"),
            },
        )
    }

    /// `None` without a floor, or if an engine that it needs was left out.
    fn meets_floor(&self) -> Option<bool> {
        match self.figure.floor {
            Target::None => None,
            Target::TimesTokio(times) => Some(self.ratio(TOKIO)? >= times),
            Target::Value(value) => Some(match self.figure.better {
                Better::Higher => self.ours()?.value >= value,
                Better::Lower => self.ours()?.value <= value,
            }),
        }
    }

    fn target_cell(&self, target: Target) -> String {
        match (target, self.figure.better) {
            (Target::None, _) => String::new(),
            (Target::TimesTokio(times), _) => format!("{}x", (times * 100.0).round() / 100.0),
            (Target::Value(value), Better::Higher) => format!(">= {value}"),
            (Target::Value(value), Better::Lower) => format!("<= {value}"),
        }
    }

    pub fn hop_cell(&self) -> String {
        let hop = self.records.first().and_then(|record| record.hop_ns);
        let fewest = self.records.iter().map(|record| record.samples.len()).min();
        let hop = hop.map_or("?".to_owned(), |hop| hop.to_string());
        format!("{hop} ({})", fewest.unwrap_or(0))
    }
}

/// Lays out rows as they arrive, and remembers their verdicts.
pub(super) struct Table {
    /// The engines, with all of tokio's designs as one.
    families: Vec<&'static str>,
    peers: Vec<&'static str>,
    met: usize,
    missed: Vec<&'static str>,
}

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let mut families = Vec::new();
        for name in columns.iter().map(|column| column.name()) {
            let family = if name.starts_with(TOKIO) { TOKIO } else { name };
            if !families.contains(&family) {
                families.push(family);
            }
        }
        let mut peers = families.clone();
        peers.retain(|&peer| peer != TURNWHEEL && families.contains(&TURNWHEEL));
        // They run few workloads, and their values say enough.
        peers.retain(|peer| {
            ![Engine::NoGroups, Engine::Glommio]
                .map(Engine::name)
                .contains(peer)
        });
        Self {
            families,
            peers,
            met: 0,
            missed: Vec::new(),
        }
    }

    pub fn heading(&self) -> String {
        self.lay_out(
            ["workload", "unit", "best design", "hop", "floor", "aim", ""],
            |family| Some(family.to_owned()),
            |peer| Some(format!("against {peer}")),
        )
    }

    pub fn line(&mut self, row: &Row) -> String {
        let verdict = match row.meets_floor() {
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
                row.best(TOKIO).map_or("", |record| &record.engine),
                &row.hop_cell(),
                &row.target_cell(row.figure.floor),
                &row.target_cell(row.figure.aim),
                verdict,
            ],
            |family| row.best(family).map(|record| rounded(record.value)),
            |peer| row.ratio_cell(peer),
        )
    }

    fn lay_out(
        &self,
        [name, unit, design, hop, floor, aim, verdict]: [&str; 7],
        value: impl Fn(&str) -> Option<String>,
        ratio: impl Fn(&str) -> Option<String>,
    ) -> String {
        let mut line = format!("{name:<17}{unit:<10}");
        for &family in &self.families {
            let width = family.len().max(7) + 1;
            let _ = write!(line, "{:>width$}", value(family).as_deref().unwrap_or("-"));
        }
        for &peer in &self.peers {
            let _ = write!(line, "  {:<19}", ratio(peer).as_deref().unwrap_or("-"));
        }
        if self.families.contains(&TOKIO) {
            let _ = write!(line, "  {design:<18}");
        }
        let _ = write!(line, "{hop:>9}  {floor:<9}{aim:<5}{verdict}");
        format!("{}\n", line.trim_end())
    }

    pub fn summary(&self) -> String {
        let mut text = String::from("\n");
        if !self.peers.is_empty() {
            text += "Above 1x, turnwheel is better. In brackets: the worst and best pair.\n";
        }
        text += "hop: ns from core to core in the samples used, or ?, and the fewest samples of an engine.\n";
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

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(figure: &'static Figure, values: &[(&str, f64)]) -> Row {
        let record = |&(engine, value): &(&str, f64)| Record {
            workload: figure.name.to_owned(),
            engine: engine.to_owned(),
            value,
            unit: String::new(),
            samples: vec![value],
            hop_ns: None,
            cpu: String::new(),
            rounds: 1,
            seconds: 1.0,
        };
        let records = values.iter().map(record).collect();
        Row { figure, records }
    }

    #[test]
    fn verdicts_use_the_best_tokio_design_and_the_figures_direction() {
        const SPEED: Figure = Figure::higher("speed", "x").times_tokio(2.0, 3.0);
        const SIZE: Figure = Figure::lower("size", "B").floor(Target::TimesTokio(3.0));
        const CAP: Figure = Figure::lower("cap", "B").floor(Target::Value(100.0));
        let mut table = Table::new(&[Engine::Turnwheel, Engine::Tokio].map(Column::Engine));
        let mut check = |figure, values: &[(&str, f64)], parts: &[&str]| {
            let line = table.line(&row(figure, values));
            assert!(parts.iter().all(|part| line.contains(part)), "{line}");
        };

        let speeds = [
            (TURNWHEEL, 8.0),
            (TOKIO, 1.0),
            ("tokio-vec", 3.0),
            ("mutex", 9.0),
        ];
        check(
            &SPEED,
            &speeds,
            &["2.67x", "tokio-vec", " 2x ", " 3x ", "met\n"],
        );
        let sizes = [(TURNWHEEL, 100.0), (TOKIO, 900.0), ("tokio-local", 250.0)];
        check(&SIZE, &sizes, &["2.50x", "tokio-local", "MISSED\n"]);
        check(&CAP, &[(TURNWHEEL, 100.0)], &["met\n"]);
        check(&CAP, &[(TURNWHEEL, 101.0)], &["MISSED\n"]);
        assert_eq!(row(&SPEED, &[(TURNWHEEL, 1.0)]).meets_floor(), None);
        let summary = table.summary();
        assert!(summary.ends_with("Targets met: 2 of 4.\nMissed: size, cap.\n"));
    }
}
