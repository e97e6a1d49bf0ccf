//! Finds a table's columns among its first lines, and with them the separator.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};

use super::cells;
use super::resemblance::{self, Resemblance};
use super::separator::Separator;
use crate::terminal;

const SEARCHED_LINES: usize = 100;
const NO_HEADER: &str = "if the file has no header, pass --no-header and number its columns from 1";

pub struct Header {
    pub separator: Separator,
    /// Counted from one.
    pub line: u64,
    /// Where its line begins.
    pub offset: usize,
    /// The file has no header, and the names are the columns' numbers.
    pub is_numbered: bool,
    /// Up to the last column that has one.
    names: Vec<String>,
}

impl Header {
    /// Picks the line that has most of the wanted names; of those the widest, then the first.
    /// A title or an export's details therefore lose to the real header.
    pub fn find(start: &[u8], separator: Option<Separator>, wanted: &[&str]) -> Result<Self> {
        let lines = || start.split(|&byte| byte == b'\n');
        let mut candidates = Vec::new();
        let mut offset = 0;
        for (line, text) in (1..).zip(lines().take(SEARCHED_LINES)) {
            for separator in Separator::candidates(separator) {
                candidates.push(Self {
                    separator,
                    line,
                    offset,
                    is_numbered: false,
                    names: cells_of(text, separator),
                });
            }
            offset += text.len() + 1;
        }
        let header = (candidates.into_iter().filter(|header| header.width() > 0))
            .min_by_key(|header| {
                let named = header.names.iter().filter(|name| !name.is_empty());
                Reverse((header.count_found(wanted), named.count()))
            })
            .context("it is empty")?;
        ensure_text(&header.names)?;
        if header.count_found(wanted) == wanted.len() {
            let rows: Vec<_> = (lines().take(2 * SEARCHED_LINES))
                .map(|text| cells_of(text, header.separator))
                .collect();
            header.refuse_data(&rows, wanted)?;
        }
        Ok(header)
    }

    /// For a file without a header: takes the separator that cuts most rows into the same cells.
    pub fn numbered(start: &[u8], chosen: Option<Separator>) -> Result<Self> {
        let mut candidates = Vec::new();
        for separator in Separator::candidates(chosen) {
            let rows: Vec<_> = (separator.split(start))
                .filter(|row| row.iter().any(|cell| !cell.is_empty()))
                .take(SEARCHED_LINES)
                .collect();
            ensure_text(rows.first().context("it is empty")?)?;
            let widths = || rows.iter().map(Vec::len);
            let rows_with = |width: usize| widths().filter(|&own| own == width).count();
            let width = if separator == Separator::BLANKS {
                widths().max()
            } else {
                widths().min_by_key(|&width| Reverse(rows_with(width)))
            };
            let width = width.unwrap_or(1);
            let support = if width > 1 { rows_with(width) } else { 0 };
            candidates.push((support, separator, width));
        }
        candidates.sort_by_key(|&(support, ..)| Reverse(support));
        let (support, separator, width) = candidates[0];
        if let Some((_, rival, _)) =
            (candidates.get(1)).filter(|next| support > 0 && next.0 == support)
        {
            bail!(
                "its cells may be parted by {:?} or by {:?}; say which with --separator",
                separator.symbol(),
                rival.symbol()
            );
        }
        let has_values = (separator.split(start))
            .filter(|row| row.iter().any(|cell| !cell.is_empty()))
            .map(|row| row.iter().any(|cell| cells::is_value(cell)));
        if let [false, rest @ ..] = &has_values.take(SEARCHED_LINES).collect::<Vec<_>>()[..]
            && !rest.is_empty()
            && !rest.contains(&false)
        {
            terminal::note(
                "warning: the first row looks like a header or a title, but --no-header makes it a request",
            );
        }
        Ok(Self {
            separator,
            line: 1,
            offset: 0,
            is_numbered: true,
            names: (1..=width).map(|number| number.to_string()).collect(),
        })
    }

    fn count_found(&self, wanted: &[&str]) -> usize {
        let has_all =
            |list: &str| (self.names_in(list).iter()).all(|name| !self.matches(name).is_empty());
        wanted.iter().filter(|list| has_all(list)).count()
    }

    fn refuse_data(&self, rows: &[Vec<String>], wanted: &[&str]) -> Result<()> {
        let wanted: Vec<&str> = wanted.iter().flat_map(|list| self.names_in(list)).collect();
        let (line, shown) = (self.line, self.shown());
        match resemblance::to_data(rows, line as usize - 1, &wanted) {
            Resemblance::None => {}
            Resemblance::Slight => terminal::note(&format!(
                "warning: line {line} ({shown}) is taken for the header; {NO_HEADER}"
            )),
            Resemblance::Strong => bail!(
                "line {line} ({shown}) has the names asked for, but may be data; \
                 {NO_HEADER}, and otherwise use the header's names"
            ),
        }
        Ok(())
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// Logs that are parted by blanks can't leave a cell empty, so they leave out their last ones.
    pub fn allows_any_width(&self) -> bool {
        self.is_numbered && self.separator == Separator::BLANKS
    }

    /// The names in a list with commas, unless the whole of it names a column.
    pub fn names_in<'a>(&self, list: &'a str) -> Vec<&'a str> {
        if self.matches(list).is_empty() {
            list.split(',').collect()
        } else {
            vec![list]
        }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let (line, width) = (self.line, self.width());
        let blanks = if width == 1 && self.separator != Separator::BLANKS {
            "; if blanks part its cells, pass --separator space"
        } else {
            ""
        };
        match self.matches(name)[..] {
            [position] => Ok(position),
            [] if self.is_numbered => bail!(
                "there is no column {name:?}: with --no-header, its columns are numbered from 1 to {width}{blanks}"
            ),
            [] => {
                let is_doubtful =
                    cells::is_value(name) || self.names.iter().any(|own| cells::is_value(own));
                let advice = if is_doubtful {
                    format!("; {NO_HEADER}")
                } else {
                    String::new()
                };
                bail!(
                    "no column is named {name:?}; line {line} has: {}{advice}{blanks}",
                    self.shown()
                )
            }
            _ => bail!("line {line}: more than one column is named {name:?}"),
        }
    }

    fn shown(&self) -> String {
        (self.names.join(", ").chars())
            .filter(|letter| !letter.is_control())
            .take(400)
            .collect()
    }

    /// Exact matches, or failing those, matches in another letter case.
    fn matches(&self, name: &str) -> Vec<usize> {
        let positions = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.width())
                .filter(|&position| same(&self.names[position]))
                .collect()
        };
        let (name, lowercase) = (name.trim(), name.trim().to_lowercase());
        let exact = positions(&|own| own == name);
        if !exact.is_empty() {
            return exact;
        }
        // Tracing tools often write their header as a comment.
        positions(&|own| own.trim_start_matches(['#', ' ']).to_lowercase() == lowercase)
    }
}

/// A line's cells, up to the last that is not empty.
fn cells_of(line: &[u8], separator: Separator) -> Vec<String> {
    let mut cells = separator.split(line).next().unwrap_or_default();
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

fn ensure_text(cells: &[String]) -> Result<()> {
    ensure!(
        !cells.iter().any(|cell| cell.contains('\0')),
        "it is not text: unpack it, or save it as CSV in UTF-8"
    );
    Ok(())
}
