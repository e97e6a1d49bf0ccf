//! The samples of one figure, and the records that sum them up.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::catalog::Figure;
use super::hop;
use super::trial::Engine;

/// One line of `compare --json`.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub workload: String,
    pub engine: String,
    /// The median of `samples`.
    pub value: f64,
    pub unit: String,
    #[serde(default)]
    pub samples: Vec<f64>,
    /// The hop that all of the workload's samples had, if they share one.
    #[serde(default)]
    pub hop_ns: Option<f64>,
    #[serde(default)]
    pub cpu: String,
    #[serde(default)]
    pub rounds: u16,
    #[serde(default)]
    pub seconds: f64,
}

impl Record {
    /// The engine's name, if it is one of this build's and so is safe to put into an image or a page.
    pub fn known_engine(&self) -> Option<&'static str> {
        Engine::from_str(&self.engine, false).ok().map(Engine::name)
    }
}

/// A contestant: an engine of this build, or turnwheel in another build.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Engine(Engine),
    OtherBuild,
}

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

/// One measurement: a value for each of the workload's figures.
pub struct Sample {
    pub column: Column,
    pub values: Vec<f64>,
    pub hop: Option<f64>,
}

/// Every measurement of one workload.
pub struct Samples {
    pub columns: Vec<Column>,
    pub taken: Vec<Sample>,
    pub rounds: u16,
    pub duration: Duration,
}

impl Samples {
    /// The samples of `column` that were taken at `hop`, or all of them for `None`.
    fn at(&self, column: Column, hop: Option<f64>) -> impl Iterator<Item = &Sample> {
        self.taken.iter().filter(move |sample| {
            sample.column == column
                && hop.is_none_or(|hop| sample.hop.is_some_and(|own| hop::alike(own, hop)))
        })
    }

    /// The hop at which the column with the fewest samples has the most, and how many that is.
    fn commonest_hop(&self) -> Option<(f64, usize)> {
        let counts = |hop: f64| {
            let columns = self.columns.iter();
            columns.map(move |&column| self.at(column, Some(hop)).count())
        };
        (self.taken.iter().filter_map(|sample| sample.hop))
            .map(|hop| (hop, counts(hop).min().unwrap_or(0)))
            .max_by_key(|&(hop, fewest)| (fewest, counts(hop).sum::<usize>()))
    }

    /// A record for each column, of the workload's `nth` figure.
    pub fn records(&self, nth: usize, figure: &Figure, cpu: &str) -> Vec<Record> {
        let hop = self.commonest_hop();
        let hop = hop.and_then(|(hop, fewest)| (fewest > 0).then_some(hop));
        let tidy = |value: f64| (value * 1e4).round() / 1e4;
        let record = |&column: &Column| {
            let values = self.at(column, hop).map(|sample| tidy(sample.values[nth]));
            let samples: Vec<f64> = values.collect();
            Record {
                workload: figure.name.to_owned(),
                engine: column.name().to_owned(),
                value: tidy(median(&samples)),
                unit: figure.unit.to_owned(),
                samples,
                hop_ns: hop.map(f64::round),
                cpu: cpu.to_owned(),
                rounds: self.rounds,
                seconds: self.duration.as_secs_f64(),
            }
        };
        self.columns.iter().map(record).collect()
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summed_up(ours: &[(f64, Option<f64>)], theirs: &[(f64, Option<f64>)]) -> Vec<Record> {
        let columns = [Engine::Turnwheel, Engine::Tokio].map(Column::Engine);
        let mut taken = Vec::new();
        for (column, samples) in columns.into_iter().zip([ours, theirs]) {
            taken.extend(samples.iter().map(|&(value, hop)| Sample {
                column,
                values: vec![value],
                hop,
            }));
        }
        let samples = Samples {
            columns: columns.to_vec(),
            taken,
            rounds: 5,
            duration: Duration::ZERO,
        };
        samples.records(0, &Figure::higher("speed", "x"), "")
    }

    #[test]
    fn only_samples_with_a_like_hop_are_compared() {
        let (near, far) = (Some(50.0), Some(220.0));
        let records = summed_up(
            &[
                (90.0, near),
                (10.0, far),
                (92.0, near),
                (12.0, far),
                (91.0, near),
            ],
            &[
                (5.0, far),
                (40.0, near),
                (7.0, far),
                (6.0, far),
                (30.0, None),
            ],
        );
        assert_eq!((records[0].value, records[1].value), (11.0, 6.0));
        assert_eq!(records[0].hop_ns, far);
    }

    #[test]
    fn without_a_shared_hop_all_samples_count_and_none_is_named() {
        let records = summed_up(&[(9.0, Some(50.0)), (7.0, None)], &[(2.0, Some(220.0))]);
        assert_eq!((records[0].value, records[1].value), (8.0, 2.0));
        assert_eq!(records[0].hop_ns, None);
    }
}
