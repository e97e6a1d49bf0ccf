//! The options that say when ranges split, how long history is kept, and who the tenants are.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use turnwheel::kv::Span;

use crate::ranges::MAX_KEY_BYTES;

const MAX_SHARES: u32 = 10_000;

/// How a node looks after its ranges. Every node of a cluster should be given the same.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Policy {
    /// Split a range whose keys and values, old versions included, take more than this
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    pub split_bytes: Option<u64>,
    /// Delete versions that were replaced longer ago than this, such as 90s, 30m or 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub keep_history: Option<Duration>,
    /// Give the keys with a prefix ranges of their own, and shares of the CPU (the rest have 100)
    #[arg(long = "tenant", value_name = "PREFIX=SHARES", value_parser = parse_tenant)]
    pub tenants: Vec<Tenant>,
}

/// The keys with one prefix, whose ranges are scheduled as a group.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub(crate) prefix: String,
    pub(crate) shares: u32,
}

impl Tenant {
    pub(crate) fn span(&self) -> Span {
        Span::prefix(self.prefix.clone()).expect("text that is not empty has no 0xff")
    }
}

impl Policy {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        for (position, tenant) in self.tenants.iter().enumerate() {
            for earlier in &self.tenants[..position] {
                let (first, second) = (&earlier.prefix, &tenant.prefix);
                ensure!(
                    !first.starts_with(second) && !second.starts_with(first),
                    "the --tenant prefixes `{first}` and `{second}` overlap"
                );
            }
        }
        Ok(())
    }

    /// The position in `tenants` of the one that has `key`.
    pub(crate) fn tenant_of(&self, key: &[u8]) -> Option<usize> {
        let mut tenants = self.tenants.iter();
        tenants.position(|tenant| key.starts_with(tenant.prefix.as_bytes()))
    }

    /// The keys at which the tenants need a range to begin.
    pub(crate) fn tenant_bounds(&self) -> impl Iterator<Item = Bytes> {
        let spans = self.tenants.iter().map(Tenant::span);
        spans.flat_map(|span| [span.start().clone(), span.end().clone()])
    }
}

/// Between two passes that delete history. It may lag by `keep` or by 10 s, whichever is longer.
pub(crate) fn deletion_period(keep: Duration) -> Duration {
    keep.max(Duration::from_secs(10)) / 4
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let in_unit = |(unit, seconds): (char, u64)| {
        let number: u32 = text.strip_suffix(unit)?.parse().ok()?;
        (number > 0).then(|| Duration::from_secs(u64::from(number) * seconds))
    };
    let time = [('s', 1), ('m', 60), ('h', 3600)]
        .into_iter()
        .find_map(in_unit);
    time.ok_or("use a whole number from 1 and then s, m or h, such as 24h")
}

fn parse_tenant(text: &str) -> Result<Tenant, String> {
    let (prefix, shares) = text.rsplit_once('=').ok_or("use PREFIX=SHARES")?;
    if !(1..=MAX_KEY_BYTES).contains(&prefix.len()) {
        return Err(format!("a prefix has from 1 to {MAX_KEY_BYTES} bytes"));
    }
    match shares.parse() {
        Ok(shares @ 1..=MAX_SHARES) => Ok(Tenant {
            prefix: prefix.into(),
            shares,
        }),
        _ => Err(format!("shares are from 1 to {MAX_SHARES}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_whole_number_with_a_unit() {
        for (text, seconds) in [("1s", 1), ("90m", 5400), ("24h", 86_400)] {
            assert_eq!(parse_time(text), Ok(Duration::from_secs(seconds)));
        }
        for text in [
            "",
            "0s",
            "5",
            "h",
            "500ms",
            "1.5h",
            "-1s",
            "1d",
            "99999999999h",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_tenant_has_a_prefix_and_shares() {
        let tenant = parse_tenant("org=7/=300").unwrap();
        assert_eq!((&*tenant.prefix, tenant.shares), ("org=7/", 300));
        for text in ["a", "=5", "a=", "a=0", "a=10001"] {
            assert!(parse_tenant(text).is_err(), "{text}");
        }
    }
}
