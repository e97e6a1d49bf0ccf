//! Finds the fewest workers that keep a trace's p99 wait within a target.

mod answer;
mod fair_queue;
mod simulation;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use self::answer::{Answer, Check, Evidence};
use super::pace::{Arrival, Paced, Stretch};
use crate::flags;
use crate::load::{Outcome, RunArgs, Setup};
use crate::terminal::Progress;

#[derive(clap::Args)]
#[group(id = "sizing")]
pub struct Args {
    /// Report the fewest workers with which the p99 wait is at most this, such as 20ms
    #[arg(long, value_name = "TIME", requires = "time", value_parser = flags::wait)]
    pub target_p99: Option<Duration>,
    /// For the real runs behind --target-p99, cut the trace to its busiest stretch of this length
    #[arg(long, value_name = "TIME", default_value = "10s", requires = "target_p99", value_parser = flags::duration)]
    pub check_for: Duration,
}

/// Returns the answer, and the real run that is most worth showing beside it.
pub fn size(
    paced: &mut Paced<'_>,
    setup: &Setup,
    run: &RunArgs,
    target: Duration,
    check_for: Duration,
) -> Result<(Answer, Outcome)> {
    let whole = paced.whole();
    // A range runs on one worker at a time, so further workers would be idle.
    let most = paced
        .trace
        .facts
        .ranges_used
        .min(flags::MAX_WORKERS as usize);
    let simulate = |paced: &mut Paced<'_>, stretch: Stretch, workers: usize| {
        let mut progress = Progress::new();
        progress.show(&format!("simulating a pool of {workers}"));
        simulation::waits(paced.arrivals(stretch)?, setup, workers).map(|waits| waits.p99())
    };
    let (estimate, estimated_p99) =
        fewest(most, target, |workers| simulate(paced, whole, workers))?;

    let stretch = busiest_stretch(paced.arrivals(whole)?, check_for)?;
    let (cores, chosen) = (run.cores(), run.workers.map(usize::from));
    let near = (estimate - 1..=estimate + 1).filter(|_| estimated_p99 <= target);
    let counts: BTreeSet<usize> = ([1, 2].into_iter().chain(near))
        .filter(|workers| (1..=cores).contains(workers))
        .chain(chosen)
        .collect();
    let (mut checks, mut shown): (Vec<Check>, _) = (Vec::new(), None);
    for workers in counts {
        let is_settled = checks.iter().any(|check| check.measured <= target);
        if is_settled && workers > 2 && chosen != Some(workers) {
            continue;
        }
        let outcome = paced.play(
            stretch,
            &Setup {
                workers,
                ..setup.clone()
            },
        )?;
        outcome.ensure_accounted_for()?;
        checks.push(Check {
            workers,
            descheduled_percent: outcome.descheduled_percent(),
            measured: outcome.waits().p99(),
            simulated: simulate(paced, stretch, workers)?,
        });
        if chosen.map_or(!is_settled, |chosen| chosen == workers) {
            shown = Some(outcome);
        }
    }
    let evidence = Evidence {
        target,
        estimate,
        estimated_p99,
        cores,
        checks,
        checked_requests: stretch.len,
        requests: whole.len,
    };
    Ok((
        evidence.into(),
        shown.expect("one worker is always run, and so is a chosen number"),
    ))
}

/// The fewest workers up to `most` that meet the target, or else `most`; and their p99.
fn fewest(
    most: usize,
    target: Duration,
    mut p99_with: impl FnMut(usize) -> Result<Duration>,
) -> Result<(usize, Duration)> {
    let (mut too_few, mut enough) = (0, 1);
    let mut p99 = p99_with(enough)?;
    while p99 > target && enough < most {
        (too_few, enough) = (enough, most.min(enough * 2));
        p99 = p99_with(enough)?;
    }
    while p99 <= target && enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        match p99_with(middle)? {
            found if found <= target => (enough, p99) = (middle, found),
            _ => too_few = middle,
        }
    }
    Ok((enough, p99))
}

/// Cuts the trace where its span or its work passes `limit`, and picks the densest piece.
fn busiest_stretch(
    arrivals: impl Iterator<Item = Result<Arrival>>,
    limit: Duration,
) -> Result<Stretch> {
    let (mut best, mut best_density) = (Stretch::default(), 0.0);
    let mut consider = |stretch: Stretch, work: Duration, span: Duration| {
        let density = work.div_duration_f64(span.min(limit));
        if density > best_density {
            (best, best_density) = (stretch, density);
        }
    };
    let (mut stretch, mut work) = (Stretch::default(), Duration::ZERO);
    for arrival in arrivals {
        let Arrival { due, cost, .. } = arrival?;
        if due - stretch.start > limit || work > limit {
            consider(stretch, work, due - stretch.start);
            stretch = Stretch {
                first: stretch.first + stretch.len,
                len: 0,
                start: due,
            };
            work = Duration::ZERO;
        }
        stretch.len += 1;
        work += cost + simulation::OVERHEAD;
    }
    consider(stretch, work, limit);
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_every_threshold() {
        let target = Duration::from_secs(1);
        for needed in 1..=40 {
            let p99_with = |workers| Ok(if workers < needed { target * 2 } else { target });
            let (found, p99) = fewest(37, target, p99_with).unwrap();
            assert_eq!((found, p99 == target), (needed.min(37), needed <= 37));
        }
    }

    #[test]
    fn the_busiest_stretch_is_bounded_in_span_and_in_work() {
        let busiest = |seconds: &[u64], cost: u64| {
            let arrivals = seconds.iter().map(|&due| {
                Ok(Arrival {
                    due: Duration::from_secs(due),
                    cost: Duration::from_secs(cost),
                    size: 0,
                    range: 0,
                })
            });
            let found = busiest_stretch(arrivals, Duration::from_secs(10)).unwrap();
            (found.first, found.len, found.start.as_secs())
        };
        assert_eq!(busiest(&[0], 0), (0, 1, 0));
        assert_eq!(busiest(&[0, 5, 10], 1), (0, 3, 0));
        assert_eq!(busiest(&[0, 5, 50, 51, 52, 900], 1), (2, 3, 50));
        assert_eq!(busiest(&[0, 4, 8, 9, 9, 9, 9, 12], 4), (3, 3, 9));
    }
}
