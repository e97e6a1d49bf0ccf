//! The Kafka sink, against librdkafka's mock cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey::Produce;
use rdkafka::types::RDKafkaRespErr as Code;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};
use turnwheel::changefeed::{
    Change, Encoder, Envelope, KafkaSink, KafkaSinkBuilder, Options, Sink, open_sink,
};
use turnwheel::kv::Timestamp;

use crate::log::{Log, saved_frontier};
use crate::world::{Feed, World, resolving};

pub const PARTITIONS: i32 = 3;
pub const WATCHDOG: Duration = Duration::from_secs(120);

pub type Cluster = MockCluster<'static, DefaultProducerContext>;
/// A partition's keys and values. Null stands for none.
pub type Partition = Vec<(Value, Value)>;

pub fn cluster(topics: &[&str]) -> Cluster {
    let cluster = MockCluster::new(1).unwrap();
    for topic in topics {
        cluster.create_topic(topic, PARTITIONS, 1).unwrap();
    }
    cluster
}

/// All that a topic holds.
pub fn read(brokers: &str, topic: &str) -> Vec<Partition> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("group.id", "test");
    config
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10");
    let consumer: BaseConsumer = config.create().unwrap();
    let (mut assigned, mut missing) = (TopicPartitionList::new(), 0);
    for partition in 0..PARTITIONS {
        missing += consumer
            .fetch_watermarks(topic, partition, WATCHDOG)
            .unwrap()
            .1;
        assigned
            .add_partition_offset(topic, partition, Offset::Offset(0))
            .unwrap();
    }
    consumer.assign(&assigned).unwrap();
    let mut partitions = vec![Vec::new(); PARTITIONS as usize];
    for _ in 0..missing {
        let message = consumer.poll(WATCHDOG).unwrap().unwrap();
        let parse =
            |it: Option<&[u8]>| it.map_or(Value::Null, |it| serde_json::from_slice(it).unwrap());
        partitions[message.partition() as usize]
            .push((parse(message.key()), parse(message.payload())));
    }
    partitions
}

/// Checks the order of rows with `updated`, and returns each key's versions and how often they came.
pub fn versions(partitions: &[Partition]) -> (BTreeMap<i64, Vec<Timestamp>>, usize) {
    let time = |text: &Value| text.as_str().unwrap().parse::<Timestamp>().unwrap();
    let (mut all, mut deliveries) = (BTreeMap::new(), 0);
    for partition in partitions {
        let (mut own, mut resolved) = (BTreeMap::<i64, Vec<Timestamp>>::new(), Timestamp::ZERO);
        for (key, value) in partition {
            let Some(key) = key[0].as_i64() else {
                assert!(time(&value["resolved"]) >= resolved);
                resolved = time(&value["resolved"]);
                continue;
            };
            let (seen, at) = (own.entry(key).or_default(), time(&value["updated"]));
            if !seen.contains(&at) {
                assert!(
                    at > resolved && seen.last() < Some(&at),
                    "{key} at {at} is late"
                );
                seen.push(at);
            }
            deliveries += 1;
        }
        for (key, seen) in own {
            assert!(
                all.insert(key, seen).is_none(),
                "{key} is in two partitions"
            );
        }
    }
    (all, deliveries)
}

fn builder(cluster: &Cluster) -> KafkaSinkBuilder {
    KafkaSink::builder(cluster.bootstrap_servers()).retry_for(WATCHDOG)
}

pub fn feed(world: &World, tables: &[&str], options: Options, sink: impl Sink) -> (Feed, Log) {
    let progress = Log::new();
    let builder = world.builder(tables, options).progress(progress.clone());
    (Feed::new(builder.build(sink).unwrap()), progress)
}

