//! Reads a command's fields as columns, values and options.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::changefeed::{
    ColumnType, Datum, Decimal, Envelope, InitialScan, Options, SchemaChangeEvents,
    SchemaChangePolicy,
};
use crate::kv::Timestamp;

/// An error is the text of a `CommandError`.
pub(super) type Result<T, E = String> = std::result::Result<T, E>;

/// The fields of a JSON object that have not been used yet. They stay text until their type is
/// known, so that no number is rounded.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields(pub BTreeMap<String, Box<RawValue>>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

/// A plain map would drop all but the last of a repeated field.
impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if self.0.contains_key(&name) {
                return Err(de::Error::custom(format!("{name:?} is given twice")));
            }
            self.0.insert(name, value);
        }
        Ok(self)
    }
}

impl Fields {
    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_str(value.get()).map_err(|error| {
            let reason = error.to_string();
            let unplaced = reason.rsplit_once(" at line ").map_or(&*reason, |it| it.0);
            format!("{name:?}: {unplaced}")
        })
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        (self.optional(name)?).ok_or_else(|| format!("{name:?} is missing"))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let word = self.optional::<String>(name)?;
        word.map(|word| choose(name, &word, choices)).transpose()
    }

    pub fn timestamp(&mut self, name: &str) -> Result<Option<Timestamp>> {
        let parsed = self.optional::<String>(name)?.map(|text| text.parse());
        (parsed.transpose()).map_err(|error| format!("{name:?}: {error}"))
    }

    pub fn column_type(&mut self) -> Result<ColumnType> {
        let types = [
            ("int", Some(ColumnType::Int)),
            ("float", Some(ColumnType::Float)),
            ("string", Some(ColumnType::String)),
            ("bool", Some(ColumnType::Bool)),
            ("bytes", Some(ColumnType::Bytes)),
            ("decimal", None),
            ("timestamp", Some(ColumnType::Timestamp)),
            ("timestamptz", Some(ColumnType::TimestampTz)),
            ("date", Some(ColumnType::Date)),
            ("uuid", Some(ColumnType::Uuid)),
            ("json", Some(ColumnType::Json)),
        ];
        let word: String = self.required("type")?;
        let element = word.strip_suffix("[]");
        let scalar = match choose("type", element.unwrap_or(&word), &types)? {
            Some(plain) => plain,
            None => ColumnType::Decimal {
                precision: self.required("precision")?,
                scale: self.optional("scale")?.unwrap_or(0),
            },
        };
        Ok(element.and(scalar.array()).unwrap_or(scalar))
    }

    /// A column's name, type and default.
    pub fn column(&mut self) -> Result<(String, ColumnType, Datum)> {
        let name: String = self.required("name")?;
        let column_type = self.column_type()?;
        let default = self.0.remove("default").unwrap_or_default();
        let default = datum(&name, column_type, &default)?;
        Ok((name, column_type, default))
    }

    pub fn options(&mut self, cursor: Option<Timestamp>) -> Result<Options> {
        use SchemaChangePolicy::{Backfill, NoBackfill, Stop};
        let envelopes = [
            ("wrapped", Envelope::Wrapped),
            ("row", Envelope::Row),
            ("key_only", Envelope::KeyOnly),
            ("debezium", Envelope::Debezium),
        ];
        let events = [
            ("default", SchemaChangeEvents::Default),
            ("column_changes", SchemaChangeEvents::ColumnChanges),
        ];
        let scans = [
            ("yes", InitialScan::Yes),
            ("no", InitialScan::No),
            ("only", InitialScan::Only),
        ];
        let policies = [
            ("backfill", Backfill),
            ("nobackfill", NoBackfill),
            ("stop", Stop),
        ];
        let events = self.choice("schema_change_events", &events)?;
        let policy = self.choice("schema_change_policy", &policies)?;
        let mut options = Options::new()
            .diff(self.flag("diff")?)
            .updated(self.flag("updated")?)
            .key_in_value(self.flag("key_in_value")?)
            .topic_in_value(self.flag("topic_in_value")?)
            .cockroach_compatible(self.flag("cockroach_compatible")?)
            .skip_dropped_tables(self.flag("skip_dropped_tables")?)
            .cursor(cursor.unwrap_or_default())
            .envelope(self.choice("envelope", &envelopes)?.unwrap_or_default())
            .schema_change_events(events.unwrap_or_default())
            .schema_change_policy(policy.unwrap_or_default());
        // Always set, so that a host may fix the start of a feed that has no cursor.
        let usual = cursor.map_or(InitialScan::Yes, |_| InitialScan::No);
        options = options.initial_scan(self.choice("initial_scan", &scans)?.unwrap_or(usual));
        if let Some(end) = self.timestamp("end_time")? {
            options = options.end_time(end);
        }
        if self.flag("resolved")? {
            options = options.resolved(Duration::ZERO);
        }
        Ok(options)
    }

    /// The registry of a feed in Avro.
    pub fn registry(&mut self) -> Result<Option<String>> {
        let is_avro = self.choice("format", &[("json", false), ("avro", true)])?;
        match (is_avro.unwrap_or(false), self.optional("registry")?) {
            (false, Some(_)) => Err(r#""registry" needs "format": "avro""#.into()),
            (true, None) => Err(r#""format": "avro" needs a "registry""#.into()),
            (_, registry) => Ok(registry),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self.0.keys().next() {
            Some(name) => Err(format!("{name:?} does not belong in this command")),
            None => Ok(()),
        }
    }
}

fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(word));
    let words: Vec<&str> = choices.iter().map(|it| it.0).collect();
    let refusal = || format!("{name:?} is {word:?}; use one of {}", words.join(", "));
    Ok(chosen.ok_or_else(refusal)?.1)
}

/// A number such as `1.0` or `1e3`, if it is exactly an integer.
fn whole(text: &str) -> Option<i64> {
    text.parse::<Decimal>().ok()?.to_string().parse().ok()
}

pub(super) fn datum(column: &str, column_type: ColumnType, value: &RawValue) -> Result<Datum> {
    let refusal =
        |why| format!("column {column:?} has type {column_type}, which {value} is not{why}");
    convert(column_type, value.get()).map_err(refusal)
}

/// An error is empty, or gives the reason after a colon.
fn convert(column_type: ColumnType, json: &str) -> Result<Datum> {
    let parse = |text: &str| Datum::parse(column_type, text).map_err(|why| format!(": {why}"));
    let quoted = serde_json::from_str::<String>(json).ok();
    match (column_type, quoted) {
        _ if json == "null" => Ok(Datum::Null),
        (ColumnType::Json, _) => parse(json),
        (ColumnType::Array(element), _) => {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| String::new())?;
            let items = items.iter().map(|item| convert(element.into(), item.get()));
            items.collect::<Result<_, _>>().map(Datum::Array)
        }
        (ColumnType::Int, _) => (json.parse().ok().or_else(|| whole(json)))
            .map(Datum::Int)
            .ok_or_else(String::new),
        (ColumnType::Float, _) => (json.parse().ok().filter(|it: &f64| it.is_finite()))
            .map(Datum::Float)
            .ok_or_else(String::new),
        (ColumnType::Bool, _) | (ColumnType::Decimal { .. }, None) => parse(json),
        (_, Some(text)) => parse(&text),
        (_, None) => Err(": it must be a string".into()),
    }
}
