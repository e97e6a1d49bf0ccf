//! Reading the depth of a processor's mailboxes without knowing their types, for the listing.

#![allow(unsafe_code)]

use std::sync::Weak;

use super::queue::SharedQueue;
use super::target::Target;
use crate::sync::Arc;

trait Depth {
    fn depth(&self) -> usize;
}

impl<T> Depth for SharedQueue<T> {
    fn depth(&self) -> usize {
        self.lock().len()
    }
}

/// **No message is reached through these.** `depth` reads a count under the mailbox's lock. And an
/// upgraded reference can be the last only once the `Receiver` has been dropped, which leaves the
/// queue closed and empty. So it does not matter whether the messages are `Send` or `'static`.
#[derive(Clone, Default)]
pub(crate) struct Gauges(Vec<Weak<dyn Depth>>);

// SAFETY: see above.
unsafe impl Send for Gauges {}

impl Gauges {
    /// Adds a mailbox to its processor's, if that has a name or a group.
    pub(super) fn attach<T>(target: &Target, queue: &Arc<SharedQueue<T>>) {
        let shared = target.handle.shared();
        let attachment = (target.check().ok()).and_then(|()| shared.attachments.get(target.id));
        let Some(mut attachment) = attachment.filter(|it| it.name.is_some() || it.group.is_some())
        else {
            return;
        };
        let gauges = &mut attachment.mailboxes.get_or_insert_default().0;
        if gauges.len() == gauges.capacity() {
            gauges.retain(|gauge| gauge.strong_count() > 0);
            gauges.reserve_exact(gauges.len().max(1));
        }
        let gauge: Weak<dyn Depth + '_> = Arc::<SharedQueue<T>>::downgrade(queue);
        // SAFETY: only the lifetime changes; see above.
        gauges.push(unsafe { std::mem::transmute::<Weak<dyn Depth + '_>, Weak<dyn Depth>>(gauge) });
    }

    pub(crate) fn depth(&self) -> usize {
        let mailboxes = self.0.iter().filter_map(Weak::upgrade);
        mailboxes.map(|mailbox| mailbox.depth()).sum()
    }
}
