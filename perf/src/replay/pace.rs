//! A trace's requests at the speed and the cost that the user asked for.

use std::time::Duration;

use anyhow::Result;

use super::trace::Trace;
use crate::load::{Cost, Node, Outcome, Setup};

#[derive(Clone, Copy)]
pub struct Arrival {
    pub due: Duration,
    pub cost: Duration,
    pub size: u64,
    pub range: u32,
}

/// Requests that follow each other in a trace.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Stretch {
    pub first: u64,
    pub len: u64,
    /// When the first is due in the whole trace.
    pub start: Duration,
}

pub struct Paced<'a> {
    pub trace: &'a mut Trace,
    pub speed: f64,
    pub cost: Cost,
}

impl Paced<'_> {
    pub fn whole(&self) -> Stretch {
        Stretch {
            len: self.trace.facts.requests,
            ..Stretch::default()
        }
    }

    /// The first is due at once.
    pub fn arrivals(&mut self, stretch: Stretch) -> Result<impl Iterator<Item = Result<Arrival>>> {
        let (speed, cost) = (self.speed, self.cost);
        let requests = (0..stretch.first + stretch.len).zip(self.trace.requests()?);
        let mut arrivals = requests
            .filter(move |(index, request)| *index >= stretch.first || request.is_err())
            .map(move |(_, request)| {
                request.map(|request| Arrival {
                    due: Duration::from_secs_f64(request.seconds / speed) - stretch.start,
                    cost: cost.of(request.size),
                    size: request.size,
                    range: request.range,
                })
            })
            .peekable();
        // Finds the stretch now, and not while a run's clock is going.
        arrivals.peek();
        Ok(arrivals)
    }

    /// Runs a stretch on a real pool.
    pub fn play(&mut self, stretch: Stretch, setup: &Setup) -> Result<Outcome> {
        let arrivals = self.arrivals(stretch)?;
        Node::drive(setup, stretch.len, |node| {
            for arrival in arrivals {
                let Arrival {
                    due, size, range, ..
                } = arrival?;
                node.wait_until(due);
                node.write(range, due, size)?;
            }
            Ok(())
        })
    }
}
