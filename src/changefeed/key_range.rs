//! A range of a table's leading key columns.

use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};

use super::progress::KeyRangeProgress;
use super::target::key_hash;
use super::{Column, ColumnId, Datum, Error, RowDecoder, TableVersion};
use crate::kv::Span;

#[derive(Clone, Debug)]
pub(super) struct KeyRange {
    from: Bound<Vec<Datum>>,
    to: Bound<Vec<Datum>>,
    /// The columns that the bounds were given for. A later key may have them in other places.
    columns: Vec<ColumnId>,
}

fn values(bound: &Bound<Vec<Datum>>) -> Option<&[Datum]> {
    match bound {
        Bound::Included(values) | Bound::Excluded(values) => Some(values),
        Bound::Unbounded => None,
    }
}

impl KeyRange {
    /// `None` if the range has no bounds.
    pub fn new(range: impl RangeBounds<Vec<Datum>>) -> Option<Self> {
        let (from, to) = (range.start_bound().cloned(), range.end_bound().cloned());
        values(&from).or(values(&to))?;
        let columns = Vec::new();
        Some(Self { from, to, columns })
    }

    pub fn fingerprint(&self) -> String {
        let [from, to] = [&self.from, &self.to].map(|bound| match bound {
            Bound::Included(values) => format!("with {:08x}", key_hash(values)),
            Bound::Excluded(values) => format!("without {:08x}", key_hash(values)),
            Bound::Unbounded => "open".into(),
        });
        format!("{from}, {to}")
    }

    pub fn progress(&self) -> KeyRangeProgress {
        KeyRangeProgress {
            bounds: self.fingerprint(),
            columns: self.columns.iter().map(|id| id.0).collect(),
        }
    }

    /// Ties the bounds to the saved columns, or else to the table's leading ones, and checks them.
    pub fn bind(
        &mut self,
        table: &TableVersion,
        saved: Option<&KeyRangeProgress>,
    ) -> Result<(), Error> {
        let bounds = [&self.from, &self.to].map(values);
        let length = bounds.iter().flatten().map(|it| it.len()).max();
        self.columns = match saved {
            Some(saved) => saved.columns.iter().copied().map(ColumnId).collect(),
            None => (table
                .key_columns()
                .map(Column::id)
                .take(length.unwrap_or(0)))
            .collect(),
        };
        self.check(table).map_err(|reason| Error::InvalidConfig {
            option: "key_range",
            reason: format!("on table {:?}, {reason}", table.name()),
        })
    }

    fn check(&self, table: &TableVersion) -> Result<(), String> {
        let bounds = [&self.from, &self.to].map(values);
        for bound in bounds.into_iter().flatten() {
            if bound.is_empty() || bound.len() > self.columns.len() {
                let (found, most) = (bound.len(), table.key_columns().len());
                return Err(format!("a bound has {found} values, and the key {most}"));
            }
            for (id, value) in self.columns.iter().zip(bound) {
                let column = table.key_columns().find(|it| it.id() == *id);
                column
                    .ok_or("the key has changed, and lacks one of its columns")?
                    .admit(value)?;
            }
        }
        if let [Some(from), Some(to)] = bounds {
            let shared = from.len().min(to.len());
            if Datum::compare(&from[..shared], &to[..shared]).is_gt() {
                return Err("its start lies above its end".into());
            }
        }
        Ok(())
    }

    /// A column of the range that the next version's key lacks, or has with another type.
    pub fn lost<'a>(&self, old: &'a TableVersion, new: &TableVersion) -> Option<&'a Column> {
        let mut limited = (old.key_columns()).filter(|it| self.columns.contains(&it.id()));
        let kind = |it: &Column| (it.id(), it.column_type());
        limited.find(|column| !new.key_columns().any(|it| kind(it) == kind(column)))
    }

    pub fn contains(&self, table: &TableVersion, key: &[Datum]) -> bool {
        let allows = |bound: &Bound<Vec<Datum>>, side: Ordering| {
            let Some(limit) = values(bound) else {
                return true;
            };
            let place = |id: &ColumnId| table.key_columns().position(|it| it.id() == *id);
            let places = self.columns.iter().take(limit.len()).filter_map(place);
            let order = Datum::compare(places.map(|at| &key[at]), limit);
            order == side || (order.is_eq() && matches!(bound, Bound::Included(_)))
        };
        allows(&self.from, Ordering::Greater) && allows(&self.to, Ordering::Less)
    }

    /// The parts of the index to read. There is at least one.
    pub fn spans(&self, table: &TableVersion, host: &dyn RowDecoder) -> Result<Vec<Span>, Error> {
        let index = table.span();
        let leading = table.key_columns().map(Column::id).take(self.columns.len());
        if !leading.eq(self.columns.iter().copied()) {
            return Ok(vec![index.clone()]);
        }
        let [from, to] = [&self.from, &self.to].map(|it| it.as_ref().map(Vec::as_slice));
        let spans = (host.key_spans(table, from, to)).map_err(|cause| Error::Decode {
            table: table.name().to_owned(),
            key: index.start().clone(),
            cause,
        })?;
        let mut spans: Vec<Span> = spans.iter().filter_map(|it| it.intersect(index)).collect();
        if spans.is_empty() {
            // Only a stream's checkpoints move the table on.
            spans.push(Span::point(index.start().clone()));
        }
        Ok(spans)
    }
}
