//! A backfill's memory does not grow with its table.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use turnwheel::changefeed::{InitialScan, WriterSink};

use crate::allocator::peak_growth;
use crate::world::{Feed, World, diff};

struct Lines(Arc<AtomicUsize>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines = bytes.iter().filter(|byte| **byte == b'\n').count();
        self.0.fetch_add(lines, Ordering::SeqCst);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn peak_of_backfill(rows: usize) -> isize {
    let mut world = World::new(&["foo"]);
    world.fill("foo", rows as i64);
    let lines = Arc::new(AtomicUsize::new(0));
    let options = diff()
        .initial_scan(InitialScan::No)
        .scan_page_bytes(16 << 10);
    let sink = WriterSink::new(Lines(Arc::clone(&lines)));
    let mut feed = Feed::new(world.builder(&["foo"], options).build(sink).unwrap());
    world.catch_up(&mut feed);

    let peak = peak_growth(|| {
        world.add_filled("foo", "b");
        world.catch_up(&mut feed);
    });
    assert_eq!(lines.load(Ordering::SeqCst), rows);
    peak
}

#[test]
fn a_backfill_of_ten_times_the_rows_takes_no_more_memory() {
    let (small, large) = (peak_of_backfill(3_000), peak_of_backfill(30_000));
    println!("peak bytes: {small} and {large}");
    assert!(small > 16 << 10, "the page itself was not counted");
    assert!(large <= small + small / 10);
}
