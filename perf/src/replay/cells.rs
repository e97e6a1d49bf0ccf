//! The values in a trace's cells. A spelling that could mean two things is refused.

use anyhow::{Context, Result, bail, ensure};
use jiff::{Timestamp, civil};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

impl TimeUnit {
    fn per_second(self) -> f64 {
        match self {
            Self::S => 1.0,
            Self::Ms => 1e3,
            Self::Us => 1e6,
            Self::Ns => 1e9,
        }
    }
}

/// Drops the spaces around a cell, and the quotes that a leading space hides from the CSV parser.
pub fn trim(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        cell => cell,
    }
}

/// Whether this may be a number with a thousands separator, like `4.096` or `4,096`.
fn may_be_grouped(text: &str, separator: char) -> bool {
    text.split_once(separator).is_some_and(|(head, tail)| {
        let digits = head
            .bytes()
            .chain(tail.bytes())
            .all(|byte| byte.is_ascii_digit());
        digits && (1..=3).contains(&head.len()) && !head.starts_with('0') && tail.len() == 3
    })
}

/// Reads `42`, `0x2a`, `42.0` or `4.2E+01`.
pub fn whole_number(text: &str) -> Option<i128> {
    const LARGEST_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return i128::from_str_radix(digits, 16).ok();
    }
    let number: f64 = text.parse().ok()?;
    let exact = number.fract() == 0.0 && number.abs() <= LARGEST_EXACT_FLOAT;
    (exact && !may_be_grouped(text, '.')).then_some(number as i128)
}

pub fn size(text: &str) -> Result<u64> {
    (whole_number(text).and_then(|number| number.try_into().ok()))
        .context("expected a whole number of bytes, with no unit or thousands separator")
}

/// How a time is written. Times of different forms share no origin, so they can't be mixed.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Form {
    Number,
    Instant,
    LocalDateTime,
    TimeOfDay,
}

/// Reads a column of times, as seconds since its first cell.
pub struct Clock {
    unit: TimeUnit,
    first: Option<(Form, f64)>,
}

impl Clock {
    pub fn new(unit: TimeUnit) -> Self {
        Self { unit, first: None }
    }

    pub fn read(&mut self, text: &str) -> Result<f64> {
        let (form, seconds) = self.parse(text)?;
        let (first_form, origin) = *self.first.get_or_insert((form, seconds));
        ensure!(
            form == first_form,
            "it is not written like the first time in the column"
        );
        Ok(seconds - origin)
    }

    fn parse(&self, text: &str) -> Result<(Form, f64)> {
        const LARGEST: f64 = 1e30;
        ensure!(
            !may_be_grouped(text, ','),
            "the comma could be a decimal mark or a thousands separator; use a point or no separator"
        );
        let number = text
            .parse::<f64>()
            .or_else(|_| text.replacen(',', ".", 1).parse());
        if let Some(number) = number.ok().filter(|number| number.abs() < LARGEST) {
            return Ok((Form::Number, number / self.unit.per_second()));
        }
        let (form, since_origin) = if let Ok(instant) = text.parse::<Timestamp>() {
            (Form::Instant, instant.as_duration())
        } else if let Ok(local) = text.parse::<civil::DateTime>() {
            (
                Form::LocalDateTime,
                local.duration_since(civil::datetime(2000, 1, 1, 0, 0, 0, 0)),
            )
        } else if let Some(time) = text
            .parse::<civil::Time>()
            .ok()
            .filter(|_| text.contains(':'))
        {
            (
                Form::TimeOfDay,
                time.duration_since(civil::Time::midnight()),
            )
        } else {
            bail!(
                "expected a number with no thousands separator, or a time like 2024-05-17T09:30:00.250Z"
            );
        };
        Ok((form, since_origin.as_secs_f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_whole_and_unambiguous() {
        for text in ["4096", "+4096", "4096.0", "4096.000", "4.096E+03", "0x1000"] {
            assert_eq!(size(text).unwrap(), 4096, "{text}");
        }
        for text in [
            "-1",
            "1.5",
            "4.000",
            "4,096",
            "4 KiB",
            "NaN",
            "inf",
            "1e30",
            "18446744073709551616",
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_count_from_the_first() {
        for (unit, first, second) in [
            (TimeUnit::S, "10", "11.5"),
            (TimeUnit::S, "10", "11,5"),
            (TimeUnit::Ms, "1000", "2500"),
            (
                TimeUnit::S,
                "2024-05-17T09:30:00Z",
                "2024-05-17T11:30:01.5+02:00",
            ),
            (TimeUnit::S, "2024-02-28 23:59:59", "2024-02-29 00:00:00.5"),
            (TimeUnit::S, "09:30:00", "09:30:01.500"),
        ] {
            let mut clock = Clock::new(unit);
            assert_eq!(
                [first, second].map(|text| clock.read(text).unwrap()),
                [0.0, 1.5],
                "{second}"
            );
        }
    }

    #[test]
    fn doubtful_times_are_refused() {
        let mut clock = Clock::new(TimeUnit::S);
        clock.read("1").unwrap();
        for text in [
            "NaN",
            "inf",
            "1e300",
            "1,234",
            "5,633,898",
            "01/02/2024",
            "09:30:00",
        ] {
            assert!(clock.read(text).is_err(), "{text}");
        }
    }
}
