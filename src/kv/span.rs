use std::fmt;

use bytes::Bytes;

/// The keys from `start` up to, but not including, `end`. A span is never empty.
///
/// Spans sort by start, then by end.
///
/// ```
/// use turnwheel::kv::Span;
///
/// let span = Span::new("a", "f")?;
/// assert!(span.contains_key(b"a") && !span.contains_key(b"f"));
/// assert_eq!(span.intersect(&Span::new("d", "z")?), Some(Span::new("d", "f")?));
/// # Ok::<(), turnwheel::kv::InvalidSpan>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start: Bytes,
    end: Bytes,
}

/// A span's start was not below its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a span's start {start:?} must be below its end {end:?}")]
pub struct InvalidSpan {
    start: Bytes,
    end: Bytes,
}

impl Span {
    /// The span `[start, end)`.
    ///
    /// # Errors
    ///
    /// [`InvalidSpan`] unless `start < end`.
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Result<Self, InvalidSpan> {
        let (start, end) = (start.into(), end.into());
        if start < end {
            Ok(Self { start, end })
        } else {
            Err(InvalidSpan { start, end })
        }
    }

    /// The span that holds `key` alone.
    pub fn point(key: impl Into<Bytes>) -> Self {
        let start: Bytes = key.into();
        let end = [&start[..], &[0]].concat().into();
        Self { start, end }
    }

    /// The span of all keys that begin with `prefix`.
    ///
    /// # Errors
    ///
    /// [`InvalidSpan`] if no key lies above them all: the prefix is empty or all `0xff`.
    pub fn prefix(prefix: impl Into<Bytes>) -> Result<Self, InvalidSpan> {
        let start: Bytes = prefix.into();
        let mut end = start.to_vec();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self::new(start, end)
    }

    /// The first key.
    #[inline]
    pub fn start(&self) -> &Bytes {
        &self.start
    }

    /// The first key above the span.
    #[inline]
    pub fn end(&self) -> &Bytes {
        &self.end
    }

    /// Whether `key` lies in the span.
    #[inline]
    pub fn contains_key(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && key < &self.end[..]
    }

    /// Whether all of `other` lies in the span.
    pub fn contains(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether the spans have a key in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The keys that the spans have in common, if any.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        self.overlaps(other).then(|| Self {
            start: (&self.start).max(&other.start).clone(),
            end: (&self.end).min(&other.end).clone(),
        })
    }

    /// The smallest span that contains both.
    #[must_use]
    pub fn hull(&self, other: &Self) -> Self {
        Self {
            start: (&self.start).min(&other.start).clone(),
            end: (&self.end).max(&other.end).clone(),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (self.start.escape_ascii(), self.end.escape_ascii());
        write!(f, "[\"{start}\", \"{end}\")")
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn empty_and_inverted_spans_are_refused() {
        assert!(Span::new("a", "a").is_err());
        assert!(Span::new("b", "a").is_err());
        assert!(Span::prefix("").is_err());
        assert!(Span::prefix(&b"\xff\xff"[..]).is_err());
    }

    #[test]
    fn points_and_prefixes_have_tight_ends() {
        assert_eq!(Ok(Span::point("a")), Span::new("a", "a\0"));
        let prefix = &b"a\xff"[..];
        assert_eq!(Span::prefix(prefix), Span::new(prefix, "b"));
    }

    #[test]
    fn touching_spans_do_not_overlap() {
        let (left, right) = (Span::new("a", "c").unwrap(), Span::new("c", "e").unwrap());
        assert_eq!(left.intersect(&right), None);
        assert_eq!(Ok(left.hull(&right)), Span::new("a", "e"));
    }
}
