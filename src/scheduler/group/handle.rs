//! The embedder's view of a group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::account::DEFAULT_SHARES;
use super::table::Identity;
use super::{GroupNumber, Groups};
use crate::scheduler::Error;

/// How to make a [`Group`]. See [`Handle::create_group`](crate::Handle::create_group).
#[derive(Debug, Clone)]
#[must_use]
pub struct GroupOptions {
    name: Option<Arc<str>>,
    shares: u32,
    background: bool,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            name: None,
            shares: DEFAULT_SHARES,
            background: false,
        }
    }
}

impl GroupOptions {
    /// A group with no name and 100 shares.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for the metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The group's weight, from 1 to 10,000. Default: 100, as the default group has.
    pub fn shares(mut self, shares: u32) -> Self {
        self.shares = shares;
        self
    }

    /// Makes the group give way to all that are not background. It gets the time that they leave,
    /// or about 1% if they leave none. Shares then count among the background groups alone.
    pub fn background(mut self, background: bool) -> Self {
        self.background = background;
        self
    }
}

/// Processors that share a part of the pool's time, such as one tenant's.
///
/// Groups that have work get time in proportion to their shares, whatever the number of their
/// processors, the length of their runs or the shards that they live on. What one leaves unused
/// goes to the others. Clones name the same group, which ends with its last clone and member.
///
/// ```
/// use turnwheel::{Context, Events, GroupOptions, ProcessorOptions, Scheduler};
///
/// let scheduler = Scheduler::builder().build()?;
/// let handle = scheduler.handle();
/// let tenant = handle.create_group(GroupOptions::new().name("tenant 7").shares(300))?;
/// let compaction = handle.create_group(GroupOptions::new().background(true))?;
///
/// let range = |_: Events, _: &mut Context<'_>| Events::empty();
/// let id = handle.register_with(ProcessorOptions::new().group(&tenant), range)?;
/// handle.set_group(id, &compaction)?;
/// tenant.set_shares(50)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Group(Arc<Lease>);

/// Keeps a group's number from being given to another.
struct Lease {
    groups: Arc<Groups>,
    identity: Identity,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.identity.number != GroupNumber::DEFAULT {
            self.groups.remove(self.identity.number);
        }
    }
}

impl Group {
    pub(crate) fn create(groups: &Arc<Groups>, options: GroupOptions) -> Result<Self, Error> {
        let identity = groups.create(options.name, options.shares, options.background)?;
        Ok(Self::leasing(groups, identity))
    }

    pub(crate) fn default_of(groups: &Arc<Groups>) -> Self {
        Self::leasing(groups, Identity::of_default())
    }

    fn leasing(groups: &Arc<Groups>, identity: Identity) -> Self {
        let groups = Arc::clone(groups);
        Self(Arc::new(Lease { groups, identity }))
    }

    pub(crate) fn number_in(&self, groups: &Arc<Groups>) -> Result<GroupNumber, Error> {
        let is_ours = Arc::ptr_eq(&self.0.groups, groups);
        (is_ours.then_some(self.0.identity.number)).ok_or(Error::ForeignGroup)
    }

    pub(crate) fn shared_name(&self) -> Option<Arc<str>> {
        self.0.identity.name.clone()
    }

    /// The name that it was made with.
    pub fn name(&self) -> Option<&str> {
        self.0.identity.name.as_deref()
    }

    /// Its present shares.
    pub fn shares(&self) -> u32 {
        self.0.groups.shares(self.0.identity.number)
    }

    /// Changes its shares, from any thread or run.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidShares`] unless they are from 1 to 10,000.
    pub fn set_shares(&self, shares: u32) -> Result<(), Error> {
        self.0.groups.set_shares(self.0.identity.number, shares)
    }

    /// The time spent in its runs, on all workers. It is elapsed time, so a run that blocks counts
    /// in full. A run counts shortly after it has ended.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.0.groups.usage(&self.0.identity).time)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("name", &self.name())
            .field("shares", &self.shares())
            .field("background", &self.0.identity.number.is_background())
            .finish()
    }
}
