//! The part of a report that says how tenants, a flood and background work fared.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::grouped;
use super::ledger::Outcome;
use super::percentiles::Percentiles;
use crate::system;

const TENANTS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Sharing {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tenants: Vec<Tenant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flood: Option<Hogs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    background: Option<Hogs>,
}

#[derive(Serialize)]
struct Tenant {
    name: String,
    requests: u64,
    wait_us: Percentiles,
    /// As its group counted it.
    cpu_percent: Option<f64>,
}

#[derive(Serialize)]
struct Hogs {
    processors: u32,
    cpu_percent: f64,
}

impl Sharing {
    pub fn new(outcome: &Outcome) -> Self {
        let percent = |time: Duration| system::cpu_percent(time, outcome.elapsed);
        let hogs = |processors: u32, work: Duration| {
            (processors > 0).then(|| Hogs {
                processors,
                cpu_percent: percent(work),
            })
        };
        let tenants = outcome.tenants.iter().map(|tenant| Tenant {
            name: tenant.name.clone(),
            requests: tenant.waits.len(),
            wait_us: Percentiles::of(&tenant.waits),
            cpu_percent: tenant.cpu.map(percent),
        });
        Self {
            tenants: tenants.collect(),
            flood: hogs(
                outcome.hogs.flood,
                outcome.total(|worker| worker.flood_work),
            ),
            background: hogs(
                outcome.hogs.background,
                outcome.total(|worker| worker.background_work),
            ),
        }
    }

    fn write_tenants(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tenants: Vec<_> = self.tenants.iter().collect();
        tenants.sort_by(|left, right| right.wait_us.p99.total_cmp(&left.wait_us.p99));
        writeln!(
            f,
            "\n{:<18}{}      requests      CPU",
            "µs, by tenant",
            Percentiles::headings()
        )?;
        for tenant in tenants.iter().take(TENANTS_SHOWN) {
            let name = tenant.name.replace(char::is_control, " ");
            let cpu =
                (tenant.cpu_percent).map_or("-".to_owned(), |percent| format!("{percent:.1}%"));
            let requests = grouped(tenant.requests);
            writeln!(f, "{name:<18.18}{}{requests:>14}{cpu:>9}", tenant.wait_us)?;
        }
        match tenants.len().saturating_sub(TENANTS_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more with a lower p99; --json lists all"),
        }
    }
}

impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.tenants.is_empty() {
            self.write_tenants(f)?;
        }
        let mut gap = "\n";
        for (name, hogs) in [
            ("The flood's", &self.flood),
            ("The background's", &self.background),
        ] {
            if let Some(Hogs {
                processors,
                cpu_percent,
            }) = hogs
            {
                let processors = grouped((*processors).into());
                writeln!(
                    f,
                    "{gap}{name} {processors} processors got {cpu_percent:.1}% of one core."
                )?;
                gap = "";
            }
        }
        Ok(())
    }
}
