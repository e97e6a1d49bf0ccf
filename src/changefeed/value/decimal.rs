//! Exact numbers.

use std::fmt;
use std::str::FromStr;

use bigdecimal::{BigDecimal, Zero};

use super::ParseDatumError;

/// An exact number. `1.5` and `1.50` are the same: a message has as many digits after the point
/// as its column's scale says.
///
/// ```
/// use turnwheel::changefeed::Decimal;
///
/// assert_eq!("19.90".parse(), Ok(Decimal::new(199, 1)));
/// assert_eq!(Decimal::new(-1990, 2).to_string(), "-19.9");
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal(
    /// Without trailing zeros. Boxed, so that it does not make every `Datum` larger.
    Box<BigDecimal>,
);

impl Decimal {
    /// The most digits that a column may have.
    pub const MAX_PRECISION: u16 = 1000;

    /// The number `unscaled` / 10<sup>`scale`</sup>. Parse one that has more digits.
    pub fn new(unscaled: i128, scale: u16) -> Self {
        Self::normal(&BigDecimal::new(unscaled.into(), scale.into()))
    }

    fn normal(number: &BigDecimal) -> Self {
        Self(Box::new(number.normalized()))
    }

    /// How many digits stand before the point; less than zero for 0.01.
    pub(crate) fn magnitude(&self) -> i64 {
        let digits = if self.0.is_zero() { 0 } else { self.0.digits() };
        (digits.cast_signed()).saturating_sub(self.0.fractional_digit_count())
    }

    /// The smallest precision and scale that hold it.
    pub(super) fn needs(&self) -> (u16, u16) {
        let scale = self.0.fractional_digit_count().max(0);
        let precision = self.magnitude().max(0).saturating_add(scale).max(1);
        let narrow = |digits: i64| u16::try_from(digits).unwrap_or(u16::MAX);
        (narrow(precision), narrow(scale))
    }

    pub(super) fn fits(&self, precision: u16, scale: u16) -> bool {
        self.0.fractional_digit_count() <= scale.into()
            && self.magnitude() <= i64::from(precision) - i64::from(scale)
    }

    /// It must fit the scale.
    pub(crate) fn text_at(&self, scale: u16) -> String {
        self.0.with_scale(scale.into()).to_plain_string()
    }

    /// The digits as one integer in big-endian two's complement. It must fit the scale.
    #[cfg(feature = "avro")]
    pub(crate) fn bytes_at(&self, scale: u16) -> Vec<u8> {
        let (unscaled, _) = self.0.with_scale(scale.into()).into_bigint_and_exponent();
        unscaled.to_signed_bytes_be()
    }
}

impl FromStr for Decimal {
    type Err = ParseDatumError;

    /// Parses `-12.50` or `1.25e3`, of at most [`Decimal::MAX_PRECISION`] digits.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const LIMIT: usize = 4 * Decimal::MAX_PRECISION as usize;
        let too_long = || ParseDatumError::new("a decimal has at most 1000 digits");
        let malformed = || ParseDatumError::new("a decimal is written as -1234.50");
        // Checked first, as both the length and the exponent decide how long the rest takes.
        if text.len() > LIMIT {
            return Err(too_long());
        }
        // `BigDecimal` alone takes a sign after the point, and underscores.
        text.parse::<f64>().map_err(|_| malformed())?;
        let number = BigDecimal::from_str(text).map_err(|_| malformed())?;
        if number.fractional_digit_count().unsigned_abs() > LIMIT as u64 {
            return Err(too_long());
        }
        let number = Self::normal(&number);
        let fits = number.needs().0 <= Self::MAX_PRECISION;
        fits.then_some(number).ok_or_else(too_long)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write_plain_string(f)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
