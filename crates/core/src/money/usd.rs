//! An exact amount of US dollars.

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};
use std::str::FromStr;

use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const PICOS: i128 = 1_000_000_000_000;

/// Dollars, as a whole number of picodollars (10⁻¹²).
///
/// One token at any price with up to six decimals per million is a whole number of them. It is
/// written as a decimal string, and read from a string or a number. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(i128);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);
    /// The most that a setting may name, so that it fits a 64-bit column.
    const MOST: i64 = 9_000_000;

    /// The amount that [`Usd::picos`] gave.
    pub const fn from_picos(picos: i64) -> Self {
        Self(picos as i128)
    }

    /// The amount in picodollars, for a store. Saturates at about $9.2 million.
    pub fn picos(self) -> i64 {
        self.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// `dollars / 10^places`, rounded up to a picodollar.
    pub(super) fn scaled(dollars: Decimal, places: u32) -> Self {
        let (digits, places) = (dollars.mantissa(), dollars.scale() + places);
        Self(match places.checked_sub(12) {
            None => digits.saturating_mul(10i128.pow(12 - places)),
            Some(excess) => (digits + 10i128.pow(excess) - 1) / 10i128.pow(excess),
        })
    }

    /// How many things at `each` this amount buys: without end, if they are free.
    pub fn buys(self, each: Self) -> u64 {
        match self.0.checked_div(each.0) {
            _ if self.0 < 0 => 0,
            Some(count) => count.try_into().unwrap_or(u64::MAX),
            None => u64::MAX,
        }
    }

    /// One of `parts` equal shares, rounded towards zero. The share of no parts is zero.
    pub fn share(self, parts: u64) -> Self {
        Self(self.0.checked_div(parts.into()).unwrap_or(0))
    }

    /// The nearest float, for formats that have no decimals.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / PICOS as f64
    }

    /// For people: a dollar sign, at least two decimals and at most six.
    pub fn pretty(self) -> String {
        let micros = (self.0.unsigned_abs() + 500_000) / 1_000_000;
        let sign = if self.0 < 0 { "-" } else { "" };
        if micros == 0 && self.0 != 0 {
            return format!("{sign}<$0.000001");
        }
        let decimals = format!("{:06}", micros % 1_000_000);
        format!("{sign}${}.{:0<2}", micros / 1_000_000, decimals.trim_end_matches('0'))
    }

    fn checked(dollars: Decimal) -> Result<Self, String> {
        if dollars < Decimal::ZERO || dollars > Self::MOST.into() {
            return Err(format!("{dollars} is not between 0 and {} dollars", Self::MOST));
        }
        Ok(Self::scaled(dollars, 0))
    }
}

/// Every digit, with no exponent and no trailing zero.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let (whole, picos) = ((self.0 / PICOS).abs(), (self.0 % PICOS).abs());
        f.pad(format!("{sign}{whole}.{picos:012}").trim_end_matches('0').trim_end_matches('.'))
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = text.trim().trim_start_matches('$').parse();
        Self::checked(dollars.map_err(|_| format!("`{text}` is not an amount such as 2.50"))?)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected an amount of dollars, such as 2.50")]
        enum Written {
            Number(Decimal),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(dollars) => Self::checked(dollars),
            Written::Text(text) => text.parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl schemars::JsonSchema for Usd {
    fn schema_name() -> Cow<'static, str> {
        "Usd".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        if generator.contract().is_serialize() {
            return schemars::json_schema!({"type": "string", "description": "US dollars, exactly."});
        }
        schemars::json_schema!({"type": ["number", "string"], "minimum": 0, "maximum": Self::MOST})
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Usd {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn usd(text: &str) -> Usd {
        text.parse().unwrap()
    }

    #[test]
    fn tenths_add_up_exactly() {
        assert_eq!((usd("0.1") + usd("$0.2")).to_string(), "0.3");
        assert_eq!((usd("2.5") * 40).to_string(), "100");
        assert_eq!((usd("0.1") - usd("0.35")).to_string(), "-0.25");
        assert_eq!(Usd::ZERO.to_string(), "0");
    }

    #[test]
    fn people_see_two_to_six_decimals() {
        assert_eq!(usd("5").pretty(), "$5.00");
        assert_eq!(usd("0.0018755").pretty(), "$0.001876");
        assert_eq!(usd("0.0000001").pretty(), "<$0.000001");
    }

    #[test]
    fn settings_are_numbers_or_strings_in_range() {
        for json in ["0.05", "\"0.05\"", "\"$0.05\""] {
            assert_eq!(serde_json::from_str::<Usd>(json).unwrap(), usd("0.05"));
        }
        for json in ["-1", "1e9", "\"1,5\"", "true"] {
            assert!(serde_json::from_str::<Usd>(json).is_err(), "{json}");
        }
    }

    proptest! {
        #[test]
        fn text_keeps_every_digit(picos in 0i64..9_000_000_000_000_000_000) {
            prop_assert_eq!(usd(&Usd::from_picos(picos).to_string()).picos(), picos);
        }
    }
}
