//! Parsers for flag values that several commands share.

use std::time::Duration;

use turnwheel::Pinning;

/// Just under the scheduler's default limit, which leaves room for churn.
pub const MAX_PROCESSORS: i64 = 8_000_000;
pub const MAX_WORKERS: i64 = 1024;
/// Half the time without progress after which a run counts as stuck.
pub const HIGHEST_COST: Duration = Duration::from_secs(10);
pub const LONGEST_RUN: Duration = Duration::from_secs(7 * 24 * 3600);

/// Splits `450us` into its number and the nanoseconds in its unit.
pub fn split_time_unit(text: &str) -> Option<(&str, f64)> {
    let units = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("m", 60e9),
        ("h", 3600e9),
    ];
    (units.into_iter()).find_map(|(unit, nanos)| Some((text.strip_suffix(unit)?.trim(), nanos)))
}

fn scaled((number, nanos): (&str, f64)) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * nanos / 1e9).ok()
}

/// Parses `2`, `0.5s`, `500ms`, `10m` or `1h`. A bare number is in seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    scaled(split_time_unit(text).unwrap_or((text, 1e9)))
        .filter(|duration| (Duration::from_millis(1)..=LONGEST_RUN).contains(duration))
        .ok_or_else(|| "expected a time from 1ms to 168h, such as 2, 0.5s or 10m".to_owned())
}

/// Parses `450us` or `0`. Any other bare number is refused, as no unit would be obvious.
pub fn cost(text: &str) -> Result<Duration, String> {
    (split_time_unit(text).and_then(scaled))
        .or((text == "0").then_some(Duration::ZERO))
        .filter(|&cost| cost <= HIGHEST_COST)
        .ok_or_else(|| {
            "expected a time up to 10s with its unit (ns, us, ms or s), such as 450us".to_owned()
        })
}

/// Parses `20ms`. The histograms of waits end at an hour.
pub fn wait(text: &str) -> Result<Duration, String> {
    (split_time_unit(text).and_then(scaled))
        .filter(|wait| (Duration::from_nanos(1)..=Duration::from_secs(1800)).contains(wait))
        .ok_or_else(|| "expected a time from 1ns to 30m with its unit, such as 20ms".to_owned())
}

/// Parses `auto`, `off` or a list of CPUs such as `0,2`.
pub fn pinning(text: &str) -> Result<Pinning, String> {
    match text {
        "auto" => Ok(Pinning::Auto),
        "off" => Ok(Pinning::Off),
        _ => (text
            .split(',')
            .map(|cpu| cpu.trim().parse())
            .collect::<Result<_, _>>())
        .map(Pinning::Cores)
        .map_err(|_| "expected auto, off or a list of CPUs such as 0,2".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_need_a_unit() {
        for (text, nanos) in [
            ("0", 0),
            ("75ns", 75),
            ("450us", 450_000),
            ("0.5µs", 500),
            ("1.5 ms", 1_500_000),
            ("2s", 2_000_000_000),
        ] {
            assert_eq!(cost(text), Ok(Duration::from_nanos(nanos)));
        }
        for text in ["", "450", "us", "-1us", "nanms", "11s"] {
            assert!(cost(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_units_and_have_bounds() {
        for (text, millis) in [("2", 2000), ("0.5s", 500), ("250ms", 250), ("2m", 120_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0", "-1", "nan", "inf", "1e30", "5 days"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
