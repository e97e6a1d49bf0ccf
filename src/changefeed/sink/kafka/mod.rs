//! A Kafka topic for each table.

mod builder;
mod reports;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

pub use builder::{KafkaSinkBuilder, SaslMechanism};

use self::reports::{Reports, refusal};
use super::{ResolvedMessage, RowMessage, Sink, SinkContext};
use crate::changefeed::Envelope;
use crate::changefeed::encode::escape;
use crate::changefeed::retry::{Patience, gave_up};

/// Reports are taken in after this many messages, if no wait has done so.
const SENDS_PER_POLL: u64 = 256;
/// librdkafka has no waker, so a wait looks again after a tenth of its length, within these limits.
const PAUSES: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(50));
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic may stay unknown, as a new one does for a moment. librdkafka allows rows as much.
const TOPIC_PATIENCE: Duration = Duration::from_secs(30);

/// Sends each table's rows to the topic of its name, with `acks=all` and in order for each key.
///
/// A key goes to the partition that Java's clients would choose, and a resolved message to every
/// partition of every topic. With the Debezium envelope a delete is followed by a message with no
/// value. A character that Kafka forbids in a topic's name becomes `_uXXXX_`.
///
/// While the brokers are down the sink fills its buffer, and then the feed waits. A message that
/// they refuse for good ends the feed, with an error that names the row.
///
/// ```no_run
/// use turnwheel::changefeed::{KafkaSink, SaslMechanism};
///
/// let sink = KafkaSink::builder("one.example.com:9093,two.example.com:9093")
///     .tls(true)
///     .sasl(SaslMechanism::ScramSha512, "feed", "password")
///     .build()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct KafkaSink {
    producer: BaseProducer<Reports>,
    service: String,
    patience: Patience,
    /// The name in Kafka of each topic that has had a row.
    topics: BTreeMap<String, String>,
    sent: u64,
}

impl KafkaSink {
    /// Starts building a sink for the brokers `HOST:PORT[,HOST:PORT...]`.
    pub fn builder(brokers: impl Into<String>) -> KafkaSinkBuilder {
        KafkaSinkBuilder::new(brokers.into())
    }

    fn new(producer: BaseProducer<Reports>, service: String, patience: Patience) -> Self {
        Self {
            producer,
            service,
            patience,
            topics: BTreeMap::new(),
            sent: 0,
        }
    }

    /// Takes in the reports, and returns how many messages have been acknowledged in all.
    fn poll(&self) -> io::Result<u64> {
        let reports = &self.producer.context().0;
        loop {
            let events = reports.lock().events;
            // With a timeout, it would spin out the last millisecond.
            self.producer.poll(Duration::ZERO);
            let mut tally = reports.lock();
            if let Some(refusal) = &tally.refusal {
                return Err(self.failure(&refusal.text));
            } else if tally.events == events {
                let retries = std::mem::take(&mut tally.retries);
                let cause = tally.trouble.as_deref().unwrap_or_default();
                (0..retries).for_each(|_| self.patience.note_retry(cause));
                return Ok(tally.acknowledged);
            }
        }
    }

    fn failure(&self, why: &str) -> io::Error {
        io::Error::other(format!("{}: {why}", self.service))
    }

    fn gave_up(&self, since: Instant, otherwise: &str) -> io::Error {
        let trouble = self.producer.context().0.lock().trouble.take();
        gave_up(
            &self.service,
            since,
            trouble.as_deref().unwrap_or(otherwise),
        )
    }

    /// Waits until this many messages have been acknowledged in all.
    fn wait_for(&self, wanted: u64) -> io::Result<()> {
        let (mut since, mut seen) = (Instant::now(), self.poll()?);
        while seen < wanted {
            if self.patience.left(since).is_zero() {
                return Err(self.gave_up(since, "the brokers acknowledge nothing"));
            }
            (self.patience).pause((since.elapsed() / 10).clamp(PAUSES.0, PAUSES.1));
            let acknowledged = self.poll()?;
            if acknowledged > seen {
                (since, seen) = (Instant::now(), acknowledged);
            }
        }
        Ok(())
    }

