//! Finding a mailbox by the host's own key.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::error::{SendError, SendErrorKind};
use super::sender::Sender;
use crate::scheduler::ProcessorId;
use crate::sync::{Arc, Mutex, MutexGuard, sized};
use crate::wait::deadline;

const STRIPES: u32 = sized(64, 1);

type Route<T> = Arc<Sender<T>>;
type Stripe<K, T> = CachePadded<Mutex<HashMap<K, Route<T>>>>;

/// A map from a key, such as a range's ID, to its mailbox. Clones share the map.
///
/// It is safe against a range that is replaced. A send that finds its mailbox gone follows the key to
/// the successor, and a range that removes its route late does not remove its successor's.
///
/// ```
/// use turnwheel::mailbox::{self, Router, SendErrorKind};
/// use turnwheel::{Events, ProcessorOptions, Scheduler};
///
/// let stepper = Scheduler::builder().build_stepped(0)?;
/// let handle = stepper.handle();
/// let range = handle.reserve(ProcessorOptions::new())?;
/// let (sender, mut receiver) = mailbox::Builder::new(64).build(&handle, range.id(), Events::QUEUED_DATA);
///
/// let router = Router::new();
/// router.insert(7, sender);
/// router.try_send(&7, "put")?;
/// assert_eq!(receiver.try_recv(), Some("put"));
/// assert_eq!(router.try_send(&8, "put").unwrap_err().kind(), SendErrorKind::NoRoute);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Router<K, T> {
    stripes: Arc<[Stripe<K, T>]>,
    hasher: RandomState,
}

impl<K: Hash + Eq, T> Router<K, T> {
    /// Makes a router with no routes.
    #[must_use]
    pub fn new() -> Self {
        Self {
            stripes: (0..STRIPES).map(|_| CachePadded::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    /// Routes `key` to `sender`. Returns the processor that it led to before, if any.
    ///
    /// To replace a range, do this first, and then stop the old one or
    /// [hand its messages over](super::Receiver::hand_over).
    pub fn insert(&self, key: K, sender: Sender<T>) -> Option<ProcessorId> {
        let replaced = self.stripe(&key).insert(key, Arc::new(sender));
        replaced.map(|route| route.id())
    }

    /// Removes the route for `key` if it still leads to processor `id`, and says whether it did.
    pub fn remove(&self, key: &K, id: ProcessorId) -> bool {
        let mut stripe = self.stripe(key);
        let is_current = stripe.get(key).is_some_and(|route| route.id() == id);
        let removed = is_current.then(|| stripe.remove_entry(key));
        drop(stripe);
        removed.is_some()
    }

    /// The mailbox that `key` leads to now.
    #[must_use]
    pub fn get(&self, key: &K) -> Option<Sender<T>> {
        self.route(key).map(|route| Sender::clone(&route))
    }

    /// Like [`Sender::try_send`].
    ///
    /// # Errors
    ///
    /// Those of that method, and [`NoRoute`](SendErrorKind::NoRoute). The same goes for the others.
    pub fn try_send(&self, key: &K, message: T) -> Result<(), SendError<T>> {
        self.deliver(key, message, Sender::try_send)
    }

    /// Like [`Sender::send`].
    pub fn send(&self, key: &K, message: T) -> Result<(), SendError<T>> {
        self.deliver(key, message, Sender::send)
    }

    /// Like [`Sender::send_timeout`].
    pub fn send_timeout(&self, key: &K, message: T, timeout: Duration) -> Result<(), SendError<T>> {
        let deadline = deadline(Some(timeout));
        self.deliver(key, message, |sender, message| {
            let left = deadline.map(|at| at.saturating_duration_since(std::time::Instant::now()));
            sender.send_timeout(message, left.unwrap_or(timeout))
        })
    }

    /// Like [`Sender::send_control`].
    pub fn send_control(&self, key: &K, message: T) -> Result<(), SendError<T>> {
        self.deliver(key, message, Sender::send_control)
    }

    /// Like [`Sender::send_async`].
    pub async fn send_async(&self, key: &K, message: T) -> Result<(), SendError<T>> {
        let (mut route, mut message) = self.first_route(key, message)?;
        while let Err(refused) = route.send_async(message).await {
            (route, message) = self.next_route(key, &route, refused)?;
        }
        Ok(())
    }

    fn deliver(
        &self,
        key: &K,
        message: T,
        send: impl Fn(&Sender<T>, T) -> Result<(), SendError<T>>,
    ) -> Result<(), SendError<T>> {
        let (mut route, mut message) = self.first_route(key, message)?;
        while let Err(refused) = send(&route, message) {
            (route, message) = self.next_route(key, &route, refused)?;
        }
        Ok(())
    }

    fn first_route(&self, key: &K, message: T) -> Result<(Route<T>, T), SendError<T>> {
        let kind = SendErrorKind::NoRoute;
        match self.route(key) {
            Some(route) => Ok((route, message)),
            None => Err(SendError { kind, message }),
        }
    }

    /// The successor of a mailbox that is gone. Each further try takes another replacement.
    fn next_route(
        &self,
        key: &K,
        tried: &Route<T>,
        refused: SendError<T>,
    ) -> Result<(Route<T>, T), SendError<T>> {
        let current = (refused.kind == SendErrorKind::Gone).then(|| self.route(key));
        match current.flatten() {
            Some(route) if !Arc::ptr_eq(&route, tried) => Ok((route, refused.message)),
            _ => Err(refused),
        }
    }

    fn route(&self, key: &K) -> Option<Route<T>> {
        self.stripe(key).get(key).cloned()
    }

    fn stripe(&self, key: &K) -> MutexGuard<'_, HashMap<K, Route<T>>> {
        self.stripes[self.hasher.hash_one(key) as usize % self.stripes.len()].lock()
    }
}

impl<K: Hash + Eq, T> Default for Router<K, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, T> Clone for Router<K, T> {
    fn clone(&self) -> Self {
        Self {
            stripes: Arc::clone(&self.stripes),
            hasher: self.hasher.clone(),
        }
    }
}

impl<K, T> fmt::Debug for Router<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes: usize = self.stripes.iter().map(|stripe| stripe.lock().len()).sum();
        f.debug_struct("Router")
            .field("routes", &routes)
            .finish_non_exhaustive()
    }
}
