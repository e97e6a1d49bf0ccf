//! The stored form of rows.
//!
//! A key is an index's prefix and the primary key's values. A value is a list of column IDs, each
//! with its value. Values are encoded so that bytes sort as the values do.

use std::ffi::CStr;
use std::ops::Bound;

use crate::changefeed::{Column, ColumnId, Datum, Decimal};
use crate::kv::{Bytes, HostError, Span};

const TABLES: &[u8] = b"/table/";
const PREFIX_LENGTH: usize = TABLES.len() + size_of::<u64>();
const SIGN: u64 = 1 << 63;

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 4;
const BYTES: u8 = 5;
const DECIMAL: u8 = 6;
const TIMESTAMP: u8 = 7;
const TIMESTAMP_TZ: u8 = 8;
const DATE: u8 = 9;
const UUID: u8 = 10;
const JSON: u8 = 11;
const ARRAY: u8 = 12;

/// Follows a zero byte that is data. A zero followed by zero ends the string.
const ESCAPED: u8 = 0xff;

pub(super) fn index_span(index: u64) -> Span {
    let prefix = [TABLES, &index.to_be_bytes()].concat();
    Span::prefix(prefix).expect("the prefix has a byte below 0xff")
}

pub(super) fn encode_key<'a>(index: &Span, key: impl IntoIterator<Item = &'a Datum>) -> Bytes {
    let mut bytes = index.start().to_vec();
    key.into_iter().for_each(|datum| put(&mut bytes, datum));
    bytes.into()
}

/// The keys between two bounds, each of which stands for all that begin with its values.
pub(super) fn key_span(index: &Span, from: Bound<&[Datum]>, to: Bound<&[Datum]>) -> Option<Span> {
    let keys = |values: &[Datum]| Span::prefix(encode_key(index, values)).ok();
    let start = match from {
        Bound::Included(values) => keys(values)?.start().clone(),
        Bound::Excluded(values) => keys(values)?.end().clone(),
        Bound::Unbounded => index.start().clone(),
    };
    let end = match to {
        Bound::Included(values) => keys(values)?.end().clone(),
        Bound::Excluded(values) => keys(values)?.start().clone(),
        Bound::Unbounded => index.end().clone(),
    };
    Span::new(start, end).ok()
}

pub(super) fn decode_key(key: &[u8], datums: &mut Vec<Datum>) -> Result<(), HostError> {
    let mut rest = key.get(PREFIX_LENGTH..).ok_or_else(malformed)?;
    let mut count = 0;
    while !rest.is_empty() {
        if count == datums.len() {
            datums.push(Datum::Null);
        }
        take_into(&mut rest, &mut datums[count]).ok_or_else(malformed)?;
        count += 1;
    }
    datums.truncate(count);
    Ok(())
}

pub(super) fn encode_value<'a>(row: impl Iterator<Item = (ColumnId, &'a Datum)>) -> Bytes {
    let mut bytes = Vec::new();
    for (column, datum) in row {
        bytes.extend(column.0.to_be_bytes());
        put(&mut bytes, datum);
    }
    bytes.into()
}

pub(super) fn decode_value(mut rest: &[u8]) -> Result<Vec<(ColumnId, Datum)>, HostError> {
    let mut row = Vec::new();
    while !rest.is_empty() {
        let column = take_array(&mut rest).map(|id| ColumnId(u32::from_be_bytes(id)));
        row.push(column.zip(take(&mut rest)).ok_or_else(malformed)?);
    }
    Ok(row)
}

/// Overwrites `row`. `None` unless it was written with just these columns and fits them, as most do.
pub(super) fn decode_exactly(
    columns: &[Column],
    mut rest: &[u8],
    row: &mut Vec<Datum>,
) -> Option<()> {
    row.resize_with(columns.len(), Datum::default);
    for (column, datum) in columns.iter().zip(row) {
        rest = rest.strip_prefix(&column.id().0.to_be_bytes())?;
        take_into(&mut rest, datum)?;
        column.column_type().admit(datum).ok()?;
    }
    rest.is_empty().then_some(())
}

fn malformed() -> HostError {
    HostError::new("the bytes were not written through `Tables`")
}

