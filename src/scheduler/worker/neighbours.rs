//! What a worker knows of the others' progress.

use super::WorkerEnv;

/// The most workers that one look covers, so that it costs the same in a pool of any width.
pub(super) const NEIGHBOURS_PER_LOOK: usize = 32;

/// The runs made since the last look at one neighbour.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) shard: usize,
    pub(super) runs: u64,
    pub(super) own_runs: u64,
}

pub(super) struct Neighbours {
    own: usize,
    /// Where the next look begins.
    pub(super) next: usize,
    /// For each worker, its count of runs and this one's at the last look. They wrap.
    counts: Box<[[u32; 2]]>,
    /// The last worker that was found in one run from one look to the next, while it still is.
    stuck: Option<usize>,
}

impl Neighbours {
    pub(super) fn new(own: usize, workers: usize) -> Self {
        Self {
            own,
            next: own,
            stuck: None,
            counts: vec![[0; 2]; workers].into(),
        }
    }

    pub(super) fn is_any_stuck(&self) -> bool {
        self.stuck.is_some()
    }

    pub(super) fn per_look(&self) -> usize {
        (self.counts.len() - 1).min(NEIGHBOURS_PER_LOOK)
    }

    pub(super) fn survey(&mut self, env: &WorkerEnv<'_>, mut each: impl FnMut(Sighting)) {
        let (workers, own) = (self.counts.len(), self.own);
        let others = (self.next..workers).chain(0..self.next);
        for shard in others.filter(|&shard| shard != own).take(self.per_look()) {
            let now = [shard, own].map(|worker| env.shared.statuses[worker].runs.get() as u32);
            let before = std::mem::replace(&mut self.counts[shard], now);
            let [runs, own_runs] = [0, 1].map(|side| now[side].wrapping_sub(before[side]).into());
            if runs == 0
                && env.shared.statuses[shard]
                    .running(&env.queue.ready.table)
                    .is_some()
            {
                self.stuck = Some(shard);
            } else if self.stuck == Some(shard) {
                self.stuck = None;
            }
            each(Sighting {
                shard,
                runs,
                own_runs,
            });
            self.next = (shard + 1) % workers;
        }
    }
}
