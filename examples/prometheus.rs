//! Puts a little load on a scheduler, then prints every metric in the Prometheus text format.
//!
//! ```text
//! cargo run --example prometheus
//! ```
//!
//! In a server, answer `GET /metrics` with `handle.metrics().to_prometheus()` and the content
//! type `text/plain; version=0.0.4`. Reading the metrics never blocks a worker.

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use turnwheel::{
    Context, Events, GroupOptions, Handle, Processor, ProcessorOptions, Scheduler, WorkerState,
    mailbox,
};

struct Range {
    writes: mailbox::Receiver<u64>,
    bytes: u64,
}

impl Processor for Range {
    fn run(&mut self, _: Events, cx: &mut Context<'_>) -> Events {
        self.writes.drain(cx, |bytes, _| self.bytes += bytes)
    }
}

struct Batch;

impl WorkerState for Batch {}

/// Uses each service, so that there is something to count.
fn load(handle: &Handle) -> Result<(), Box<dyn Error>> {
    let tenant = handle.create_group(GroupOptions::new().name("tenant 7").shares(300))?;
    let mut ranges = Vec::new();
    for number in 0..1000 {
        let reservation =
            handle.reserve(ProcessorOptions::new().ticks(true).priority(number < 10))?;
        let (sender, writes) =
            mailbox::Builder::new(8).build(handle, reservation.id(), Events::QUEUED_DATA);
        let id = reservation.start(Range { writes, bytes: 0 })?;
        if number % 2 == 1 {
            handle.set_group(id, &tenant)?;
        }
        handle.schedule_after(id, Events::PUSH_TXN, Duration::from_millis(number))?;
        ranges.push(sender);
    }
    for range in ranges.iter().cycle().take(100_000) {
        if let Err(refused) = range.try_send(512) {
            range.send(refused.into_message())?;
        }
    }
    for range in &ranges[..10] {
        handle
            .request(range.id(), |range: &mut Range, _| range.bytes)?
            .wait()?;
        let flush = |_: &_| std::thread::sleep(Duration::from_millis(5));
        handle
            .spawn_blocking(range.id(), Events::USER_0, flush)?
            .wait()?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let scheduler = Scheduler::builder()
        .workers(2)
        .worker_state(|_| Batch)
        .stall_threshold(Duration::from_secs(1))
        .on_report(|report| eprintln!("{report}"))
        .build()?;
    let handle = scheduler.handle();
    load(&handle)?;
    match io::stdout().write_all(handle.metrics().to_prometheus().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
