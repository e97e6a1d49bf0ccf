//! A histogram of waits as a row of a report, and as an HdrHistogram percentile file.

use std::fmt;
use std::io::{self, Write};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::ledger::Times;

const NANOS_PER_MICRO: f64 = 1e3;

/// In microseconds.
#[derive(Serialize)]
pub struct Percentiles {
    p50: f64,
    p90: f64,
    pub p99: f64,
    #[serde(rename = "p99.9")]
    p99_9: f64,
    #[serde(rename = "p99.99")]
    p99_99: f64,
    max: f64,
}

impl Percentiles {
    pub fn headings() -> String {
        let headings = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];
        headings.map(|heading| format!(" {heading:>9}")).concat()
    }

    pub fn of(nanos: &Histogram<u64>) -> Self {
        let at = |quantile| nanos.value_at_quantile(quantile) as f64 / NANOS_PER_MICRO;
        Self {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            p99_99: at(0.9999),
            max: at(1.0),
        }
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = [
            self.p50,
            self.p90,
            self.p99,
            self.p99_9,
            self.p99_99,
            self.max,
        ];
        values
            .iter()
            .try_for_each(|value| write!(f, " {value:>9.1}"))
    }
}

/// The percentile distribution that HdrHistogram's plotting tools read, in microseconds.
pub fn write_file(mut file: impl Write, Times(waits): &Times) -> io::Result<()> {
    const STEPS_PER_HALVING: u32 = 5;
    const SUB_BUCKETS: u32 = 2048;
    writeln!(
        file,
        "{:>12} {:>14} {:>10} {:>14}\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    )?;
    let mut total = 0;
    for step in waits.iter_quantiles(STEPS_PER_HALVING) {
        total += step.count_since_last_iteration();
        let (value, quantile) = (
            step.value_iterated_to() as f64 / NANOS_PER_MICRO,
            step.quantile_iterated_to(),
        );
        write!(file, "{value:12.3} {quantile:2.12} {total:10}")?;
        if quantile < 1.0 {
            write!(file, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(file)?;
    }
    let [mean, deviation, max] =
        [waits.mean(), waits.stdev(), waits.max() as f64].map(|nanos| nanos / NANOS_PER_MICRO);
    writeln!(
        file,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]"
    )?;
    writeln!(
        file,
        "#[Max     = {max:12.3}, Total count    = {:12}]",
        waits.len()
    )?;
    writeln!(
        file,
        "#[Buckets = {:12}, SubBuckets     = {SUB_BUCKETS:12}]",
        waits.buckets()
    )?;
    file.flush()
}
