//! What a node is made of, and how its ranges are started.

use anyhow::{Context, Result};
use turnwheel::mailbox::{self, Sender};
use turnwheel::{Events, Group, GroupOptions, Handle, Pinning, ProcessorOptions};

use super::cost::Cost;
use super::hog::Hogs;
use super::ledger::TenantTotals;
use super::range::{Board, Message, Range};
use super::tenants::Tenants;

/// What holds the generator up.
#[derive(Clone, Copy)]
pub struct Limits {
    pub mailbox: usize,
    /// Requests that wait, in all mailboxes together.
    pub backlog: Option<u64>,
}

impl Limits {
    pub const PLAIN: Self = Self {
        mailbox: 1024,
        backlog: None,
    };
    /// Tenants share the generator, so one's full mailbox would pass for the others' wait.
    const FOR_TENANTS: Self = Self {
        mailbox: usize::MAX,
        backlog: Some(1_000_000),
    };
}

#[derive(Clone)]
pub struct Setup {
    pub workers: usize,
    pub pinning: Pinning,
    pub ranges: u32,
    pub cost: Cost,
    pub tenants: Tenants,
    /// Whether each tenant, the flood and the background get a group of their own.
    pub use_groups: bool,
    pub hogs: Hogs,
    /// The limit of a recording of runs, if one is made.
    pub recording_bytes: Option<usize>,
}

impl Setup {
    /// One worker, with groups and nothing else.
    pub fn basic(ranges: u32, tenants: u32) -> Self {
        Self {
            workers: 1,
            pinning: Pinning::Auto,
            ranges,
            cost: Cost::default(),
            tenants: Tenants::evenly(tenants, ranges),
            use_groups: true,
            hogs: Hogs::default(),
            recording_bytes: None,
        }
    }

    pub fn limits(&self) -> Limits {
        if self.tenants.0.is_empty() {
            Limits::PLAIN
        } else {
            Limits::FOR_TENANTS
        }
    }

    /// The index of a range's group, which is its tenant's.
    pub fn group_of(&self, range: u32) -> Option<usize> {
        (self.tenants.of(range).filter(|_| self.use_groups)).map(usize::from)
    }
}

/// Starts ranges, each in its tenant's group.
pub struct Starter {
    handle: Handle,
    setup: Setup,
    /// One for each tenant, or none.
    groups: Vec<Group>,
}

impl Starter {
    pub fn new(handle: &Handle, setup: &Setup) -> Result<Self> {
        let groups = (setup.tenants.0.iter().filter(|_| setup.use_groups))
            .map(|tenant| {
                handle.create_group(GroupOptions::new().name(format!("tenant {}", tenant.name)))
            })
            .collect::<Result<_, _>>()
            .context("cannot create a tenant's group")?;
        Ok(Self {
            handle: handle.clone(),
            setup: setup.clone(),
            groups,
        })
    }

    /// `broadcasts` is how many have been sent so far.
    pub fn start(&self, range: u32, broadcasts: u64) -> Result<Sender<Message>> {
        const REFUSED: &str = "cannot start a processor";
        let tenant = self.setup.tenants.of(range);
        let mut options = ProcessorOptions::new().ticks(true);
        if let Some(group) = self.setup.group_of(range) {
            options = options.group(&self.groups[group]);
        }
        // A name takes memory, which would otherwise be reported as the pool's.
        if self.setup.recording_bytes.is_some() {
            options = options.name(format!("range {range}"));
        }
        let reservation = self.handle.reserve(options).context(REFUSED)?;
        let (sender, inbox) = mailbox::Builder::new(self.setup.limits().mailbox).build(
            &self.handle,
            reservation.id(),
            Events::QUEUED_DATA,
        );
        (reservation.start(Range::new(inbox, tenant, broadcasts))).context(REFUSED)?;
        Ok(sender)
    }

    pub fn totals(&self, board: &Board) -> Vec<TenantTotals> {
        (self
            .setup
            .tenants
            .0
            .iter()
            .zip(&board.tenant_waits)
            .enumerate())
        .map(|(index, (tenant, waits))| TenantTotals {
            name: tenant.name.clone(),
            waits: waits.snapshot(),
            cpu: self.groups.get(index).map(Group::cpu_time),
        })
        .collect()
    }
}
