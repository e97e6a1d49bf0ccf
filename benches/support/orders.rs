//! The row that the changefeed benchmarks use. Its key is the first column.

use turnwheel::changefeed::{ColumnType, Datum};

pub const COLUMNS: [(&str, ColumnType); 6] = [
    ("id", ColumnType::Int),
    ("customer", ColumnType::String),
    ("total", ColumnType::Float),
    ("items", ColumnType::Int),
    ("paid", ColumnType::Bool),
    ("note", ColumnType::String),
];

pub fn order(id: i64, paid: bool) -> Vec<Datum> {
    vec![
        (id * 7919).into(),
        format!("customer-{id}@example.com").into(),
        (id as f64 * 1.37).into(),
        (id % 9).into(),
        paid.into(),
        (id % 2 == 0)
            .then_some("leave it by the \"side\" door")
            .into(),
    ]
}