#[test]
fn a_key_keeps_its_partition_and_every_partition_is_resolved() {
    let cluster = cluster(&["foo", "no_u0020_rows"]);
    let brokers = cluster.bootstrap_servers();
    let mut world = World::new(&["foo", "no rows"]);
    let sink = open_sink(&format!("kafka://{brokers}")).unwrap();
    let (mut feed, _) = feed(&world, &["foo", "no rows"], resolving().updated(true), sink);
    let writes = [(); 3].map(|()| world.fill("foo", 30));
    let closed = world.catch_up(&mut feed);

    let [foo, idle] = ["foo", "no_u0020_rows"].map(|topic| read(&brokers, topic));
    assert_eq!(
        versions(&foo),
        ((0..30).map(|a| (a, writes.to_vec())).collect(), 90)
    );
    assert!(
        foo.iter().all(|partition| partition.len() > 10),
        "the rows are not spread"
    );
    let last = (Value::Null, json!({"resolved": closed.to_string()}));
    assert!(
        foo.iter()
            .chain(&idle)
            .all(|partition| partition.last() == Some(&last))
    );
}

#[test]
fn a_debezium_delete_is_followed_by_a_tombstone() {
    let cluster = cluster(&["foo"]);
    let mut world = World::new(&["foo"]);
    let options = Options::new().envelope(Envelope::Debezium);
    let (mut feed, _) = feed(
        &world,
        &["foo"],
        options,
        builder(&cluster).build().unwrap(),
    );
    world.put("foo", 1);
    world.tables.delete("foo", [1.into()]).unwrap();
    world.catch_up(&mut feed);
    let messages = read(&cluster.bootstrap_servers(), "foo").concat();
    assert!(messages.iter().all(|(key, _)| *key == json!({"a": 1})));
    assert!(
        messages
            .iter()
            .map(|it| it.1["op"].as_str())
            .eq([Some("c"), Some("d"), None])
    );
    assert_eq!(messages[2].1, Value::Null);
}

#[test]
fn retries_neither_lose_nor_repeat_nor_reorder() {
    let cluster = cluster(&["foo"]);
    let faults = [
        Code::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        Code::RD_KAFKA_RESP_ERR_NO_ERROR,
        Code::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        Code::RD_KAFKA_RESP_ERR_NO_ERROR,
        Code::RD_KAFKA_RESP_ERR__TRANSPORT,
    ];
    cluster.request_errors(Produce, &faults);
    let mut world = World::new(&["foo"]);
    let sink = builder(&cluster)
        .property("batch.num.messages", "40")
        .build()
        .unwrap();
    let (mut feed, _) = feed(&world, &["foo"], Options::new().updated(true), sink);
    let writes = [(); 20].map(|()| world.fill("foo", 20));
    world.catch_up(&mut feed);
    let found = versions(&read(&cluster.bootstrap_servers(), "foo"));
    assert_eq!(
        found,
        ((0..20).map(|a| (a, writes.to_vec())).collect(), 400)
    );
}

#[test]
fn an_outage_fills_the_buffer_and_holds_the_feed_until_it_is_over() {
    let cluster = cluster(&["foo"]);
    cluster.broker_down(1).unwrap();
    let mut world = World::new(&["foo"]);
    let sink = builder(&cluster).property("queue.buffering.max.kbytes", "8");
    let (mut feed, progress) = feed(&world, &["foo"], Options::new(), sink.build().unwrap());
    let (written, monitor) = (world.fill("foo", 2000), feed.inner.monitor());
    let running = thread::spawn(move || world.catch_up(&mut feed));
    let began = Instant::now();
    while monitor.metrics().sink_retries == 0
        || monitor.metrics().sink_time < Duration::from_millis(300)
    {
        assert!(began.elapsed() < WATCHDOG);
        thread::sleep(Duration::from_millis(10));
    }
    assert!(monitor.metrics().rows < 1000, "the buffer has no limit");
    assert!(saved_frontier(progress.state().progress.as_ref().unwrap()) < written);
    cluster.broker_up(1).unwrap();
    running.join().unwrap();
    let rows = read(&cluster.bootstrap_servers(), "foo").concat();
    let keys: BTreeSet<i64> = rows.iter().map(|it| it.0[0].as_i64().unwrap()).collect();
    assert!(rows.len() == 2000 && keys.into_iter().eq(0..2000));
}

