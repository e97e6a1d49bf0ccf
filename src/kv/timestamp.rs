use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A hybrid logical clock reading, ordered by wall time and then by the logical counter.
///
/// Its text form is the wall time, a dot, and the logical part padded to ten digits.
///
/// ```
/// use turnwheel::kv::Timestamp;
///
/// let timestamp = Timestamp::new(1, 2);
/// assert_eq!(timestamp.to_string(), "1.0000000002");
/// assert_eq!("1.0000000002".parse(), Ok(timestamp));
/// assert_eq!(timestamp.next().prev(), timestamp);
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    /// Wall time in nanoseconds.
    pub wall: u64,
    /// Orders readings with the same wall time. At most [`Timestamp::MAX_LOGICAL`].
    pub logical: u32,
}

impl Timestamp {
    /// "No timestamp". It sorts below all others.
    pub const ZERO: Self = Self::new(0, 0);
    /// The highest timestamp.
    pub const MAX: Self = Self::new(u64::MAX, Self::MAX_LOGICAL);
    /// The highest logical part, 2<sup>31</sup> - 1.
    pub const MAX_LOGICAL: u32 = i32::MAX as u32;

    /// A timestamp from its two parts.
    pub const fn new(wall: u64, logical: u32) -> Self {
        Self { wall, logical }
    }

    /// The first timestamp at a wall time.
    pub const fn from_wall(wall: u64) -> Self {
        Self::new(wall, 0)
    }

    /// Whether this is [`Timestamp::ZERO`].
    pub const fn is_zero(self) -> bool {
        self.wall == 0 && self.logical == 0
    }

    /// The timestamp just below this one. Zero stays zero.
    #[must_use]
    pub const fn prev(self) -> Self {
        match (self.wall, self.logical) {
            (0, 0) => self,
            (wall, 0) => Self::new(wall - 1, Self::MAX_LOGICAL),
            (wall, logical) => Self::new(wall, logical - 1),
        }
    }

    /// The timestamp just above this one. [`Timestamp::MAX`] stays as it is.
    #[must_use]
    pub const fn next(self) -> Self {
        if self.logical < Self::MAX_LOGICAL {
            Self::new(self.wall, self.logical + 1)
        } else if self.wall < u64::MAX {
            Self::from_wall(self.wall + 1)
        } else {
            self
        }
    }

    /// This timestamp with its wall time moved forward, at most to the highest one.
    #[must_use]
    pub fn saturating_add(self, duration: Duration) -> Self {
        Self::new(self.wall.saturating_add(nanos(duration)), self.logical)
    }

    /// This timestamp with its wall time moved back, or zero if that would be negative.
    #[must_use]
    pub fn saturating_sub(self, duration: Duration) -> Self {
        self.wall
            .checked_sub(nanos(duration))
            .map_or(Self::ZERO, |wall| Self::new(wall, self.logical))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:010}", self.wall, self.logical)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.wall, self.logical)
    }
}

/// The text is not a [`Timestamp`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a timestamp is WALL or WALL.LOGICAL in decimal digits, with LOGICAL below 2^31")]
#[non_exhaustive]
pub struct ParseTimestampError;

impl FromStr for Timestamp {
    type Err = ParseTimestampError;

    /// Parses `WALL` or `WALL.LOGICAL`. The logical part is a counter, so its padding is optional.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        fn digits<T: FromStr>(text: &str) -> Option<T> {
            // `parse` alone would take a sign.
            let unsigned = text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse().ok().filter(|_| unsigned)
        }
        let (wall, logical) = text.split_once('.').unwrap_or((text, "0"));
        match (digits(wall), digits(logical)) {
            (Some(wall), Some(logical @ ..=Self::MAX_LOGICAL)) => Ok(Self::new(wall, logical)),
            _ => Err(ParseTimestampError),
        }
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn prev_and_next_carry_and_saturate() {
        let last_of_nine = Timestamp::new(9, (1 << 31) - 1);
        assert_eq!(Timestamp::from_wall(10).prev(), last_of_nine);
        assert_eq!(last_of_nine.next(), Timestamp::from_wall(10));
        assert_eq!(Timestamp::ZERO.prev(), Timestamp::ZERO);
        assert_eq!(Timestamp::MAX.next(), Timestamp::MAX);
        assert_eq!(last_of_nine.saturating_sub(Duration::MAX), Timestamp::ZERO);
        assert_eq!(last_of_nine.saturating_add(Duration::MAX), Timestamp::MAX);
    }

    #[test]
    fn malformed_text_is_refused() {
        assert_eq!("7".parse(), Ok(Timestamp::from_wall(7)));
        assert_eq!(Timestamp::MAX.to_string().parse(), Ok(Timestamp::MAX));
        for text in ["", ".", "1.", ".1", "+1", "1.-1", "1.2.3", "1.2147483648"] {
            assert_eq!(text.parse::<Timestamp>(), Err(ParseTimestampError));
        }
    }
}
