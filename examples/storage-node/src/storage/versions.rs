//! Reads the versions of one key space: the users', or the system range's.

use std::sync::Arc;

use bytes::Bytes;
use turnwheel::kv::{Op, Span, Timestamp, Value, Version};
use turnwheel::rangefeed::Filter;

use super::engine::{Engine, Row};
use super::keys::{parse_version_key, version_key};

/// The limits of one page of a scan. The rows count whether or not they are returned.
const PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 64 << 10;
/// Beyond this many versions of one key, a scan seeks past the rest.
const VERSIONS_BEFORE_SEEKING: usize = 32;

/// A value, and when it was written.
pub(crate) type Stamped = (Bytes, Timestamp);
/// Keys with their values, and the rest of the span if there may be more.
type Page = (Vec<(Bytes, Stamped)>, Option<Span>);

#[derive(Clone)]
pub(crate) struct Versions {
    pub(super) engine: Arc<dyn Engine>,
    /// The first byte of its stored keys.
    pub(super) space: u8,
}

impl Versions {
    /// The value that `key` had at `at`.
    pub fn get(&self, key: &[u8], at: Timestamp) -> anyhow::Result<Option<Stamped>> {
        let version = self.last(key, at)?;
        Ok(version.and_then(|it| it.value.zip(Some(it.timestamp))))
    }

    /// The last version of `key` at or below `at`, which may be a deletion.
    pub fn last(&self, key: &[u8], at: Timestamp) -> anyhow::Result<Option<Version>> {
        let start = version_key(self.space, key, Timestamp::ZERO);
        let mut end = version_key(self.space, key, at);
        end.push(0);
        let last = self.engine.scan(&start..&end).next_back();
        last.map(parse_version).transpose()
    }

    /// The versions from `start` up to the key `end`, by key and then by timestamp.
    pub fn versions(
        &self,
        start: (&[u8], Timestamp),
        end: &[u8],
    ) -> impl Iterator<Item = anyhow::Result<Version>> + use<'_> {
        let start = version_key(self.space, start.0, start.1);
        let end = version_key(self.space, end, Timestamp::ZERO);
        self.engine.scan(&start..&end).map(parse_version)
    }

    /// The keys that have a value at `at`, in order.
    pub fn live(
        &self,
        span: &Span,
        at: Timestamp,
    ) -> impl Iterator<Item = anyhow::Result<(Bytes, Stamped)>> + use<'_> {
        let (mut unread, mut rows) = (Some(span.clone()), Vec::new().into_iter());
        std::iter::from_fn(move || {
            while rows.as_slice().is_empty() {
                match self.scan_page(&unread.take()?, at) {
                    Ok((page, rest)) => (rows, unread) = (page.into_iter(), rest),
                    Err(error) => return Some(Err(error)),
                }
            }
            rows.next().map(Ok)
        })
    }

    /// The first keys of `span` that had a value at `at`.
    pub fn scan_page(&self, span: &Span, at: Timestamp) -> anyhow::Result<Page> {
        let from = |key: &[u8], timestamp| self.versions((key, timestamp), span.end()).peekable();
        let mut versions = from(span.start(), Timestamp::ZERO);
        let (mut rows, mut seen, mut bytes) = (Vec::new(), 0, 0);
        while let Some(first) = versions.next().transpose()? {
            let key = first.key.clone();
            if seen >= PAGE_ROWS || bytes >= PAGE_BYTES {
                return Ok((rows, Span::new(key, span.end().clone()).ok()));
            }
            let mut visible = Some(first).filter(|it| it.timestamp <= at);
            for count in 1.. {
                seen += 1;
                match versions.next_if(|it| it.as_ref().is_ok_and(|it| it.key == key)) {
                    None => break,
                    Some(_) if count == VERSIONS_BEFORE_SEEKING => {
                        visible = self.last(&key, at)?;
                        versions = from(&key, Timestamp::MAX);
                        break;
                    }
                    Some(next) => visible = Some(next?).filter(|it| it.timestamp <= at).or(visible),
                }
            }
            if let Some(stamped) = visible.and_then(|it| it.value.zip(Some(it.timestamp))) {
                bytes += size_of::<Version>() + key.len() + stamped.0.len();
                rows.push((key, stamped));
            }
        }
        Ok((rows, None))
    }

    /// What a rangefeed is told of a version that is in the store.
    pub fn op(&self, version: &Version, filter: &Filter) -> anyhow::Result<Op> {
        let (key, timestamp) = (version.key.clone(), version.timestamp);
        let previous = match filter.needs_previous(&key) {
            true => self.get(&key, timestamp.prev())?.map(|it| it.0).into(),
            false => Value::Omitted,
        };
        let value = match filter.needs_value(&key) {
            true => version.value.clone().into(),
            false => Value::Omitted,
        };
        Ok(Op::WriteValue {
            key,
            timestamp,
            value,
            previous,
        })
    }
}

fn parse_version(row: anyhow::Result<Row>) -> anyhow::Result<Version> {
    let (key, value) = row?;
    let (key, timestamp) = parse_version_key(&key)?;
    Ok(Version {
        key,
        timestamp,
        value: postcard::from_bytes(&value)?,
        provisional: false,
    })
}

/// What a version adds to its range's size.
pub(crate) fn stored_bytes(version: &Version) -> u64 {
    (version.key.len() + version.value.as_ref().map_or(0, Bytes::len)) as u64
}
