//! Rows per second for each encoder, on a row of six columns.
//!
//! `serde_json-value` is the yardstick: it builds the message of `json/wrapped` as a
//! `serde_json::Value` and writes that.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde_json::{Map, Value, json};
use turnwheel::changefeed::{
    Change, Column, ColumnId, Datum, DirectoryRegistry, Encoder, Envelope, Options, Row, TableId,
    TableVersion,
};
use turnwheel::kv::{Span, Timestamp};

use orders::{COLUMNS, order};

#[path = "support/orders.rs"]
mod orders;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: i64 = 1000;
const UPDATED: Timestamp = Timestamp::new(1_700_000_000_000_000_000, 2);

fn orders() -> TableVersion {
    let span = Span::prefix("/orders/").unwrap();
    let mut table = TableVersion::builder(TableId(1), "orders", Timestamp::from_wall(1), span);
    for (id, (name, column_type)) in (0..).zip(COLUMNS) {
        table = table.column(Column::new(ColumnId(id), name, column_type));
    }
    table.key([ColumnId(0)]).build().unwrap()
}

fn to_value(datum: &Datum) -> Value {
    match datum {
        Datum::Bool(value) => json!(value),
        Datum::Int(value) => json!(value),
        Datum::Float(value) => json!(value),
        Datum::String(value) => json!(value),
        _ => Value::Null,
    }
}

fn encoders(criterion: &mut Criterion) {
    let table = orders();
    let values: Vec<_> = (0..ROWS)
        .map(|id| [order(id, true), order(id, false)])
        .collect();
    let row = |values| Row::new(&table, values).unwrap();
    let changes: Vec<Change<'_>> = (values.iter())
        .map(|[after, before]| {
            let change = Change::new(&table, &after[..1], UPDATED).unwrap();
            change.after(Some(row(after))).before(Some(row(before)))
        })
        .collect();
    let afters: Vec<_> = values.iter().map(|[it, _]| (&it[0], row(it))).collect();

    let directory = tempfile::tempdir().unwrap();
    let json = Options::new;
    let avro = || json().avro(DirectoryRegistry::open(directory.path()).unwrap());
    let cases = [
        ("json/wrapped", json()),
        ("json/wrapped-diff-updated", json().diff(true).updated(true)),
        ("json/row", json().envelope(Envelope::Row)),
        ("json/key_only", json().envelope(Envelope::KeyOnly)),
        ("avro/wrapped", avro()),
        ("avro/wrapped-diff-updated", avro().diff(true).updated(true)),
        ("avro/key_only", avro().envelope(Envelope::KeyOnly)),
    ];

    let mut group = criterion.benchmark_group("encoders");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, options) in cases {
        let mut encoder = Encoder::new(&options).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                for change in &changes {
                    black_box(encoder.encode_row(black_box(*change)).unwrap());
                }
            });
        });
    }
    let mut buffer = Vec::new();
    group.bench_function("serde_json-value", |bencher| {
        bencher.iter(|| {
            for (key, after) in black_box(&afters) {
                let columns = after.iter();
                let columns = columns.map(|(column, it)| (column.name().to_owned(), to_value(it)));
                let value = Map::from_iter([("after".into(), Value::Object(columns.collect()))]);
                buffer.clear();
                serde_json::to_writer(&mut buffer, &[to_value(key)]).unwrap();
                serde_json::to_writer(&mut buffer, &value).unwrap();
                black_box(&buffer);
            }
        });
    });
    group.finish();
}

criterion_group!(benches, encoders);
criterion_main!(benches);
