//! The stored form of rows.
//!
//! A key is an index's prefix and the primary key's values. A value is a list of column IDs, each
//! with its value. Values are encoded so that bytes sort as the values do.

use crate::changefeed::{ColumnId, Datum};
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

pub(super) fn decode_key(key: &[u8]) -> Result<Vec<Datum>, HostError> {
    let mut rest = key.get(PREFIX_LENGTH..).ok_or_else(malformed)?;
    let mut datums = Vec::new();
    while !rest.is_empty() {
        datums.push(take(&mut rest).ok_or_else(malformed)?);
    }
    Ok(datums)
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
    }
}

fn put_escaped(to: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    to.push(tag);
    for &byte in bytes {
        to.push(byte);
        to.extend((byte == 0).then_some(ESCAPED));
    }
    to.extend([0, 0]);
}

fn take(from: &mut &[u8]) -> Option<Datum> {
    let [tag] = take_array(from)?;
    Some(match tag {
        NULL => Datum::Null,
        BOOL => Datum::Bool(take_array(from)? != [0]),
        INT => Datum::Int((u64::from_be_bytes(take_array(from)?) ^ SIGN).cast_signed()),
        FLOAT => {
            let word = u64::from_be_bytes(take_array(from)?);
            let bits = if word & SIGN == 0 { !word } else { word ^ SIGN };
            Datum::Float(f64::from_bits(bits))
        }
        STRING => Datum::String(String::from_utf8(take_escaped(from)?).ok()?),
        BYTES => Datum::Bytes(take_escaped(from)?.into()),
        _ => return None,
    })
}

fn take_array<const N: usize>(from: &mut &[u8]) -> Option<[u8; N]> {
    let (array, rest) = from.split_first_chunk()?;
    *from = rest;
    Some(*array)
}

fn take_escaped(from: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let [byte] = take_array(from)?;
        if byte == 0 && take_array(from)? != [ESCAPED] {
            return Some(bytes);
        }
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip_and_sort_as_their_values() {
        let ints = [i64::MIN, -1, 0, 1, i64::MAX].map(Datum::from);
        let floats = [f64::NEG_INFINITY, -1.5, 0.0, 1e-300, f64::INFINITY].map(Datum::from);
        let strings = ["", "\0", "\0\0", "a", "a\0b"].map(Datum::from);
        for ascending in [ints, floats, strings] {
            let keys = ascending.map(|datum| {
                let key = vec![datum, true.into(), vec![0, 0xff, 0].into()];
                let bytes = encode_key(&index_span(255), &key);
                assert!(index_span(255).contains_key(&bytes));
                assert_eq!(decode_key(&bytes), Ok(key));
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
