//! Days and microseconds since 1970, to and from ISO 8601.

use std::fmt;
use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::ParseDatumError;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const DAY: i64 = 86_400_000_000;

/// The years 1 to 9999: those that every consumer's parser takes.
pub(super) const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
pub(super) const MICROS: RangeInclusive<i64> =
    *DAYS.start() as i64 * DAY..=(*DAYS.end() as i64 + 1) * DAY - 1;

fn civil(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub(super) fn write_time(f: &mut fmt::Formatter<'_>, micros: i64, zone: &str) -> fmt::Result {
    match civil(micros) {
        Some(time) => write!(f, "{time}{zone}"),
        None => write!(f, "{micros} microseconds from 1970"),
    }
}

pub(super) fn write_date(f: &mut fmt::Formatter<'_>, days: i32) -> fmt::Result {
    match i64::from(days).checked_mul(DAY).and_then(civil) {
        Some(time) => write!(f, "{}", time.date()),
        None => write!(f, "{days} days from 1970"),
    }
}

/// The microseconds of the date and time as written, and those of the offset from UTC, if any.
fn parse(text: &str) -> Result<(i64, Option<i64>), ParseDatumError> {
    let pieces = Pieces::parse(text).map_err(|_| {
        ParseDatumError::new("it is no date or time such as 2030-01-02 or 2030-01-02T03:04:05.5Z")
    })?;
    let time = pieces.time().unwrap_or(Time::midnight());
    if time.nanosecond() != 0 {
        return Err(ParseDatumError::new("it is finer than a microsecond"));
    }
    // The parser would read it as the second before.
    let leap = format!("{:02}{:02}60", time.hour(), time.minute());
    let (_, clock) = text.split_once(['T', 't', ' ']).unwrap_or_default();
    if clock.replace(':', "").starts_with(&leap) {
        return Err(ParseDatumError::new("a leap second can't be held"));
    }
    if pieces.time_zone_annotation().is_some() && pieces.offset().is_none() {
        return Err(ParseDatumError::new("a zone's name needs its offset"));
    }
    let since = pieces.date().to_datetime(time).duration_since(EPOCH);
    let offset = pieces.to_numeric_offset();
    let offset = offset.map(|it| i64::from(it.seconds()) * 1_000_000);
    Ok((since.as_micros() as i64, offset))
}

pub(super) fn parse_timestamp(text: &str) -> Result<i64, ParseDatumError> {
    match parse(text)? {
        (micros, None | Some(0)) => Ok(micros),
        _ => Err(ParseDatumError::new("only a timestamptz has an offset")),
    }
}

pub(super) fn parse_timestamptz(text: &str) -> Result<i64, ParseDatumError> {
    let (micros, offset) = parse(text)?;
    let unzoned = || ParseDatumError::new("it needs a Z or an offset such as +02:00");
    Ok(micros - offset.ok_or_else(unzoned)?)
}

pub(super) fn parse_date(text: &str) -> Result<i32, ParseDatumError> {
    match parse(text)? {
        (micros, None | Some(0)) if micros % DAY == 0 => Ok((micros / DAY) as i32),
        _ => Err(ParseDatumError::new("a date has no time of day")),
    }
}
