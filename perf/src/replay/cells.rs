//! The values in a trace's cells. A spelling that could mean two things is refused.

use anyhow::{Context, Result};

/// Drops the spaces around a cell, and the quotes that a leading space hides from the CSV parser.
pub fn trim(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        cell => cell,
    }
}

/// Whether this may be a number with a thousands separator, like `4.096` or `4,096`.
pub fn may_be_grouped(text: &str, separator: char) -> bool {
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

/// Whether this is a number, a date or a time, which a column's name rarely is.
pub fn is_value(text: &str) -> bool {
    let is_figure = |byte: u8| byte.is_ascii_digit() || b"+-.,:/ TZ".contains(&byte);
    let is_number = whole_number(text).is_some() || text.parse::<f64>().is_ok();
    text.bytes().any(|byte| byte.is_ascii_digit()) && (is_number || text.bytes().all(is_figure))
}

/// Reads a size in units of `unit` bytes, and returns bytes.
pub fn size(text: &str, unit: u64) -> Result<u64> {
    (whole_number(text).and_then(|number| u64::try_from(number).ok()))
        .context("expected a whole number, with no unit or thousands separator")?
        .checked_mul(unit)
        .context("times --size-unit, that is more than 64 bits hold")
}

/// Reads how many requests a row stands for.
pub fn count(text: &str) -> Result<u32> {
    const MOST: u32 = 1_000_000_000;
    (whole_number(text).and_then(|number| u32::try_from(number).ok()))
        .filter(|&count| count <= MOST)
        .with_context(|| {
            format!("expected a whole number from 0 to {MOST}, with no thousands separator")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_whole_and_unambiguous() {
        for text in ["4096", "+4096", "4096.0", "4096.000", "4.096E+03", "0x1000"] {
            assert_eq!(size(text, 1).unwrap(), 4096, "{text}");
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
            assert!(size(text, 1).is_err(), "{text}");
        }
    }
}
