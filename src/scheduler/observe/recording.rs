//! A recording of runs in Chrome's trace format.

use std::fmt::{self, Display, Write as _};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::tap::{Names, Sink, Tapping};
use crate::scheduler::clock::Nanos;
use crate::scheduler::{Error, Handle, ProcessorId};

const SMALLEST_LIMIT: usize = 1024;
/// Every later event starts with a comma.
const HEAD: &str = r#"{"displayTimeUnit":"ns","traceEvents":[
{"ph":"M","pid":1,"name":"process_name","args":{"name":"turnwheel"}}"#;
const TAIL: &str = "\n]}\n";

/// Runs that are being recorded. See [`Handle::record`]. Dropping it discards them.
#[must_use = "dropping it ends the recording"]
pub struct Recording {
    tapping: Tapping,
    room: Arc<Room>,
}

impl Recording {
    pub(crate) fn start(handle: &Handle, max_bytes: usize) -> Result<Self, Error> {
        let room = max_bytes.max(SMALLEST_LIMIT) - HEAD.len() - TAIL.len();
        let room = Arc::new(Room(AtomicUsize::new(room)));
        let origin = handle.shared().stopwatch.now();
        let tapping = Tapping::start(handle, |worker| Track {
            worker,
            origin,
            events: String::new(),
            room: Arc::clone(&room),
        })?;
        Ok(Self { tapping, room })
    }

    /// Whether it has reached its limit. Later runs are left out, and no longer pay for it.
    pub fn is_full(&self) -> bool {
        self.room.is_used_up()
    }

    /// Ends the recording and writes it as JSON, also after a shutdown. It needs no buffer.
    ///
    /// # Errors
    ///
    /// Those of `out`.
    pub fn finish(self, mut out: impl io::Write) -> io::Result<()> {
        let tracks: Vec<Track> = self.tapping.finish();
        let events = tracks.iter().map(|track| track.events.as_str());
        for text in [HEAD].into_iter().chain(events).chain([TAIL]) {
            out.write_all(text.as_bytes())?;
        }
        out.flush()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("is_full", &self.is_full())
            .finish_non_exhaustive()
    }
}

/// The bytes left for all workers.
struct Room(AtomicUsize);

impl Room {
    /// The first refusal uses up the rest, so that a recording has no gaps.
    fn take(&self, bytes: usize) -> bool {
        let take = |left: usize| Some(left.saturating_sub(bytes));
        let left = (self.0).fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
        left.is_ok_and(|left| left >= bytes)
    }

    fn is_used_up(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0
    }
}

/// One worker's events, as they will be written.
struct Track {
    worker: usize,
    origin: Nanos,
    events: String,
    room: Arc<Room>,
}

impl Track {
    fn write(&mut self, id: ProcessorId, names: &Names, start: Nanos, end: Nanos) -> fmt::Result {
        // Viewers take thread 0 for the kernel's idle task.
        let (out, worker, tid) = (&mut self.events, self.worker, self.worker + 1);
        if out.is_empty() {
            write!(out, ",\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{tid},")?;
            write!(
                out,
                r#""name":"thread_name","args":{{"name":"worker {worker}"}}}}"#
            )?;
        }
        let (ts, dur) = (start.saturating_sub(self.origin), end - start);
        write!(out, ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{tid},")?;
        write!(out, r#""ts":{},"dur":{},"#, Micros(ts), Micros(dur))?;
        match &names.processor {
            Some(name) => write!(out, r#""name":"{}","#, Escaped(name))?,
            None => write!(out, r#""name":"processor {id}","#)?,
        }
        if let Some(group) = &names.group {
            write!(out, r#""cat":"{}","#, Escaped(group))?;
        }
        write!(out, r#""args":{{"id":"{id}"}}}}"#)
    }
}

impl Sink for Track {
    fn add(&mut self, id: ProcessorId, names: &Names, start: Nanos, end: Nanos) {
        let before = self.events.len();
        let is_kept = !self.is_full()
            && self.write(id, names, start, end).is_ok()
            && self.room.take(self.events.len() - before);
        if !is_kept {
            self.events.truncate(before);
        }
    }

    fn wants_names(&self) -> bool {
        true
    }

    fn is_full(&self) -> bool {
        self.room.is_used_up()
    }
}

struct Micros(Nanos);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// The inside of a JSON string. A JSON crate would take the scheduler past its 15.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' | ..' ' => write!(f, "\\u{:04x}", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}
