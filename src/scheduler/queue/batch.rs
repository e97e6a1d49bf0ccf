//! Tickets on their way from one queue to another.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::scheduler::table::Ticket;
use crate::sync::sized;

/// The most that moves at once from an inbox, or from another worker's queue or sweep.
pub(crate) const BATCH: usize = sized(512, 2) as usize;

/// No other worker can see these, so a batch is emptied before any user code runs.
///
/// **The access rule.** The cells in `held` are raw tickets that this owns.
pub(crate) struct Batch {
    cells: Box<[u32; BATCH]>,
    held: Range<usize>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            cells: Box::new([0; BATCH]),
            held: 0..0,
        }
    }
}

impl Batch {
    /// Lends up to `limit` cells to `take`, which returns how many it has filled.
    ///
    /// # Safety
    ///
    /// Those are raw tickets, which `take` has gained.
    #[inline]
    pub(super) unsafe fn fill(&mut self, limit: usize, take: impl FnOnce(&mut [u32]) -> usize) {
        debug_assert!(self.held.is_empty());
        self.held = 0..take(&mut self.cells[..limit.min(BATCH)]);
    }

    pub(super) fn indices(&self) -> &[u32] {
        &self.cells[self.held.clone()]
    }
}

impl Iterator for Batch {
    type Item = Ticket;

    #[inline]
    fn next(&mut self) -> Option<Ticket> {
        let index = self.cells[self.held.next()? % BATCH];
        // SAFETY: the access rule; the cell has just left `held`.
        Some(unsafe { Ticket::from_raw(index) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.held.size_hint()
    }
}

impl ExactSizeIterator for Batch {}
