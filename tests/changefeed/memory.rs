//! A backfill's memory does not grow with its table.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use turnwheel::changefeed::{InitialScan, WriterSink};

use crate::world::{Feed, World, diff};

thread_local! {
    /// This thread's live bytes and their peak. A stepped store runs on the test's own thread.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (live, peak) = BYTES.get();
    BYTES.set((live + change, peak.max(live + change)));
}

// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: the caller's duties are the same as `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: `pointer` came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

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

    BYTES.set((0, 0));
    world.add_filled("foo", "b");
    world.catch_up(&mut feed);
    assert_eq!(lines.load(Ordering::SeqCst), rows);
    BYTES.get().1
}

#[test]
fn a_backfill_of_ten_times_the_rows_takes_no_more_memory() {
    let (small, large) = (peak_of_backfill(3_000), peak_of_backfill(30_000));
    println!("peak bytes: {small} and {large}");
    assert!(small > 16 << 10, "the page itself was not counted");
    assert!(large <= small + small / 10);
}
