//! A registration together with its range: what it takes to act on a change of its outbox.

use std::sync::Arc;

use super::catch_up::Scan;
use super::outbox::{Duties, Ending, Outbox};
use super::range::Range;
use super::wait::{Guard, wake};
use super::{CatchUpPermit, Error};

/// A catch-up scan and its permit. The snapshot is dropped first.
pub(super) struct OpenScan {
    pub scan: Scan,
    pub _permit: CatchUpPermit,
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    range: &'a Arc<Range>,
    outbox: &'a Arc<Outbox>,
}

impl<'a> Member<'a> {
    #[inline]
    pub(super) fn new(range: &'a Arc<Range>, outbox: &'a Arc<Outbox>) -> Self {
        Self { range, outbox }
    }

    pub(super) fn end(self, reason: Error, ending: Ending) {
        self.perform(self.outbox.end(reason, ending));
    }

    #[inline]
    pub(super) fn perform(self, duties: Duties) {
        if duties.freed_bytes != 0 {
            self.range.release(duties.freed_bytes);
        }
        if let Some(scan) = duties.resume {
            self.resume(scan);
        }
        if let Some(is_empty) = duties.departed {
            self.range.depart(self.outbox, is_empty);
        }
        wake(duties.waker);
    }

    /// Reads the scan's next page in the blocking pool. No thread waits for the consumer.
    pub(super) fn resume(self, scan: Box<OpenScan>) {
        let (range, outbox) = (Arc::clone(self.range), Arc::clone(self.outbox));
        let job = move |_: &_| Member::new(&range, &outbox).read_page(scan);
        self.range.spawn(Box::new(job));
    }

    fn read_page(self, mut open: Box<OpenScan>) {
        if !self.outbox.is_scanning() {
            return;
        }
        let store = &self.range.store;
        let on_panic = Guard::new(|| self.end(Error::Panicked, Ending::Abort));
        let page = open.scan.next_page(store.config.scan_page_bytes);
        let mut unfinished = matches!(&page, Ok(page) if !page.is_last).then_some(open);
        on_panic.defuse();
        match page {
            Ok(mut page) => {
                let (events, now) = (&mut page.events, store.now());
                self.perform(self.outbox.push_page(events, &mut unfinished, now));
            }
            Err(error) => self.end(error, Ending::Abort),
        }
    }
}
