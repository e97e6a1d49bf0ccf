//! A bar for each workload's ratio against the best tokio design.

use anyhow::{Result, ensure};

use super::svg::{AT_END, Axis, BLUE, Image, LEFT, ORANGE, RIGHT, short};
use crate::compare::catalog::{self, Better, Figure};
use crate::compare::results::{Row, TOKIO};

/// The most that the axis spans, in doublings.
const AXIS_LIMITS: (f64, f64) = (-3.0, 5.0);

struct Bar {
    figure: &'static Figure,
    turnwheel: f64,
    tokio: f64,
    design: &'static str,
    ratio: f64,
}

fn bars(rows: &[Row]) -> Result<Vec<Bar>> {
    let mut bars = Vec::new();
    for row in rows.iter().filter(|row| catalog::is_charted(row.figure)) {
        let Some((ours, theirs)) = row.ours().zip(row.best(TOKIO)) else {
            continue;
        };
        ensure!(
            ours.value > 0.0 && theirs.value > 0.0,
            "{} has a value that is not above zero",
            row.figure.name
        );
        bars.push(Bar {
            figure: row.figure,
            turnwheel: ours.value,
            tokio: theirs.value,
            design: theirs.known_engine().unwrap_or(TOKIO),
            ratio: row.figure.advantage(ours.value, theirs.value),
        });
    }
    ensure!(
        !bars.is_empty(),
        "no workload has values for both turnwheel and tokio"
    );
    Ok(bars)
}

/// The axis is logarithmic, so that a gain and a loss of the same factor are equally long.
pub fn draw(rows: &[Row]) -> Result<String> {
    let bars = bars(rows)?;
    let doublings = bars.iter().map(|bar| bar.ratio.log2());
    let axis = Axis {
        base: 2.0,
        first: (doublings.clone().fold(0.0, f64::min).floor()).max(AXIS_LIMITS.0) as i32,
        last: doublings.fold(1.0, f64::max).ceil().min(AXIS_LIMITS.1) as i32,
        left: 135.0,
        right: 495.0,
    };
    let headings = [
        "How many times better than tokio's best design",
        "Log scale. Below 1× tokio wins; ↓ means that less is better. On the right: turnwheel / tokio, and that design.",
    ];
    let mut image = Image::new(headings, bars.len(), axis, |ratio| format!("{ratio}×"));
    for (row, bar) in bars.iter().enumerate() {
        let Figure {
            name, unit, better, ..
        } = bar.figure;
        let arrow = if *better == Better::Lower { " ↓" } else { "" };
        let colour = if bar.ratio >= 1.0 { BLUE } else { ORANGE };
        let [turnwheel, tokio, ratio] = [bar.turnwheel, bar.tokio, bar.ratio].map(short);
        image.text(row, LEFT, "", &format!("{name}{arrow}"));
        image.bar(row, bar.ratio, colour, 560.0, &format!("{ratio}×"));
        image.text(row, 580.0, "", &format!("{turnwheel} / {tokio} {unit}"));
        image.text(row, RIGHT, AT_END, bar.design);
    }
    Ok(image.finish())
}
