//! Which ranges belong to which tenant, and what each tenant's requests waited.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hdrhistogram::Histogram;

/// The number of groups that a scheduler has room for.
pub const MAX_TENANTS: usize = 4096;

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    /// It has the ranges from here to the next tenant's first.
    pub first_range: u32,
}

/// In order of their ranges. There may be none.
#[derive(Clone, Default)]
pub struct Tenants(pub Vec<Tenant>);

impl Tenants {
    /// Numbered from one, with equally many ranges.
    pub fn evenly(tenants: u32, ranges: u32) -> Self {
        let tenant = |index: u32| Tenant {
            name: (index + 1).to_string(),
            first_range: (u64::from(index) * u64::from(ranges) / u64::from(tenants)) as u32,
        };
        Self((0..tenants).map(tenant).collect())
    }

    /// The index of a range's tenant.
    pub fn of(&self, range: u32) -> Option<u16> {
        (self.0.partition_point(|tenant| tenant.first_range <= range) as u16).checked_sub(1)
    }
}

/// One tenant's waits in nanoseconds. As there may be thousands, all workers share one, with two
/// significant digits.
pub struct TenantWaits(Mutex<Histogram<u64>>);

impl Default for TenantWaits {
    fn default() -> Self {
        Self(Mutex::new(
            Histogram::new(2).expect("the precision is a valid constant"),
        ))
    }
}

impl TenantWaits {
    pub fn record(&self, wait: Duration) {
        const YEAR: u128 = 365 * 24 * 3_600_000_000_000;
        let mut waits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *waits += wait.as_nanos().min(YEAR) as u64;
    }

    pub fn snapshot(&self) -> Histogram<u64> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tenant_gets_its_part_of_the_ranges() {
        let tenants = Tenants::evenly(3, 7);
        let owners: Vec<_> = (0..7).filter_map(|range| tenants.of(range)).collect();
        assert_eq!(owners, [0, 0, 1, 1, 2, 2, 2]);
        assert_eq!(Tenants::evenly(0, 7).of(3), None);
    }
}
