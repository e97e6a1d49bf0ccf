//! The requests that wait for one processor.

use std::collections::VecDeque;

use super::Request;
use crate::sync::Arc;

/// An empty queue keeps room for up to this many.
const KEPT_CAPACITY: usize = 64;

/// There is seldom more than one, and that one needs no allocation.
#[derive(Default)]
pub(crate) struct RequestQueue {
    first: Option<Arc<dyn Request>>,
    #[expect(clippy::box_collection, reason = "keeps an attachment to a cache line")]
    rest: Option<Box<VecDeque<Arc<dyn Request>>>>,
}

impl RequestQueue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match self.first {
            Some(_) => 1 + self.rest.as_ref().map_or(0, |rest| rest.len()),
            None => 0,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, request: Arc<dyn Request>) {
        match self.first {
            Some(_) => self.rest.get_or_insert_default().push_back(request),
            None => self.first = Some(request),
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Arc<dyn Request>> {
        let second = self.rest.as_mut().and_then(|rest| rest.pop_front());
        if second.is_none() {
            self.rest.take_if(|rest| rest.capacity() > KEPT_CAPACITY);
        }
        std::mem::replace(&mut self.first, second)
    }
}
