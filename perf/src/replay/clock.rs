//! A column of times, however they are written.

use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use jiff::fmt::strtime;
use jiff::{SignedDuration, Timestamp, civil};

use super::cells;
use crate::{flags, terminal};

/// What a time that is a plain number counts.
#[derive(Clone, Copy)]
pub struct TimeUnit {
    nanos: f64,
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        flags::split_time_unit(text)
            .and_then(|(number, unit)| match number {
                "" => Some(unit),
                _ => Some(number.parse::<f64>().ok()? * unit),
            })
            .filter(|nanos| (1e-6..=1e15).contains(nanos))
            .map(|nanos| Self { nanos })
            .ok_or("expected s, ms, us, ns, or a multiple such as 100ns")
    }
}

/// How a time is written. Times of different forms share no origin, so they can't be mixed.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Number,
    Instant,
    LocalDateTime,
    TimeOfDay,
}

/// In two parts, as one float would round a count of 100 ns since 1601 to microseconds.
#[derive(Clone, Copy)]
struct Moment {
    form: Form,
    whole: i128,
    fraction: f64,
}

impl Moment {
    fn number(text: &str) -> Option<Self> {
        const LARGEST: f64 = 1e30;
        let (whole, fraction) = match text.parse::<i64>() {
            Ok(whole) => (whole.into(), 0.0),
            Err(_) => {
                let number = (text.parse::<f64>())
                    .or_else(|_| text.replacen(',', ".", 1).parse())
                    .ok()
                    .filter(|number| number.abs() < LARGEST)?;
                (number as i128, number.fract())
            }
        };
        Some(Self {
            form: Form::Number,
            whole,
            fraction,
        })
    }

    fn new(form: Form, since_origin: SignedDuration) -> Self {
        Self {
            form,
            whole: since_origin.as_nanos(),
            fraction: 0.0,
        }
    }

    fn instant(instant: Timestamp) -> Self {
        Self::new(Form::Instant, instant.as_duration())
    }

    fn local(local: civil::DateTime) -> Self {
        let since_origin = local.duration_since(civil::DateTime::ZERO);
        Self::new(Form::LocalDateTime, since_origin)
    }

    fn of_day(time: civil::Time) -> Self {
        Self::new(Form::TimeOfDay, time.duration_since(civil::Time::MIN))
    }

    fn parse(text: &str) -> Result<Self> {
        ensure!(
            !cells::may_be_grouped(text, ','),
            "the comma could be a decimal mark or a thousands separator; use a point or no separator"
        );
        if let Some(number) = Self::number(text) {
            Ok(number)
        } else if let Ok(instant) = text.parse() {
            Ok(Self::instant(instant))
        } else if let Ok(local) = text.parse() {
            Ok(Self::local(local))
        } else if let Some(time) = text.parse().ok().filter(|_| text.contains(':')) {
            Ok(Self::of_day(time))
        } else {
            bail!(
                "expected a number with no thousands separator, or a time like \
                 2024-05-17T09:30:00.250Z; for another spelling, pass --time-format"
            )
        }
    }

    fn parse_as(format: &str, text: &str) -> Result<Self, jiff::Error> {
        let parts = strtime::parse(format, text)?;
        let has_date = parts.year().is_some()
            || parts.iso_week_year().is_some()
            || parts.month().is_some()
            || parts.day().is_some()
            || parts.day_of_year().is_some()
            || parts.weekday().is_some();
        if parts.timestamp().is_some() || parts.offset().is_some() {
            parts.to_timestamp().map(Self::instant)
        } else if has_date {
            parts.to_datetime().map(Self::local)
        } else {
            parts.to_time().map(Self::of_day)
        }
    }
}

/// Reads a column of times, as seconds since its first cell.
pub struct Clock<'a> {
    unit: TimeUnit,
    format: Option<&'a str>,
    first: Option<Moment>,
}

