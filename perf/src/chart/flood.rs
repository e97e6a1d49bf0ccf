//! The quiet tenants' waits in the `flood` workload, on each engine.

use anyhow::{Result, ensure};

use super::svg::{Axis, BLUE, Image, LEFT, ORANGE, RIGHT, short};
use crate::compare::results::Row;

const ENGINES: [(&str, &str); 4] = [
    ("turnwheel", "turnwheel, with groups"),
    ("no-groups", "turnwheel, no groups"),
    ("tokio", "tokio, multi-threaded"),
    ("tokio-local", "tokio, outside wake-ups first"),
];

const WAITS: [(&str, &str, &str); 3] = [
    ("flood-calm-p99", "p99, no flood", BLUE),
    ("flood", "p50, flood", ORANGE),
    ("flood-p99", "p99, flood", ORANGE),
];

pub fn draw(rows: &[Row]) -> Result<String> {
    let micros = |figure: &str, engine: &str| {
        let row = rows.iter().find(|row| row.figure.name == figure)?;
        Some(row.records.iter().find(|it| it.engine == engine)?.value)
    };
    let waits_of = |(engine, label): (&str, &'static str)| {
        let waits = WAITS.iter().map(|(figure, ..)| micros(figure, engine));
        Some((label, waits.collect::<Option<Vec<f64>>>()?))
    };
    let engines: Vec<(&str, Vec<f64>)> = ENGINES.into_iter().filter_map(waits_of).collect();
    ensure!(
        !engines.is_empty(),
        "it lacks the output of `compare flood --json`"
    );

    let axis = Axis {
        base: 10.0,
        first: 0,
        last: 7,
        left: 335.0,
        right: 770.0,
    };
    let headings = [
        "How long 19 quiet tenants wait while another floods their worker",
        "Log scale; shorter is better. The flood is 2,500 always-ready processors with runs of 200 µs.",
    ];
    let rows_each = WAITS.len() + 1;
    let mut image = Image::new(headings, engines.len() * rows_each - 1, axis, |micros| {
        let (number, unit) = scaled(micros);
        format!("{number} {unit}")
    });
    for (nth, (engine, waits)) in engines.iter().enumerate() {
        image.text(nth * rows_each, LEFT, r#" font-weight="bold""#, engine);
        for (row, (&micros, (_, label, colour))) in (nth * rows_each..).zip(waits.iter().zip(WAITS))
        {
            let (number, unit) = scaled(micros);
            image.text(row, 240.0, "", label);
            image.bar(
                row,
                micros,
                colour,
                RIGHT,
                &format!("{} {unit}", short(number)),
            );
        }
    }
    Ok(image.finish())
}

fn scaled(micros: f64) -> (f64, &'static str) {
    match micros {
        ..1e3 => (micros, "µs"),
        ..1e6 => (micros / 1e3, "ms"),
        _ => (micros / 1e6, "s"),
    }
}
