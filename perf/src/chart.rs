//! `chart`: the ratios against tokio in the output of `compare --json`, as an SVG image.

use std::fmt::{self, Write};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::compare::catalog::{self, Better, Figure, Target};
use crate::compare::samples::Record;
use crate::terminal;

const MAX_INPUT_BYTES: u64 = 1 << 20;

// Mid-tones on no background: they read on white and on near-black, whatever theme a page has.
const INK: &str = "#747c86";
const WIN: &str = "#2f81d8";
const LOSS: &str = "#cc6a1f";

const WIDTH: f64 = 760.0;
const PLOT_LEFT: f64 = 130.0;
const PLOT_RIGHT: f64 = 500.0;
const PLOT_TOP: f64 = 62.0;
const ROW_HEIGHT: f64 = 26.0;
/// The axis, in doublings. A bar that would pass its end is drawn with a point.
const AXIS_LIMITS: (f64, f64) = (-2.0, 5.0);

#[derive(clap::Args)]
pub struct Args {
    /// The output of `compare --json`, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Write the image here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

struct Bar {
    figure: &'static Figure,
    turnwheel: f64,
    tokio: f64,
    ratio: f64,
    target: f64,
}

pub fn run(args: &Args) -> Result<()> {
    let bars = read_bars(&args.file).with_context(|| terminal::input_name(&args.file))?;
    let mut svg = String::new();
    draw(&mut svg, &bars)?;
    match &args.output {
        Some(path) => {
            fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
        }
        None => terminal::print(&svg).map(drop),
    }
}

/// One bar for each default workload that has a target against tokio.
fn read_bars(path: &Path) -> Result<Vec<Bar>> {
    let mut text = String::new();
    terminal::open(path)?
        .take(MAX_INPUT_BYTES)
        .read_to_string(&mut text)
        .context("cannot read it")?;
    ensure!(
        (text.len() as u64) < MAX_INPUT_BYTES,
        "it is too large to be the output of `compare --json`"
    );
    let records: Vec<Record> = (serde_json::Deserializer::from_str(&text).into_iter())
        .collect::<Result<_, _>>()
        .context("expected the output of `compare --json`")?;

    let mut bars = Vec::new();
    for figure in catalog::default_figures() {
        // The last line wins, so that a workload can be measured again and appended.
        let value = |engine: &str| {
            let record = records
                .iter()
                .rfind(|record| record.workload == figure.name && record.engine == engine);
            record.map(|record| record.value)
        };
        if let (Target::TimesTokio(target), Some(turnwheel), Some(tokio)) =
            (figure.floor, value("turnwheel"), value("tokio"))
        {
            ensure!(
                turnwheel > 0.0 && tokio > 0.0,
                "{} has a value that is not above zero",
                figure.name
            );
            bars.push(Bar {
                figure,
                turnwheel,
                tokio,
                ratio: figure.advantage(turnwheel, tokio),
                target,
            });
        }
    }
    ensure!(
        !bars.is_empty(),
        "no workload with a target has values for both turnwheel and tokio"
    );
    Ok(bars)
}

/// A logarithmic axis, on which a gain and a loss of the same factor are equally long.
struct Axis {
    first: f64,
    last: f64,
}

impl Axis {
    fn around(bars: &[Bar]) -> Self {
        let doublings = || {
            bars.iter()
                .flat_map(|bar| [bar.ratio.log2(), bar.target.log2()])
        };
        Self {
            first: doublings().fold(0.0, f64::min).floor().max(AXIS_LIMITS.0),
            last: doublings().fold(1.0, f64::max).ceil().min(AXIS_LIMITS.1),
        }
    }

    fn x(&self, ratio: f64) -> f64 {
        let along =
            (ratio.log2().clamp(self.first, self.last) - self.first) / (self.last - self.first);
        (PLOT_LEFT + along * (PLOT_RIGHT - PLOT_LEFT)).round()
    }
}

fn draw(svg: &mut String, bars: &[Bar]) -> fmt::Result {
    const TITLE: &str = "How many times better than tokio";
    let axis = Axis::around(bars);
    let bottom = PLOT_TOP + ROW_HEIGHT * bars.len() as f64;
    let height = bottom + 28.0;
    write!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#
    )?;
    writeln!(
        svg,
        r#" role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">"#
    )?;
    writeln!(svg, "<title>{TITLE}</title>")?;
    writeln!(
        svg,
        r#"<text x="8" y="22" font-size="17" font-weight="bold">{TITLE}</text>"#
    )?;
    writeln!(
        svg,
        r#"<text x="8" y="43">Log scale. A diamond marks the target; ↓ means that less is better.</text>"#
    )?;
    writeln!(
        svg,
        r#"<text x="{}" y="43" text-anchor="end">turnwheel / tokio</text>"#,
        WIDTH - 8.0
    )?;
    for doubling in axis.first as i32..=axis.last as i32 {
        let ratio = 2_f64.powi(doubling);
        let (x, opacity) = (axis.x(ratio), if doubling == 0 { 1.0 } else { 0.3 });
        writeln!(
            svg,
            r#"<path d="M{x} {PLOT_TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#
        )?;
        writeln!(
            svg,
            r#"<text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#,
            bottom + 18.0
        )?;
    }
    for (row, bar) in bars.iter().enumerate() {
        draw_bar(svg, bar, &axis, PLOT_TOP + ROW_HEIGHT * (row as f64 + 0.5))?;
    }
    writeln!(svg, "</svg>")
}

fn draw_bar(svg: &mut String, bar: &Bar, axis: &Axis, middle: f64) -> fmt::Result {
    let Figure {
        name, unit, better, ..
    } = bar.figure;
    let (top, bottom, baseline) = (middle - 8.0, middle + 8.0, middle + 5.0);
    let (start, end, target) = (axis.x(1.0), axis.x(bar.ratio), axis.x(bar.target));
    let colour = if bar.ratio >= 1.0 { WIN } else { LOSS };
    let off_axis = !(axis.first..=axis.last).contains(&bar.ratio.log2());
    let tip = if off_axis {
        end + 10_f64.copysign(end - start)
    } else {
        end
    };
    let arrow = if *better == Better::Lower { " ↓" } else { "" };
    let [turnwheel, tokio, ratio] = [bar.turnwheel, bar.tokio, bar.ratio].map(short);

    writeln!(svg, r#"<text x="8" y="{baseline}">{name}{arrow}</text>"#)?;
    writeln!(
        svg,
        r#"<path d="M{start} {top}H{end}L{tip} {middle}L{end} {bottom}H{start}Z" fill="{colour}"/>"#
    )?;
    writeln!(
        svg,
        r#"<path d="M{target} {}l5 5-5 5-5-5Z" fill="white" stroke="{INK}" stroke-width="1.5"/>"#,
        middle - 5.0
    )?;
    writeln!(
        svg,
        r#"<text x="{}" y="{baseline}" text-anchor="end" font-weight="bold" fill="{colour}">{ratio}×</text>"#,
        PLOT_RIGHT + 78.0
    )?;
    writeln!(
        svg,
        r#"<text x="{}" y="{baseline}" text-anchor="end" font-size="13">{turnwheel} / {tokio} {unit}</text>"#,
        WIDTH - 8.0
    )
}

fn short(value: f64) -> String {
    let decimals = [100.0, 1.0, 0.1, 0.01]
        .iter()
        .filter(|&&bound| value < bound)
        .count();
    format!("{value:.decimals$}")
}
