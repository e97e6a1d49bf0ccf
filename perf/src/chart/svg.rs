//! What the images share: a frame with a title, and rows of bars on a logarithmic axis.

// Mid-tones on no background: they read on white and on near-black, whatever theme a page has.
pub const INK: &str = "#747c86";
pub const BLUE: &str = "#2f81d8";
pub const ORANGE: &str = "#cc6a1f";

const WIDTH: f64 = 860.0;
pub const LEFT: f64 = 8.0;
pub const RIGHT: f64 = WIDTH - LEFT;
const PLOT_TOP: f64 = 62.0;
const ROW_HEIGHT: f64 = 22.0;

pub const AT_END: &str = r#" text-anchor="end""#;

/// Values from `base.powi(first)` to `base.powi(last)`, drawn from `left` to `right`.
pub struct Axis {
    pub base: f64,
    pub first: i32,
    pub last: i32,
    pub left: f64,
    pub right: f64,
}

impl Axis {
    /// How far along the axis a value lies: from zero to one, if it is on it.
    fn along(&self, value: f64) -> f64 {
        (value.log(self.base) - f64::from(self.first)) / f64::from(self.last - self.first)
    }

    fn x(&self, value: f64) -> f64 {
        (self.left + self.along(value).clamp(0.0, 1.0) * (self.right - self.left)).round()
    }
}

/// All text in it comes from this program, never from its input, and so needs no escaping.
pub struct Image {
    axis: Axis,
    elements: Vec<String>,
}

impl Image {
    pub fn new(
        [title, subtitle]: [&str; 2],
        rows: usize,
        axis: Axis,
        label: impl Fn(f64) -> String,
    ) -> Self {
        let bottom = PLOT_TOP + ROW_HEIGHT * rows as f64;
        let height = bottom + 28.0;
        let mut elements = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">"#
            ),
            format!("<title>{title}</title>"),
            format!(r#"<text x="{LEFT}" y="22" font-size="17" font-weight="bold">{title}</text>"#),
            format!(r#"<text x="{LEFT}" y="43">{subtitle}</text>"#),
        ];
        for power in axis.first..=axis.last {
            let value = axis.base.powi(power);
            let (x, y, label) = (axis.x(value), bottom + 18.0, label(value));
            let opacity = if power == 0 { 1.0 } else { 0.3 };
            elements.extend([
                format!(
                    r#"<path d="M{x} {PLOT_TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#
                ),
                format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{label}</text>"#),
            ]);
        }
        Self { axis, elements }
    }

    pub fn text(&mut self, row: usize, x: f64, attributes: &str, text: &str) {
        let y = middle(row) + 5.0;
        (self.elements).push(format!(
            r#"<text x="{x}" y="{y}"{attributes}>{text}</text>"#
        ));
    }

    /// A bar from one to `value`, and its `label`, which ends at `x`. A bar that would pass the
    /// end of the axis is drawn with a point.
    pub fn bar(&mut self, row: usize, value: f64, colour: &str, x: f64, label: &str) {
        let (start, end, y) = (self.axis.x(1.0), self.axis.x(value), middle(row));
        let fits = (0.0..=1.0).contains(&self.axis.along(value));
        let tip = end
            + if fits {
                0.0
            } else {
                10_f64.copysign(value - 1.0)
            };
        let (top, bottom) = (y - 7.0, y + 7.0);
        self.elements.push(format!(
            r#"<path d="M{start} {top}H{end}L{tip} {y}L{end} {bottom}H{start}Z" fill="{colour}"/>"#
        ));
        let attributes = format!(r#"{AT_END} font-weight="bold" fill="{colour}""#);
        self.text(row, x, &attributes, label);
    }

    pub fn finish(self) -> String {
        self.elements.join("\n") + "\n</svg>\n"
    }
}

fn middle(row: usize) -> f64 {
    PLOT_TOP + ROW_HEIGHT * (row as f64 + 0.5)
}

pub fn short(value: f64) -> String {
    let bounds = [100.0, 1.0, 0.1, 0.01];
    let decimals = bounds.iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}
