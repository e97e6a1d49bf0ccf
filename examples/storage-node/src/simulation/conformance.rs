//! turnwheel's suite for hosts, against one node on real threads and the simulated disk.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use turnwheel::conformance::{self, Duty};
use turnwheel::feed::Source;
use turnwheel::kv::{Clock, HostError, Span, SystemClock, Timestamp};
use turnwheel::{Pinning, Scheduler};

use super::disk::Disk;
use crate::config::Identity;
use crate::host::{Host, Queues, Surroundings};
use crate::policy::Policy;
use crate::replica::{Input, Outcome, Write};
use crate::storage::{Store, write_until_closed};

const HOUR_NANOS: u64 = 3600 * 1_000_000_000;

struct Process {
    host: Arc<Host>,
    scheduler: Scheduler,
    disk_thread: JoinHandle<anyhow::Result<()>>,
}

impl Process {
    /// The clock is an hour further back with each incarnation.
    fn start(disk: &Arc<Disk>, incarnation: u64) -> Self {
        let queues = Queues::new(1);
        let builder = queues.scheduler().workers(2).pinning(Pinning::Off);
        let scheduler = builder.build().unwrap();
        let clock = move || Timestamp::from_wall(SystemClock.now().wall - incarnation * HOUR_NANOS);
        let host = Host::start(Surroundings {
            identity: Identity {
                id: 1,
                nodes: 1,
                ranges: 1,
            },
            incarnation,
            scheduler: scheduler.handle(),
            queues,
            store: Store::new(Arc::clone(disk) as _),
            clock: Arc::new(clock),
            policy: Policy::default(),
        });
        let host = host.unwrap();
        Self {
            host: Arc::clone(&host),
            scheduler,
            disk_thread: thread::spawn(move || write_until_closed(&host, None)),
        }
    }

    fn lose_power(self, disk: &Disk) {
        disk.fail_after(Some(0));
        self.scheduler.shutdown();
        self.host.disk.close();
        assert!(self.disk_thread.join().unwrap().is_err());
        disk.lose_power(&mut fastrand::Rng::new());
    }
}

struct Machine {
    disk: Arc<Disk>,
    /// `None` only under the lock.
    process: Mutex<Option<Process>>,
}

impl Machine {
    fn host(&self) -> Arc<Host> {
        Arc::clone(&self.process.lock().as_ref().unwrap().host)
    }

    fn submit(&self, write: Write) -> Result<Timestamp, HostError> {
        let (client, answer) = oneshot::channel();
        let range = self.host().ranges.containing(&write.key);
        // A refusal drops the client, and so shows below.
        let _ = range.mailbox.try_send(Input::Write(write, client));
        match answer.blocking_recv().map_err(HostError::new)? {
            Outcome::Written(timestamp) => Ok(timestamp),
            Outcome::ConditionFailed => panic!("the write had no condition"),
        }
    }
}

impl conformance::Host for Machine {
    fn source(&self) -> Arc<dyn Source> {
        let everything = Span::new("", [0xff].as_slice()).unwrap();
        Arc::new(self.host().feeds.source(&everything, Some(Timestamp::ZERO)))
    }

    fn write(&self, key: Bytes, value: Option<Bytes>) -> Result<Timestamp, HostError> {
        self.submit(Write::new(key, value, None))
    }

    fn split(&self, key: Bytes) -> Option<Result<(), HostError>> {
        Some(self.submit(self.host().split_at(key)).map(drop))
    }

    fn restart(&self) -> Option<Result<(), HostError>> {
        let mut process = self.process.lock();
        let old = process.take().unwrap();
        let incarnation = old.host.incarnation + 1;
        old.lose_power(&self.disk);
        *process = Some(Process::start(&self.disk, incarnation));
        Some(Ok(()))
    }
}

#[test]
fn the_node_keeps_the_duties_of_a_host() {
    let disk = Arc::default();
    let process = Mutex::new(Some(Process::start(&disk, 0)));
    let machine = Machine { disk, process };
    let passed = conformance::check(&machine);
    let process = machine.process.into_inner().unwrap();
    process.lose_power(&machine.disk);
    // The feeds of the users' keys have no initial scan and no tables.
    let lacking = [Duty::ScanAtTimestamp, Duty::CatalogPromise];
    let skipped = passed.unwrap().skipped;
    assert!(skipped.iter().all(|it| lacking.contains(it)), "{skipped:?}");
}
