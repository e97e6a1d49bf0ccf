//! What groups are for, in a few seconds: quiet tenants beside one that floods the pool.

use std::time::Duration;

use anyhow::Result;

use super::hog::{FLOOD_RUN, Hogs};
use super::percentiles::Percentiles;
use super::{Cost, DEFAULT_FLOOD, Node, OVERTIME, Outcome, Setup, due, grouped};
use crate::{system, terminal};

const TENANTS: u32 = 19;
const RANGES: u32 = 100 * TENANTS;
const RATE: u32 = 20_000;
const COST: Duration = Duration::from_micros(10);
const SECONDS: u32 = 1;

pub fn play() -> Result<()> {
    let [rate, flooders] = [RATE, DEFAULT_FLOOD].map(|count| grouped(count.into()));
    let mut text = format!(
        "\nA flood on one worker: {TENANTS} quiet tenants send {rate} requests a second, of {COST:?} each.\n\
         Another has {flooders} processors that are always ready, with runs of {FLOOD_RUN:?}.\n\n\
         {:<24}{}  flood's CPU\n",
        "quiet tenants' wait, µs",
        Percentiles::headings()
    );
    for (label, flood, use_groups) in [
        ("no flood", 0, false),
        ("flood, without groups", DEFAULT_FLOOD, false),
        ("flood, with groups", DEFAULT_FLOOD, true),
    ] {
        if !terminal::print(&text)? {
            return Ok(());
        }
        let outcome = act(flood, use_groups)?;
        outcome.ensure_accounted_for()?;
        let waits = Percentiles::of(&outcome.waits().0);
        let flood_cpu =
            system::cpu_percent(outcome.total(|worker| worker.flood_work), outcome.elapsed);
        text = format!("{label:<24}{waits}{flood_cpu:>12.1}%\n");
    }
    terminal::print(&text).map(drop)
}

fn act(flood: u32, use_groups: bool) -> Result<Outcome> {
    let setup = Setup {
        cost: Cost {
            per_request: COST,
            ..Cost::default()
        },
        use_groups,
        hogs: Hogs {
            flood,
            background: 0,
            lifetime: Duration::from_secs(SECONDS.into()) + OVERTIME,
        },
        ..Setup::basic(RANGES, TENANTS)
    };
    let (planned, mut random) = (u64::from(RATE * SECONDS), fastrand::Rng::with_seed(1));
    Node::drive(&setup, planned, |node| {
        (1..=planned).try_for_each(|request| {
            let due = due(request, RATE);
            node.wait_until(due);
            node.write(random.u32(..RANGES), due, 0)
        })
    })
}
