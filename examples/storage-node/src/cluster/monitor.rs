//! The processor that joins the cluster, announces this node, tells every range when a node goes
//! or returns, and takes back this node's share of the leaders.

use std::sync::Arc;

use tracing::info;
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Processor};

use super::joining::{Joining, Status};
use super::liveness::ANNOUNCE_TICKS;
use crate::host::Host;
use crate::ranges::all_keys;
use crate::replica::{ANNOUNCE, LIVENESS_CHANGED, MOVE_LEADER};

/// How many of its own ranges the node looks at after each announcement.
const RECLAIMED_AT_ONCE: usize = 512;

pub(crate) struct Monitor {
    host: Arc<Host>,
    mailbox: Receiver<(u64, Status)>,
    joining: Option<Joining>,
    alive: Vec<bool>,
    ticks_since_announcing: u32,
    next_to_reclaim: usize,
}

impl Monitor {
    pub fn new(host: Arc<Host>, mailbox: Receiver<(u64, Status)>) -> Self {
        let is_empty = host.standing.membership().is_err();
        Self {
            joining: is_empty.then(|| Joining::new(host.identity.nodes)),
            alive: host.liveness.alive().collect(),
            host,
            mailbox,
            ticks_since_announcing: 0,
            next_to_reclaim: 0,
        }
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.ticks_since_announcing += cx.ticks();
        let is_due = self.ticks_since_announcing >= ANNOUNCE_TICKS;
        if is_due {
            self.ticks_since_announcing = 0;
            self.reclaim_leaders(cx);
        }
        let host = &self.host;
        // The first announcement gives the cluster its ID.
        if is_due || host.standing.cluster().is_none() {
            let liveness_range = host.range(host.ranges.liveness()).processor;
            // This fails only during shutdown.
            let _ = cx.schedule(liveness_range, ANNOUNCE);
        }
        // One tick, however late this run is: our own pause says nothing about the others.
        host.liveness.tick();
        let alive: Vec<bool> = host.liveness.alive().collect();
        if alive != self.alive {
            let live_nodes = Vec::from_iter((1..).zip(&alive).filter(|it| *it.1).map(|it| it.0));
            info!(?live_nodes, "a node went or returned");
            self.alive = alive;
            cx.handle()
                .schedule_many(&host.ranges.processors(), LIVENESS_CHANGED);
        }
    }

    /// The node asks for them itself, because only it knows whether it is fit to lead.
    fn reclaim_leaders(&mut self, cx: &mut Context<'_>) {
        let host = &self.host;
        if host.health().is_err() || !host.liveness.is_prompt(host.identity.id) {
            return;
        }
        let (mut own, mut chosen) = (0, vec![host.range(host.ranges.liveness())]);
        chosen.retain(|range| host.identity.should_lead(range.id));
        let turn = self.next_to_reclaim..self.next_to_reclaim + RECLAIMED_AT_ONCE;
        host.ranges.visit(&all_keys(), |range| {
            if host.identity.should_lead(range.id) {
                chosen.extend(turn.contains(&own).then(|| Arc::clone(range)));
                own += 1;
            }
        });
        for range in chosen {
            if !range.is_led_here() {
                let _ = cx.schedule(range.processor, MOVE_LEADER);
            }
        }
        self.next_to_reclaim = if turn.end < own { turn.end } else { 0 };
    }
}

impl Processor for Monitor {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let (host, joining) = (&self.host, &mut self.joining);
        let unfinished = self.mailbox.drain(cx, |(from, status), _| {
            if let Some(joining) = joining {
                joining.hear(host, from, status);
            }
        });
        joining.take_if(|joining| joining.try_finish(host));
        match joining {
            Some(joining) if events.intersects(Events::TICK | Events::REQUEST) => joining.ask(host),
            None if events.contains(Events::TICK) => self.tick(cx),
            _ => {}
        }
        unfinished
    }
}