fn put(to: &mut Vec<u8>, datum: &Datum) {
    let mut word = |tag, word: u64| to.extend([tag].into_iter().chain(word.to_be_bytes()));
    match datum {
        Datum::Int(value) => word(INT, value.cast_unsigned() ^ SIGN),
        Datum::Float(value) if value.is_sign_negative() => word(FLOAT, !value.to_bits()),
        Datum::Float(value) => word(FLOAT, value.to_bits() ^ SIGN),
        Datum::Null => to.push(NULL),
        Datum::Bool(value) => to.extend([BOOL, u8::from(*value)]),
        Datum::String(value) => put_escaped(to, STRING, value.as_bytes()),
        Datum::Bytes(value) => put_escaped(to, BYTES, value),
        Datum::Decimal(number) => put_decimal(to, number),
        Datum::Timestamp(micros) => word(TIMESTAMP, micros.cast_unsigned() ^ SIGN),
        Datum::TimestampTz(micros) => word(TIMESTAMP_TZ, micros.cast_unsigned() ^ SIGN),
        Datum::Date(days) => word(DATE, i64::from(*days).cast_unsigned() ^ SIGN),
        Datum::Uuid(bytes) => to.extend([UUID].iter().chain(bytes)),
        Datum::Json(text) => put_escaped(to, JSON, text.as_bytes()),
        // A one goes before each item, and a zero after the last.
        Datum::Array(items) => {
            to.push(ARRAY);
            for item in items {
                to.push(1);
                put(to, item);
            }
            to.push(0);
        }
    }
}

/// Whether it is at least zero; then N and the digits of 0.DIGITS × 10^N, and a zero byte. Those
/// are inverted for a negative number.
fn put_decimal(to: &mut Vec<u8>, number: &Decimal) {
    let text = number.to_string();
    let digits = text.replace(['-', '.'], "");
    let digits = digits.trim_matches('0');
    let power = match digits {
        "" => 0,
        _ => number.magnitude().cast_unsigned() ^ SIGN,
    };
    let mask = if text.starts_with('-') { 0xff } else { 0 };
    to.extend([DECIMAL, u8::from(mask == 0)]);
    let bytes = power.to_be_bytes().into_iter().chain(digits.bytes());
    to.extend(bytes.chain([0]).map(|byte| byte ^ mask));
}

fn take_decimal(from: &mut &[u8]) -> Option<Decimal> {
    let (sign, mask) = if take_array(from)? == [0] {
        ("-", 0xff)
    } else {
        ("", 0)
    };
    let power = u64::from_be_bytes(take_array(from)?.map(|byte| byte ^ mask)) ^ SIGN;
    let length = from.iter().position(|byte| *byte == mask)?;
    let digits: String = from[..length]
        .iter()
        .map(|it| char::from(it ^ mask))
        .collect();
    *from = &from[length + 1..];
    let power = if length == 0 { 0 } else { power.cast_signed() };
    format!("{sign}0.{digits}e{power}").parse().ok()
}

fn put_escaped(to: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    to.push(tag);
    for &byte in bytes {
        to.push(byte);
        to.extend((byte == 0).then_some(ESCAPED));
    }
    to.extend([0, 0]);
}

/// Reuses `datum` if it has the same type, as it mostly does in the row before.
#[inline(always)]
fn take_into(from: &mut &[u8], datum: &mut Datum) -> Option<()> {
    let (&tag, mut rest) = from.split_first()?;
    match (tag, &mut *datum) {
        (NULL, _) => *datum = Datum::Null,
        (BOOL, Datum::Bool(value)) => *value = take_array(&mut rest)? != [0],
        (INT, Datum::Int(value)) => *value = take_signed(&mut rest)?,
        (FLOAT, Datum::Float(value)) => *value = take_float(&mut rest)?,
        (STRING, Datum::String(text)) => {
            text.clear();
            take_text(&mut rest, text)?;
        }
        _ => return take(from).map(|taken| *datum = taken),
    }
    *from = rest;
    Some(())
}