#[test]
fn a_refusal_or_a_long_outage_ends_the_feed_behind_its_row() {
    type Fault = fn(&Cluster, KafkaSinkBuilder) -> KafkaSinkBuilder;
    let named = r#"the row with key [7] of topic "foo""#;
    let cases: [(Fault, &str); 3] = [
        (|_, sink| sink.property("message.max.bytes", "1000"), named),
        (
            |cluster, sink| {
                cluster.request_errors(Produce, &[Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
                sink
            },
            named,
        ),
        (
            |cluster, sink| {
                cluster.broker_down(1).unwrap();
                sink.retry_for(Duration::from_millis(200))
            },
            "gave up on Kafka at 127.0.0.1",
        ),
    ];
    for (fault, expected) in cases {
        let (cluster, mut world) = (cluster(&["foo"]), World::new(&["foo"]));
        world.add_filled("foo", "b");
        let sink = fault(&cluster, builder(&cluster)).build().unwrap();
        let (mut feed, progress) = feed(&world, &["foo"], Options::new(), sink);
        let row = [("a", 7.into()), ("b", "x".repeat(2000).into())];
        let written = world.tables.put("foo", row).unwrap();
        let error = world.finish(&mut feed).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(saved_frontier(progress.state().progress.as_ref().unwrap()) < written);
    }
}

#[test]
fn the_queue_behind_a_refused_row_is_not_sent() {
    let (cluster, world) = (cluster(&["foo"]), World::new(&["foo"]));
    cluster.request_errors(Produce, &[Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    let options = Options::new().updated(true);
    let writes = [(); 20].map(|()| world.put("foo", 7));
    let sink = builder(&cluster).property("batch.num.messages", "1");
    // This sink outlives its failure, so it has time to send whatever it is going to.
    let mut refused = sink.build().unwrap();
    let (version, key) = (world.tables.version("foo", writes[0]).unwrap(), [7.into()]);
    let mut encoder = Encoder::new(&options).unwrap();
    let sent = writes.iter().try_for_each(|&at| {
        let change = Change::new(&version, &key, at).unwrap();
        refused.emit_row(encoder.encode_row(change).unwrap())
    });
    let error = sent.and_then(|()| refused.flush()).unwrap_err().to_string();
    assert!(
        error.contains("key [7]") && error.contains("too large"),
        "{error}"
    );
    thread::sleep(Duration::from_secs(1));

    // One request may be ready to go. Kafka refuses it by its sequence number; the mock does not.
    let delivered = read(&cluster.bootstrap_servers(), "foo").concat();
    assert!(delivered.len() <= 1, "{delivered:?}");
}

#[test]
fn bad_settings_are_refused_and_no_password_shows() {
    let cluster = cluster(&[]);
    let url =
        |user: &str, rest: &str| format!("kafka://{user}{}{rest}", cluster.bootstrap_servers());
    for (url, expected) in [
        ("kafka://".into(), "HOST:PORT"),
        ("kafka://me:s3cret".into(), "HOST:PORT"),
        (url("", "/topic"), "no path"),
        (
            url("", "?sasl_password=s3cret"),
            "one user and one password",
        ),
        (
            url("", "?sasl_user=me&sasl_password=a&s3cret"),
            "parameter 3 is none of",
        ),
        (url("me:s3cret@", "?sasl_mechanism=GSSAPI"), "PLAIN, SCRAM"),
        (
            url("me:s3cret@", "?tls_enabled=maybe"),
            "tls_enabled is invalid",
        ),
        (
            url("me:s3cret@", "?max_message_bytes=1"),
            "message.max.bytes",
        ),
        (url("me:s3cret%00@", ""), "nul"),
    ] {
        let error = open_sink(&url).err().unwrap();
        assert!(
            error
                .to_string()
                .to_lowercase()
                .contains(&expected.to_lowercase()),
            "{url}: {error}"
        );
        assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
    }
    let builder = KafkaSinkBuilder::from_url(&url("me:s3cret@", "")).unwrap();
    assert!(!format!("{builder:?} {:?}", builder.clone().build()).contains("s3cret"));
    for (name, expected) in [
        ("request.required.acks", "acks=all"),
        ("topic.message.timeout.ms", "message.timeout.ms=0"),
    ] {
        let refusal = builder.clone().property(name, "1").build().unwrap_err();
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
}
