//! The three validators: order, before and after, and replay.
//!
//! A row is identified by the first value of its key, which the tests keep unique.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};
use turnwheel::changefeed::{ColumnType, Datum};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{TableBatch, Tables};

use crate::log::{Entry, Log, Message};
use crate::world::{World, resolving};

type Verdict = Result<(), String>;
type Object = Map<String, Value>;
type Entries = Vec<(usize, Entry)>;
/// A key's partition, and its values so far.
type Seen<'a> = (usize, BTreeMap<Timestamp, &'a Value>);

macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        if !$condition {
            return Err(format!($($reason)*));
        }
    };
}

/// What a feed's consumer should see, read straight from the store.
pub struct Truth {
    pub tables: Tables,
    pub topics: Vec<&'static str>,
    pub start: Timestamp,
    pub initial_scan: bool,
    pub diff: bool,
    /// Applies a topic's predicate and projection.
    pub view: fn(&str, Object) -> Option<Object>,
    /// If the feed does not backfill, replay can compare only these columns.
    pub stable_columns: Option<&'static [&'static str]>,
    /// Every timestamp at which a message of a topic may be: its writes and backfills.
    pub moments: BTreeSet<(Timestamp, &'static str)>,
    /// Where a topic's key changed, so that its consumer starts a new copy.
    pub key_changes: BTreeSet<(Timestamp, &'static str)>,
}

impl Truth {
    pub fn new(tables: &Tables, topics: &[&'static str]) -> Self {
        Self {
            tables: tables.clone(),
            topics: topics.to_vec(),
            start: tables.store().now(),
            initial_scan: true,
            diff: true,
            view: |_, row| Some(row),
            stable_columns: None,
            moments: BTreeSet::new(),
            key_changes: BTreeSet::new(),
        }
    }

    /// Each row with its key.
    fn read(&self, topic: &str, at: Timestamp) -> Vec<(Value, Value)> {
        let version = self.tables.version(topic, at).unwrap();
        let rows = self.tables.scan(topic, at).unwrap().into_iter();
        let rows = rows.filter_map(|row| {
            let row: Object = row
                .into_iter()
                .map(|(name, it)| (name, to_json(it)))
                .collect();
            let key = version
                .key_columns()
                .map(|it| row[it.name()].clone())
                .collect();
            Some((key, Value::Object((self.view)(topic, row)?)))
        });
        rows.collect()
    }

    fn row(&self, message: &Message, at: Timestamp) -> Value {
        let mut rows = self.read(&message.topic, at).into_iter();
        let found = rows.find(|(key, _)| key[0] == message.key[0]);
        found.map(|(_, row)| row).unwrap_or_default()
    }

    /// Nulls are left out, as adding a nullable column need not cause a backfill.
    fn comparable(&self, row: &Value) -> Object {
        let stable = |name: &str| self.stable_columns.is_none_or(|it| it.contains(&name));
        let mut row = row.as_object().unwrap().clone();
        row.retain(|name, value| !value.is_null() && stable(name));
        row
    }

    fn copy_at(&self, topic: &str, at: Timestamp) -> BTreeMap<String, Object> {
        let rows = self.read(topic, at).into_iter();
        rows.map(|(key, row)| (key.to_string(), self.comparable(&row)))
            .collect()
    }
}

fn to_json(datum: Datum) -> Value {
    match datum {
        Datum::Null => Value::Null,
        Datum::Int(value) => json!(value),
        Datum::String(value) => json!(value),
        other => panic!("the validators don't know {other:?}"),
    }
}

/// Runs all three, and demands that every partition be resolved through `end`.
pub fn validate(
    log: &[(usize, Entry)],
    partitions: usize,
    truth: &Truth,
    end: Timestamp,
) -> Verdict {
    order(log)?;
    before_and_after(log, truth)?;
    let resolved = replay(log, partitions, truth)?;
    ensure!(resolved == end, "resolved {resolved}, not {end}");
    Ok(())
}

fn order(log: &[(usize, Entry)]) -> Verdict {
    let mut resolved: HashMap<usize, Timestamp> = HashMap::new();
    let mut keys: HashMap<(&str, String), Seen<'_>> = HashMap::new();
    for (partition, entry) in log {
        let resolved = resolved.entry(*partition).or_default();
        let message = match entry {
            Entry::Row(message) => message,
            Entry::Resolved(at) => {
                ensure!(at >= resolved, "resolved fell from {resolved} to {at}");
                *resolved = *at;
                continue;
            }
        };
        let key = (message.topic.as_str(), message.key.to_string());
        let (home, seen) = keys.entry(key).or_insert((*partition, BTreeMap::new()));
        ensure!(home == partition, "changed partitions: {message:?}");
        if let Some(first) = seen.get(&message.updated) {
            ensure!(**first == message.value, "repeat differs: {message:?}");
            continue;
        }
        let newest = seen.keys().next_back();
        ensure!(newest < Some(&message.updated), "out of order: {message:?}");
        ensure!(message.updated > *resolved, "below resolved: {message:?}");
        seen.insert(message.updated, &message.value);
    }
    Ok(())
}

fn before_and_after(log: &[(usize, Entry)], truth: &Truth) -> Verdict {
    for (_, entry) in log {
        let Entry::Row(message) = entry else { continue };
        let at = message.updated;
        let scanned = truth.initial_scan && at == truth.start;
        let expected = truth.moments.contains(&(at, &message.topic)) && at > truth.start;
        ensure!(scanned || expected, "nothing happened then: {message:?}");
        let after = truth.row(message, at);
        ensure!(
            message.value["after"] == after,
            "after is not {after}: {message:?}"
        );
        let before = truth.diff.then(|| match scanned {
            true => Value::Null,
            false => truth.row(message, at.prev()),
        });
        let same = message.value.get("before") == before.as_ref();
        ensure!(same, "before is not {before:?}: {message:?}");
    }
    Ok(())
}

/// Returns the lowest resolved timestamp of the partitions.
fn replay(log: &[(usize, Entry)], partitions: usize, truth: &Truth) -> Result<Timestamp, String> {
    type Copies<'a> = BTreeMap<&'a str, BTreeMap<String, Object>>;
    let compare = |copies: &Copies<'_>, at: Timestamp| {
        for (topic, copy) in copies.iter().filter(|_| at >= truth.start) {
            let source = truth.copy_at(topic, at);
            ensure!(
                *copy == source,
                "the copy of {topic} at {at} is {copy:?}, not {source:?}"
            );
        }
        Ok(())
    };
    let first_copy = |topic| match truth.initial_scan {
        true => BTreeMap::new(),
        false => truth.copy_at(topic, truth.start),
    };
    let mut copies: Copies<'_> = truth
        .topics
        .iter()
        .map(|it| (*it, first_copy(it)))
        .collect();
    // The source's own timestamps are compared too, in case all their rows are missing.
    let moments = truth.moments.iter().filter(|it| it.0 > truth.start);
    let mut buffered: BTreeMap<_, Vec<&Message>> = moments.map(|it| (it.0, Vec::new())).collect();
    let (mut resolved, mut lowest) = (vec![Timestamp::ZERO; partitions], Timestamp::ZERO);
    for (partition, entry) in log {
        match entry {
            Entry::Row(it) if it.updated > lowest => {
                buffered.entry(it.updated).or_default().push(it)
            }
            Entry::Row(_) => {}
            Entry::Resolved(at) => resolved[*partition] = *at,
        }
        let Some(&risen) = resolved.iter().min().filter(|it| **it > lowest) else {
            continue;
        };
        lowest = risen;
        while let Some(due) = buffered.first_entry().filter(|it| *it.key() <= lowest) {
            let (at, messages) = due.remove_entry();
            compare(&copies, at.prev())?;
            for (topic, copy) in &mut copies {
                if truth.key_changes.contains(&(at, topic)) {
                    copy.clear();
                }
            }
            for message in messages {
                let copy = copies.get_mut(message.topic.as_str()).unwrap();
                match &message.value["after"] {
                    Value::Null => copy.remove(&message.key.to_string()),
                    row => copy.insert(message.key.to_string(), truth.comparable(row)),
                };
            }
            compare(&copies, at)?;
        }
        compare(&copies, lowest)?;
    }
    Ok(lowest)
}

#[test]
fn each_validator_catches_its_faults() {
    let mut world = World::new(&["foo"]);
    let mut truth = Truth::new(&world.tables, &["foo"]);
    let log = Log::new();
    let mut feed = world.feed(&["foo"], resolving().diff(true), &log);
    let moments = [
        world.put("foo", 1),
        world.write(TableBatch::new().add_column("foo", "b", ColumnType::Int, 7)),
        world.tables.delete("foo", [1.into()]).unwrap(),
    ];
    truth.moments.extend(moments.map(|at| (at, "foo")));
    let end = world.catch_up(&mut feed);
    let good = log.state().durable.clone();
    assert_eq!(validate(&good, 1, &truth, end), Ok(()));

    let is_row = |at: &usize| matches!(good[*at].1, Entry::Row(_));
    let rows: Vec<usize> = (0..good.len()).filter(is_row).collect();
    let &[insert, backfill, delete] = &rows[..] else {
        panic!("{good:?}")
    };
    let altered = |at: usize, field: &str| {
        let mut entry = good[at].clone();
        if let Entry::Row(message) = &mut entry.1 {
            message.value[field] = json!({"a": 9});
        }
        entry
    };
    let caught = |reason: &str, spoil: &dyn Fn(&mut Entries)| {
        let mut log = good.clone();
        spoil(&mut log);
        let verdict = validate(&log, 1, &truth, end).unwrap_err();
        assert!(verdict.starts_with(reason), "{reason}: {verdict}");
    };
    caught("changed partitions", &|log| log[delete].0 = 1);
    caught("out of order", &|log| log.swap(backfill, delete));
    caught("below resolved", &|log| log[delete..].rotate_left(1));
    caught("repeat differs", &|log| log.push(altered(insert, "after")));
    caught("resolved fell", &|log| {
        log.push((0, Entry::Resolved(end.prev())))
    });
    caught("after is not", &|log| {
        log[insert] = altered(insert, "after")
    });
    caught("before is not", &|log| {
        log[backfill] = altered(backfill, "before")
    });
    for row in rows {
        caught("the copy of foo", &|log| drop(log.remove(row)));
    }
}