    /// Queues a message, once there is room. The caller counts it.
    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> io::Result<()> {
        const FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
        if self.sent.is_multiple_of(SENDS_PER_POLL) {
            self.poll()?;
        }
        while let Err((error, refused)) = self.producer.send(record) {
            record = refused;
            let acknowledged = self.producer.context().0.lock().acknowledged;
            if error != FULL || acknowledged == self.sent {
                // An earlier refusal may be the cause of this one.
                self.poll()?;
                self.wait_for(self.sent)?;
                let size = [record.key, record.payload].map(|it| it.map_or(0, <[u8]>::len));
                let why = refusal(record.topic, record.key, size[0] + size[1], &error);
                return Err(self.failure(&why));
            }
            self.wait_for(acknowledged + 1)?;
        }
        Ok(())
    }

    /// Asked each time, so that a partition that has been added gets its resolved messages.
    fn partitions(&self, topic: &str) -> io::Result<Vec<i32>> {
        use RDKafkaErrorCode::{InvalidTopic, TopicAuthorizationFailed, UnknownTopicOrPartition};
        let (since, mut failures) = (Instant::now(), 0u32);
        loop {
            let metadata = (self.producer.client()).fetch_metadata(Some(topic), METADATA_TIMEOUT);
            let found = metadata.as_ref().map(|it| it.topics().first());
            let code = match found {
                Ok(Some(it)) if it.error().is_none() && !it.partitions().is_empty() => {
                    return Ok(it.partitions().iter().map(|it| it.id()).collect());
                }
                Ok(topic) => topic.and_then(|it| it.error()).map(RDKafkaErrorCode::from),
                Err(error) => error.rdkafka_error_code(),
            };
            let code = code.unwrap_or(UnknownTopicOrPartition);
            let why = format!("can't list the partitions of topic {topic:?}: {code}");
            self.poll()?;
            failures = failures.saturating_add(1);
            if matches!(code, InvalidTopic | TopicAuthorizationFailed)
                || (code == UnknownTopicOrPartition && since.elapsed() > TOPIC_PATIENCE)
            {
                return Err(self.failure(&why));
            } else if !self
                .patience
                .back_off(since, failures, Duration::ZERO, &why)
            {
                return Err(self.gave_up(since, &why));
            }
        }
    }
}

fn kafka_name(topic: &str) -> String {
    let dots = matches!(topic, "." | "..");
    escape(topic, |_, it| {
        it.is_ascii_alphanumeric() || ("._-".contains(it) && !dots)
    })
}

impl Sink for KafkaSink {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        if !self.topics.contains_key(message.topic) {
            (self.topics).insert(message.topic.to_owned(), kafka_name(message.topic));
        }
        let topic = &self.topics[message.topic];
        // Compaction removes a key only for a message with no value.
        let tombstone = message.deleted && message.fields.envelope == Envelope::Debezium;
        for payload in [message.value].into_iter().chain(tombstone.then_some(None)) {
            let mut record = BaseRecord::to(topic).key(message.key);
            record.payload = payload;
            self.send(record)?;
            self.sent += 1;
        }
        Ok(())
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        let topics: Vec<String> = match message.topics {
            [] => self.topics.values().cloned().collect(),
            topics => topics.iter().map(|it| kafka_name(it)).collect(),
        };
        for topic in &topics {
            for partition in self.partitions(topic)? {
                let record = BaseRecord::to(topic).partition(partition);
                self.send(record.payload(message.value))?;
                self.sent += 1;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait_for(self.sent)
    }

    fn attach(&mut self, feed: SinkContext) -> io::Result<()> {
        self.patience.feed = Some(feed);
        Ok(())
    }
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSink").field(&self.service).finish()
    }
}
