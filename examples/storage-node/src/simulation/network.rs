//! A network that loses, delays, reorders and repeats frames.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, Bytes};
use fastrand::Rng;

/// How many of the frames to each node can be repeated much later.
const REMEMBERED_FRAMES: usize = 200;

/// Each is a share of all frames, in percent.
#[derive(Clone, Copy, Default)]
pub(super) struct Weather {
    pub lost: u8,
    pub repeated: u8,
    pub delayed: u8,
}

#[derive(Default)]
pub(super) struct Network {
    pub weather: Weather,
    /// Senders and receivers between which all frames are lost.
    pub cut: BTreeSet<(usize, usize)>,
    /// When the last frame that was held back is due.
    pub late_until: u64,
    /// By the time of arrival, and then of sending.
    in_flight: BTreeMap<(u64, u64), (usize, Bytes)>,
    frames: u64,
    delivered: BTreeMap<usize, VecDeque<Bytes>>,
}

impl Network {
    /// `frames` is what a node has queued for another.
    pub fn send(&mut self, now: u64, link: (usize, usize), mut frames: Bytes, random: &mut Rng) {
        while frames.has_remaining() && !self.cut.contains(&link) {
            let length = frames.get_u32() as usize;
            let (frame, weather) = (frames.split_to(length), self.weather);
            let copies = u8::from(random.u8(..100) >= weather.lost)
                + u8::from(random.u8(..100) < weather.repeated);
            for _ in 0..copies {
                let is_delayed = random.u8(..100) < weather.delayed;
                let delay = if is_delayed { random.u64(..2000) } else { 0 };
                self.launch(now, delay, link.1, frame.clone());
            }
        }
    }

    /// Repeats the last frames that a node got, in any order.
    pub fn echo(&mut self, now: u64, to: usize, random: &mut Rng) {
        for frame in self.delivered.remove(&to).unwrap_or_default() {
            self.launch(now, random.u64(..200), to, frame);
        }
    }

    /// The next frame that is due, and its receiver.
    pub fn arrival(&mut self, now: u64) -> Option<(usize, Bytes)> {
        let first = self.in_flight.first_entry()?;
        let (to, frame) = (first.key().0 <= now).then(|| first.remove())?;
        let delivered = self.delivered.entry(to).or_default();
        delivered.push_back(frame.clone());
        delivered.drain(..delivered.len().saturating_sub(REMEMBERED_FRAMES));
        Some((to, frame))
    }

    fn launch(&mut self, now: u64, delay: u64, to: usize, frame: Bytes) {
        let arrival = now + delay;
        if delay > 0 {
            self.late_until = self.late_until.max(arrival);
        }
        self.frames += 1;
        self.in_flight.insert((arrival, self.frames), (to, frame));
    }
}
