//! Column types and their values.

mod calendar;
mod column_type;
mod datum;
mod decimal;

pub use column_type::{ColumnType, ElementType};
pub(super) use datum::List;
pub use datum::{Datum, ParseDatumError};
pub use decimal::Decimal;
