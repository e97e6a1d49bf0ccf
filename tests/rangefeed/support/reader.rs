use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::memstore::decode_sst;
use turnwheel::rangefeed::{Error, Event, Subscription};

use super::Pool;
use crate::oracle::Oracle;

/// A subscriber that shows all that it reads to an oracle.
pub struct Reader {
    pub subscription: Subscription,
    pub oracle: Oracle,
    pub events: Vec<Event>,
    pub status: Option<Error>,
    taken: usize,
}

impl Reader {
    pub fn new(subscription: Subscription, start: Timestamp, diff: bool) -> Self {
        Self {
            oracle: Oracle::new(subscription.span().clone(), start).diff(diff),
            subscription,
            events: Vec::new(),
            status: None,
            taken: 0,
        }
    }

    /// Reads one event if there is one. It goes on asking after the end, to check rule (f).
    pub fn read_one(&mut self) -> bool {
        match self.subscription.try_recv() {
            Ok(Some(event)) => {
                Self::show(&mut self.oracle, self.subscription.span(), &event);
                self.events.push(event);
                return true;
            }
            Ok(None) => assert_eq!(self.status, None, "(f) the stream came back to life"),
            Err(status) if self.status.as_ref() == Some(&status) => {}
            Err(status) => {
                self.oracle.end();
                self.status = Some(status);
            }
        }
        false
    }

    /// An SST may reach into the span of another stream, so only its part in `stream` counts.
    pub fn show(oracle: &mut Oracle, stream: &Span, event: &Event) {
        oracle.observe(event);
        if let Event::Sst(sst) = event {
            for (key, value) in decode_sst(sst).unwrap_or_default() {
                if stream.contains_key(&key) {
                    oracle.ingested(key, sst.timestamp, value);
                }
            }
        }
    }

    pub fn read_all(&mut self) {
        while self.read_one() {}
    }

    /// Reads what is ready, and describes the events since the last call.
    pub fn take(&mut self) -> Vec<String> {
        self.read_all();
        let taken = std::mem::replace(&mut self.taken, self.events.len());
        self.events[taken..].iter().map(describe).collect()
    }

    /// Describes the values, range deletions and SSTs read so far.
    pub fn changes(&self) -> Vec<String> {
        let changes = self.events.iter().filter(|event| !is_checkpoint(event));
        changes.map(describe).collect()
    }

    /// Reads up to the checkpoint that ends the catch-up.
    #[track_caller]
    pub fn catch_up(&mut self, pool: &Pool) -> Vec<String> {
        self.read_until(pool, |reader| reader.events.iter().any(is_checkpoint));
        self.take()
    }

    #[track_caller]
    pub fn read_to(&mut self, pool: &Pool, checkpoint: Timestamp) {
        self.read_until(pool, |reader| reader.oracle.resolved() >= checkpoint);
    }

    #[track_caller]
    fn read_until(&mut self, pool: &Pool, done: impl Fn(&Self) -> bool) {
        pool.until(|| {
            self.read_all();
            done(self) || self.status.is_some()
        });
        assert!(done(self), "the stream ended with {:?}", self.status);
    }

    /// Reads to the end, and returns the terminal status.
    #[track_caller]
    pub fn finish(&mut self, pool: &Pool) -> Error {
        pool.until(|| {
            self.read_all();
            self.status.is_some()
        });
        assert!(!self.read_one(), "(f) an event follows the terminal status");
        self.status.clone().unwrap()
    }
}

fn is_checkpoint(event: &Event) -> bool {
    matches!(event, Event::Checkpoint { .. })
}

/// `a@5=new`, `a@5=new was old`, `a@5 deleted`, `[a,f)@5`, `sst [a,f)@5` or `checkpoint 5`.
fn describe(event: &Event) -> String {
    let text = |bytes: &Bytes| bytes.escape_ascii().to_string();
    let bounds = |span: &Span| format!("[{},{})", text(span.start()), text(span.end()));
    let at = match event.timestamp() {
        Timestamp { wall, logical: 0 } => wall.to_string(),
        Timestamp { wall, logical } => format!("{wall},{logical}"),
    };
    match event {
        Event::Value {
            key,
            value,
            previous,
            ..
        } => {
            let value = value
                .as_ref()
                .map_or(" deleted".into(), |value| format!("={}", text(value)));
            let previous = previous
                .as_ref()
                .map(|previous| format!(" was {}", text(previous)));
            format!("{}@{at}{value}{}", text(key), previous.unwrap_or_default())
        }
        Event::DeleteRange { span, .. } => format!("{}@{at}", bounds(span)),
        Event::Sst(sst) => format!("sst {}@{at}", bounds(&sst.span)),
        Event::Checkpoint { .. } => format!("checkpoint {at}"),
    }
}
