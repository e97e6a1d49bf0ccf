//! One value, its order and its text.

use std::cmp::Ordering;
use std::fmt;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use uuid::Uuid;

use super::{ColumnType, Decimal, calendar};
use crate::kv::Bytes;

/// The value of one column in one row.
///
/// Its text, for [`Display`](fmt::Display) and [`parse`](Self::parse), is that of a JSON message
/// without the quotes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Datum {
    /// No value.
    #[default]
    Null,
    /// A [`ColumnType::Bool`].
    Bool(bool),
    /// A [`ColumnType::Int`].
    Int(i64),
    /// A [`ColumnType::Float`].
    Float(f64),
    /// A [`ColumnType::String`].
    String(String),
    /// A [`ColumnType::Bytes`].
    Bytes(Bytes),
    /// A [`ColumnType::Decimal`].
    Decimal(Decimal),
    /// A [`ColumnType::Timestamp`], in microseconds since 1970-01-01T00:00:00.
    Timestamp(i64),
    /// A [`ColumnType::TimestampTz`], in microseconds since 1970-01-01T00:00:00Z.
    TimestampTz(i64),
    /// A [`ColumnType::Date`], in days since 1970-01-01.
    Date(i32),
    /// A [`ColumnType::Uuid`], its bytes in the order that they are written.
    Uuid([u8; 16]),
    /// A [`ColumnType::Json`], as its text.
    Json(String),
    /// A [`ColumnType::Array`].
    Array(Vec<Datum>),
}

/// Why a text is no value of a type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseDatumError(String);

impl ParseDatumError {
    pub(super) fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}

impl Datum {
    /// The narrowest type that holds the value. Null has none, nor has an array of only nulls.
    pub fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(_) => ColumnType::Bool,
            Self::Int(_) => ColumnType::Int,
            Self::Float(_) => ColumnType::Float,
            Self::String(_) => ColumnType::String,
            Self::Bytes(_) => ColumnType::Bytes,
            Self::Decimal(number) => {
                let (precision, scale) = number.needs();
                ColumnType::Decimal { precision, scale }
            }
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::TimestampTz(_) => ColumnType::TimestampTz,
            Self::Date(_) => ColumnType::Date,
            Self::Uuid(_) => ColumnType::Uuid,
            Self::Json(_) => ColumnType::Json,
            Self::Array(items) => {
                let types = items.iter().filter_map(Self::column_type);
                return types.reduce(wider)?.array();
            }
        })
    }

    /// Reads a value of any type but an array. Nothing is rounded, but for a float.
    ///
    /// ```
    /// use turnwheel::changefeed::{ColumnType, Datum};
    ///
    /// let moment = Datum::parse(ColumnType::TimestampTz, "2030-01-02 05:04:05.5+02")?;
    /// assert_eq!(moment.to_string(), "2030-01-02T03:04:05.5Z");
    /// # Ok::<(), turnwheel::changefeed::ParseDatumError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the text is no value of that type, or the value is beyond the type's limits.
    pub fn parse(column_type: ColumnType, text: &str) -> Result<Self, ParseDatumError> {
        fn by<T>(parsed: Result<T, impl ToString>) -> Result<T, ParseDatumError> {
            parsed.map_err(ParseDatumError::new)
        }
        let value = match column_type {
            ColumnType::Bool => Self::Bool(by(text.parse())?),
            ColumnType::Int => Self::Int(by(text.parse())?),
            ColumnType::Float => Self::Float(by(text.parse())?),
            ColumnType::String => text.into(),
            ColumnType::Bytes => by(BASE64_STANDARD.decode(text))?.into(),
            ColumnType::Decimal { .. } => Self::Decimal(text.parse()?),
            ColumnType::Timestamp => Self::Timestamp(calendar::parse_timestamp(text)?),
            ColumnType::TimestampTz => Self::TimestampTz(calendar::parse_timestamptz(text)?),
            ColumnType::Date => Self::Date(calendar::parse_date(text)?),
            ColumnType::Uuid => Self::Uuid(by(Uuid::parse_str(text))?.into_bytes()),
            ColumnType::Json => Self::Json(text.into()),
            ColumnType::Array(_) => return Err(ParseDatumError::new("parse an array's items")),
        };
        let admitted = column_type.admit(&value);
        by(admitted.map_err(|why| format!("the type is {column_type}, {why}")))?;
        Ok(value)
    }

    /// Orders two lists whose values have the same types. Null comes first.
    pub(crate) fn compare<'a>(
        left: impl IntoIterator<Item = &'a Self>,
        right: impl IntoIterator<Item = &'a Self>,
    ) -> Ordering {
        let mut right = right.into_iter();
        for left in left {
            match right.next().map_or(Ordering::Greater, |it| left.order(it)) {
                Ordering::Equal => {}
                unequal => return unequal,
            }
        }
        right.next().map_or(Ordering::Equal, |_| Ordering::Less)
    }

    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Int(left), Self::Int(right))
            | (Self::Timestamp(left), Self::Timestamp(right))
            | (Self::TimestampTz(left), Self::TimestampTz(right)) => left.cmp(right),
            (Self::Float(left), Self::Float(right)) => left.total_cmp(right),
            (Self::String(left), Self::String(right)) | (Self::Json(left), Self::Json(right)) => {
                left.cmp(right)
            }
            (Self::Bytes(left), Self::Bytes(right)) => left.cmp(right),
            (Self::Decimal(left), Self::Decimal(right)) => left.cmp(right),
            (Self::Date(left), Self::Date(right)) => left.cmp(right),
            (Self::Uuid(left), Self::Uuid(right)) => left.cmp(right),
            (Self::Array(left), Self::Array(right)) => Self::compare(left, right),
            _ => (*self != Self::Null).cmp(&(*other != Self::Null)),
        }
    }
}

/// The decimal type that holds both, or else the first.
fn wider(first: ColumnType, second: ColumnType) -> ColumnType {
    let whole = |it| match it {
        ColumnType::Decimal { precision, scale } => Some(precision - scale),
        _ => None,
    };
    let scale = first.scale().max(second.scale());
    whole(first).zip(whole(second)).map_or(first, |(a, b)| {
        let precision = a.max(b).saturating_add(scale);
        ColumnType::Decimal { precision, scale }
    })
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(f64::INFINITY) => f.write_str("Infinity"),
            Self::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Self::Float(value) => value.fmt(f),
            Self::String(text) | Self::Json(text) => text.fmt(f),
            Self::Bytes(bytes) => Base64Display::new(bytes, &BASE64_STANDARD).fmt(f),
            Self::Decimal(number) => number.fmt(f),
            Self::Timestamp(micros) => calendar::write_time(f, *micros, ""),
            Self::TimestampTz(micros) => calendar::write_time(f, *micros, "Z"),
            Self::Date(days) => calendar::write_date(f, *days),
            Self::Uuid(bytes) => Uuid::from_bytes_ref(bytes).fmt(f),
            Self::Array(items) => List(items.iter()).fmt(f),
        }
    }
}

/// Shows values as `[1, "a"]`.
pub(in crate::changefeed) struct List<I>(pub I);

impl<'a, I: Iterator<Item = &'a Datum> + Clone> fmt::Display for List<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for value in self.0.clone() {
            match value {
                Datum::String(text) => list.entry(text),
                other => list.entry(&format_args!("{other}")),
            };
        }
        list.finish()
    }
}

macro_rules! datum_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Datum {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

datum_from!(bool => Bool, i32 => Int, i64 => Int, f64 => Float, Decimal => Decimal);
datum_from!(&str => String, String => String, Bytes => Bytes, Vec<u8> => Bytes);

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
