//! Decides what a feed does at a pair of consecutive table versions.

use super::{
    Column, ColumnId, Options, SchemaChangeEvents, SchemaChangePolicy, TableVersion, Target,
};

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

/// Only the columns that the target shows or filters on count.
pub(super) fn react(
    options: &Options,
    target: &Target,
    old: &TableVersion,
    new: &TableVersion,
) -> Reaction {
    let (before, after) = (target.used_columns(old), target.used_columns(new));
    let dropped_or_retyped = before.iter().any(|column| {
        let same =
            |it: &&Column| (it.id(), it.column_type()) == (column.id(), column.column_type());
        new.columns().iter().find(same).is_none()
    });
    // A column that joins the key is the key change's affair.
    let joins_key = |it: &Column| old.position_of(it.id()).is_some() && is_key(new, it);
    let is_new = |column: &&Column| before.iter().all(|it| it.id() != column.id());
    let added: Vec<&Column> = (after.into_iter().filter(is_new))
        .filter(|it| !joins_key(it))
        .collect();
    // An older column comes into use by taking the name of one that has gone.
    let has_values = |it: &Column| it.is_filled() || old.position_of(it.id()).is_some();
    let every_addition = options.schema_change_events == SchemaChangeEvents::ColumnChanges;
    let column_event =
        dropped_or_retyped || added.iter().any(|it| every_addition || has_values(it));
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

fn is_key(version: &TableVersion, column: &Column) -> bool {
    key_ids(version).any(|id| id == column.id())
}

fn key_ids(version: &TableVersion) -> impl Iterator<Item = ColumnId> {
    version.key_columns().map(Column::id)
}