fn take(from: &mut &[u8]) -> Option<Datum> {
    let [tag] = take_array(from)?;
    Some(match tag {
        NULL => Datum::Null,
        BOOL => Datum::Bool(take_array(from)? != [0]),
        INT => Datum::Int(take_signed(from)?),
        FLOAT => Datum::Float(take_float(from)?),
        STRING => Datum::String(String::from_utf8(take_escaped(from)?).ok()?),
        BYTES => Datum::Bytes(take_escaped(from)?.into()),
        DECIMAL => Datum::Decimal(take_decimal(from)?),
        TIMESTAMP => Datum::Timestamp(take_signed(from)?),
        TIMESTAMP_TZ => Datum::TimestampTz(take_signed(from)?),
        DATE => Datum::Date(take_signed(from)?.try_into().ok()?),
        UUID => Datum::Uuid(take_array(from)?),
        JSON => Datum::Json(String::from_utf8(take_escaped(from)?).ok()?),
        ARRAY => {
            let mut items = Vec::new();
            while take_array(from)? != [0] {
                from.first().filter(|tag| **tag != ARRAY)?;
                items.push(take(from)?);
            }
            Datum::Array(items)
        }
        _ => return None,
    })
}

fn take_float(from: &mut &[u8]) -> Option<f64> {
    let word = u64::from_be_bytes(take_array(from)?);
    let bits = if word & SIGN == 0 { !word } else { word ^ SIGN };
    Some(f64::from_bits(bits))
}

/// A zero byte is never part of a longer character, so each run between two is UTF-8 by itself.
fn take_text(from: &mut &[u8], text: &mut String) -> Option<()> {
    loop {
        text.push_str(str::from_utf8(take_through_zero(from)?).ok()?);
        if take_array(from)? != [ESCAPED] {
            return Some(());
        }
        text.push('\0');
    }
}

fn take_signed(from: &mut &[u8]) -> Option<i64> {
    Some((u64::from_be_bytes(take_array(from)?) ^ SIGN).cast_signed())
}

fn take_array<const N: usize>(from: &mut &[u8]) -> Option<[u8; N]> {
    let (array, rest) = from.split_first_chunk()?;
    *from = rest;
    Some(*array)
}

fn take_escaped(from: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = take_through_zero(from)?.to_vec();
    while take_array(from)? == [ESCAPED] {
        bytes.push(0);
        bytes.extend_from_slice(take_through_zero(from)?);
    }
    Some(bytes)
}

/// What stands before the next zero byte.
fn take_through_zero<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let run = CStr::from_bytes_until_nul(from).ok()?.to_bytes();
    *from = &from[run.len() + 1..];
    Some(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip_and_sort_as_their_values() {
        let ints = [i64::MIN, -1, 0, 1, i64::MAX].map(Datum::from);
        let floats = [f64::NEG_INFINITY, -1.5, 0.0, 1e-300, f64::INFINITY].map(Datum::from);
        let strings = ["", "\0", "\0\0", "a", "a\0b"].map(Datum::from);
        let decimals = [
            ["-100", "-99.5", "-99", "-0.01", "0"],
            ["0", "0.001", "1", "1.05", "1e30"],
        ];
        let [negative, positive] =
            decimals.map(|it| it.map(|text| Datum::Decimal(text.parse().unwrap())));
        let arrays = [
            vec![],
            vec![None],
            vec![None, Some(1)],
            vec![Some(-1)],
            vec![Some(0)],
        ];
        let arrays = arrays.map(|it| Datum::Array(it.into_iter().map(Datum::from).collect()));
        let dates = [-719_162, -1, 0, 1, 2_932_896].map(Datum::Date);
        for ascending in [ints, floats, strings, negative, positive, arrays, dates] {
            assert!(ascending.is_sorted_by(|left, right| Datum::compare([left], [right]).is_lt()));
            // Each key is decoded over the one before it.
            let mut decoded = vec![Datum::from("left over"); 4];
            let keys = ascending.map(|datum| {
                let key = vec![datum, true.into(), vec![0, 0xff, 0].into()];
                let bytes = encode_key(&index_span(255), &key);
                assert!(index_span(255).contains_key(&bytes));
                decode_key(&bytes, &mut decoded).unwrap();
                assert_eq!(decoded, key);
                bytes
            });
            assert!(keys.is_sorted_by(|left, right| left < right), "{keys:?}");
        }
    }

    #[test]
    fn a_cut_value_is_an_error() {
        let value = encode_value([(ColumnId(1), &"text".into())].into_iter());
        assert!((1..value.len()).all(|cut| decode_value(&value[..cut]).is_err()));
    }
}
