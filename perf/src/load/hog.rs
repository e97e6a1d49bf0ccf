//! Processors that always have work: a tenant's flood, and background jobs such as compaction.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use turnwheel::{Context, Events, GroupOptions, Handle, Processor, ProcessorOptions};

use super::cost::keep_busy;
use super::range::meter;

pub const FLOOD_RUN: Duration = Duration::from_micros(200);
/// Background work asks whether it may go on after each piece of this length.
const BACKGROUND_PIECE: Duration = Duration::from_micros(5);

/// How many processors there are of each kind.
#[derive(Clone, Copy, Default)]
pub struct Hogs {
    pub flood: u32,
    pub background: u32,
    /// They give up after this long, so that the backlog that they caused can drain.
    pub lifetime: Duration,
}

impl Hogs {
    pub fn start(self, handle: &Handle, use_groups: bool) -> Result<()> {
        let until = Instant::now() + self.lifetime;
        for (name, is_background, count) in [
            ("flood", false, self.flood),
            ("background", true, self.background),
        ] {
            let group = (use_groups && count > 0)
                .then(|| {
                    handle.create_group(GroupOptions::new().name(name).background(is_background))
                })
                .transpose()
                .with_context(|| format!("cannot create the {name}'s group"))?;
            for _ in 0..count {
                let options = (group.iter())
                    .fold(ProcessorOptions::new().name(name), ProcessorOptions::group);
                let id = handle.register_with(
                    options,
                    Hog {
                        is_background,
                        until,
                    },
                )?;
                handle.schedule(id, Events::REQUEST)?;
            }
        }
        Ok(())
    }
}

struct Hog {
    is_background: bool,
    until: Instant,
}

impl Processor for Hog {
    fn run(&mut self, _events: Events, cx: &mut Context<'_>) -> Events {
        // Without groups, the first run of a range may be long in coming.
        meter(cx).follow_load();
        if meter(cx).is_over() || Instant::now() >= self.until {
            return Events::empty();
        }
        if self.is_background {
            loop {
                keep_busy(BACKGROUND_PIECE);
                meter(cx).totals.background_work += BACKGROUND_PIECE;
                if !cx.has_budget() {
                    break;
                }
            }
        } else {
            keep_busy(FLOOD_RUN);
            meter(cx).totals.flood_work += FLOOD_RUN;
        }
        Events::REQUEST
    }
}