impl<'a> Clock<'a> {
    pub fn new(unit: TimeUnit, format: Option<&'a str>) -> Self {
        Self {
            unit,
            format,
            first: None,
        }
    }

    pub fn read(&mut self, text: &str) -> Result<f64> {
        let moment = match self.format {
            Some(format) => Moment::parse_as(format, text)
                .with_context(|| format!("it does not fit --time-format {format:?}"))?,
            None => Moment::parse(text)?,
        };
        let first = *self.first.get_or_insert_with(|| {
            if moment.form == Form::Number && self.unit.nanos == 1e9 {
                warn_of_a_date(text, moment);
            }
            moment
        });
        ensure!(
            moment.form == first.form,
            "it is not written like the first time in the column"
        );
        let nanos = match moment.form {
            Form::Number => self.unit.nanos,
            _ => 1.0,
        };
        let units = (moment.whole - first.whole) as f64 + (moment.fraction - first.fraction);
        Ok(units / (1e9 / nanos))
    }
}

fn warn_of_a_date(text: &str, number: Moment) {
    const FORMAT: &str = "%Y%m%d%H%M%S";
    /// From 2010 to 2040, in days since 1900.
    const SPREADSHEET_DATES: Range<i128> = 40_179..51_136;
    let advice = if text.len() == 14 && Moment::parse_as(FORMAT, text).is_ok() {
        format!("a date, pass --time-format {FORMAT}")
    } else if SPREADSHEET_DATES.contains(&number.whole) && number.fraction != 0.0 {
        "a spreadsheet's date, pass --time-unit 24h".to_owned()
    } else {
        return;
    };
    terminal::note(&format!(
        "warning: {text} is read as seconds; if it is {advice}"
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn between(unit: &str, format: Option<&str>, first: &str, second: &str) -> f64 {
        let mut clock = Clock::new(unit.parse().unwrap(), format);
        assert_eq!(clock.read(first).unwrap(), 0.0);
        clock.read(second).unwrap()
    }

    #[test]
    fn times_count_from_the_first() {
        for (unit, first, second) in [
            ("s", "10", "11.5"),
            ("s", "10", "11,5"),
            ("s", "-0.75", "0.75"),
            ("ms", "1000", "2500"),
            ("10ms", "100", "250"),
            ("s", "2024-05-17T09:30:00Z", "2024-05-17T11:30:01.5+02:00"),
            ("s", "2024-02-28 23:59:59", "2024-02-29 00:00:00.5"),
            ("ms", "09:30:00", "09:30:01.500"),
        ] {
            assert_eq!(between(unit, None, first, second), 1.5, "{second}");
        }
    }

    #[test]
    fn large_counts_keep_their_last_digit() {
        let (first, second) = ("128170000001234567", "128170000001234568");
        assert_eq!(between("100ns", None, first, second), 1e-7);
    }

    #[test]
    fn a_format_reads_dates_offsets_and_times_of_day() {
        for (format, first, second) in [
            ("%Y%m%d%H%M%S", "20160229235959", "20160301000001"),
            (
                "%d/%m/%y %H:%M:%S",
                "31/12/23 23:59:59",
                "01/01/24 00:00:01",
            ),
            (
                "%d/%b/%Y:%T %z",
                "01/Jul/1995:00:00:01 -0400",
                "01/Jul/1995:04:00:03 +0000",
            ),
            ("%I:%M:%S%.f %p", "11:59:59.5 AM", "12:00:01.5 PM"),
            ("%s", "1700000000", "1700000002"),
        ] {
            assert_eq!(between("s", Some(format), first, second), 2.0, "{format}");
        }
    }

    #[test]
    fn doubtful_times_are_refused() {
        let unit = "s".parse().unwrap();
        let mut clock = Clock::new(unit, None);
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
        for (format, text) in [("%d %T", "17 09:30:00"), ("%F", "2023-02-29"), ("%", "1")] {
            assert!(Clock::new(unit, Some(format)).read(text).is_err(), "{text}");
        }
    }
}
