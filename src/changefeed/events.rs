//! Decides what a feed does at a pair of consecutive table versions.

use super::{Column, ColumnId, Options, SchemaChangeEvents, SchemaChangePolicy, TableVersion};

/// What a new version calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reaction {
    /// End the feed just below the version, once.
    pub stop: bool,
    /// Scan the table at the version.
    pub scan: bool,
    /// Read the table afresh from the version on.
    pub reopen: bool,
}

pub(super) fn react(options: &Options, old: &TableVersion, new: &TableVersion) -> Reaction {
    let dropped = missing_from(new, old).next().is_some();
    let added: Vec<&Column> = missing_from(old, new).collect();
    let every_addition = options.schema_change_events == SchemaChangeEvents::ColumnChanges;
    let column_event = dropped || added.iter().any(|it| every_addition || it.is_filled());
    let key_changed = !key_ids(old).eq(key_ids(new));
    let swapped = key_changed || old.span() != new.span();

    let policy = options.schema_change_policy;
    let scan = (column_event && policy == SchemaChangePolicy::Backfill)
        || (key_changed && options.backfill_on_key_change);
    let visible = column_event || key_changed || (swapped && !added.is_empty());
    Reaction {
        stop: visible && policy == SchemaChangePolicy::Stop,
        scan,
        reopen: scan || swapped,
    }
}

/// The columns of `other` that `version` lacks.
fn missing_from<'a>(
    version: &'a TableVersion,
    other: &'a TableVersion,
) -> impl Iterator<Item = &'a Column> {
    let has = |id| version.columns().iter().any(|column| column.id() == id);
    other.columns().iter().filter(move |it| !has(it.id()))
}

fn key_ids(version: &TableVersion) -> impl Iterator<Item = ColumnId> {
    version.key_columns().map(Column::id)
}
