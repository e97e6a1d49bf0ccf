//! The types of columns, and which values fit them.

use std::fmt;

use serde::de::IgnoredAny;

use super::{Datum, Decimal, calendar};

/// Declares both enums from one list, so that every plain type can be an array's element.
macro_rules! column_types {
    ($($(#[$doc:meta])* $name:ident $({ $($(#[$field_doc:meta])* $field:ident,)* })?,)*) => {
        /// The type of a column.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ColumnType {
            $($(#[$doc])* $name $({ $($(#[$field_doc])* $field: u16,)* })?,)*
            /// A list of values of one other type, any of which may be null.
            Array(ElementType),
        }

        /// The type of an array's items: any [`ColumnType`] but an array.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $($(#[$doc])* $name $({ $($(#[$field_doc])* $field: u16,)* })?,)*
        }

        impl From<ElementType> for ColumnType {
            fn from(element: ElementType) -> Self {
                match element {
                    $(ElementType::$name $({ $($field),* })? => Self::$name $({ $($field),* })?,)*
                }
            }
        }

        impl ColumnType {
            /// The type of an array of these. Arrays don't nest, so an array has none.
            pub fn array(self) -> Option<Self> {
                Some(Self::Array(match self {
                    $(Self::$name $({ $($field),* })? => ElementType::$name $({ $($field),* })?,)*
                    Self::Array(_) => return None,
                }))
            }
        }
    };
}

column_types! {
    /// True or false.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit floating-point number.
    Float,
    /// UTF-8 text.
    String,
    /// Arbitrary bytes.
    Bytes,
    /// An exact number.
    Decimal {
        /// How many digits it has in all, from 1 to [`Decimal::MAX_PRECISION`].
        precision,
        /// How many of those follow the point.
        scale,
    },
    /// A date and a time of day without a zone, in the years 1 to 9999, to the microsecond.
    Timestamp,
    /// A moment in the years 1 to 9999, to the microsecond.
    TimestampTz,
    /// A day in the years 1 to 9999.
    Date,
    /// A 128-bit identifier.
    Uuid,
    /// Any JSON value.
    Json,
}

impl ColumnType {
    /// The type of an array's items, or else the type itself.
    pub(crate) fn scalar(self) -> Self {
        match self {
            Self::Array(element) => element.into(),
            other => other,
        }
    }

    pub(crate) fn is_valid(self) -> bool {
        match self.scalar() {
            Self::Decimal { precision, scale } => {
                (1..=Decimal::MAX_PRECISION).contains(&precision) && scale <= precision
            }
            _ => true,
        }
    }

    /// How many digits follow the point of a decimal, or of an array's decimals.
    pub(crate) fn scale(self) -> u16 {
        match self.scalar() {
            Self::Decimal { scale, .. } => scale,
            _ => 0,
        }
    }

    /// Null fits every type. A refusal reads on from "has type T, ".
    #[inline(always)]
    pub(crate) fn admit(self, value: &Datum) -> Result<(), String> {
        match (self, value) {
            (_, Datum::Null)
            | (Self::Bool, Datum::Bool(_))
            | (Self::Int, Datum::Int(_))
            | (Self::Float, Datum::Float(_))
            | (Self::String, Datum::String(_))
            | (Self::Bytes, Datum::Bytes(_))
            | (Self::Uuid, Datum::Uuid(_)) => Ok(()),
            _ => self.admit_limited(value),
        }
    }

    #[inline(never)]
    fn admit_limited(self, value: &Datum) -> Result<(), String> {
        let in_calendar = match (self, value) {
            (Self::Timestamp, Datum::Timestamp(micros))
            | (Self::TimestampTz, Datum::TimestampTz(micros)) => calendar::MICROS.contains(micros),
            (Self::Date, Datum::Date(days)) => calendar::DAYS.contains(days),
            (Self::Decimal { precision, scale }, Datum::Decimal(number)) => {
                let refusal = || format!("which has too few digits for {number}");
                return (number.fits(precision, scale).then_some(())).ok_or_else(refusal);
            }
            (Self::Json, Datum::Json(text)) => {
                let parsed = serde_json::from_str::<IgnoredAny>(text).map(drop);
                return parsed.map_err(|error| format!("but its text is no JSON: {error}"));
            }
            (Self::Array(_), Datum::Array(items)) => {
                return (1..).zip(items).try_for_each(|(number, item)| {
                    let admitted = self.scalar().admit(item);
                    admitted.map_err(|why| format!("{why} (item {number})"))
                });
            }
            (_, Datum::Array(_)) => return Err("not an array".into()),
            _ => return Err(format!("not {}", value.column_type().unwrap_or(self))),
        };
        let refusal = || format!("but {value} lies outside the years 1 to 9999");
        in_calendar.then_some(()).ok_or_else(refusal)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Date => "date",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Array(_) => return write!(f, "{}[]", self.scalar()),
        })
    }
}
