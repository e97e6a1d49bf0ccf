//! The webhook, against a server on loopback.

use std::time::Duration;

use serde_json::{Value, json};
use turnwheel::changefeed::{
    Endpoint, Envelope, Error, InitialScan, Metrics, Options, Sink, WebhookSink, open_sink,
};

use crate::log::{Log, saved_frontier};
use crate::server::Reply::{HangUp, Silence, With};
use crate::server::{CERTIFICATE, Http, OK};
use crate::world::{Feed, World, resolving};

fn endpoint(server: &Http) -> Endpoint {
    Endpoint::new(&server.url("", "/")).unwrap()
}

/// Sends a table of so many rows.
fn send(rows: i64, options: Options, sink: impl Sink) -> Result<Metrics, Error> {
    let mut world = World::new(&["foo"]);
    world.fill("foo", rows);
    let builder = world.builder(&["foo"], options.initial_scan(InitialScan::Only));
    let mut feed = Feed::new(builder.build(sink)?);
    world.finish(&mut feed)?;
    Ok(feed.inner.monitor().metrics())
}

fn keys(body: &Value) -> Vec<i64> {
    let rows = body["payload"].as_array().unwrap();
    assert_eq!(body["length"], rows.len());
    rows.iter()
        .map(|row| row["key"][0].as_i64().unwrap())
        .collect()
}

#[test]
fn rows_go_in_a_batch_and_a_resolved_message_alone() {
    let server = Http::start("http", &[With("204 No Content", "")]);
    let mut world = World::new(&["foo"]);
    let start = world.fill("foo", 2);
    let sink = open_sink(&server.url("me:p%40ss@", "/in%20box?token=1")).unwrap();
    let feed = world.builder(&["foo"], resolving()).build(sink);
    assert!(world.settle(&mut Feed::new(feed.unwrap())).is_pending());
    let requests = server.take();
    let row = |a| json!({"after": {"a": a}, "key": [a], "topic": "foo"});
    let bodies = [
        json!({"payload": [row(0), row(1)], "length": 2}),
        json!({"resolved": start.to_string()}),
    ];
    assert!(requests.iter().map(|it| &it.body).eq(&bodies));
    for request in requests {
        assert_eq!(request.line, "POST /in%20box?token=1 HTTP/1.1");
        assert_eq!(request.headers["content-type"], "application/json");
        assert_eq!(request.headers["authorization"], "Basic bWU6cEBzcw==");
    }
}

#[test]
fn each_envelope_gets_its_key_and_topic_or_is_refused() {
    let server = Http::start("http", &[OK]);
    let post = |options| send(1, options, WebhookSink::new(endpoint(&server)));
    let wrapped = json!({"after": {"a": 0}, "key": [0], "topic": "foo"});
    for (options, expected) in [
        (
            Options::new().key_in_value(true).topic_in_value(true),
            wrapped.clone(),
        ),
        (Options::new().key_in_value(true), wrapped),
        (
            Options::new().envelope(Envelope::KeyOnly),
            json!({"key": [0], "topic": "foo"}),
        ),
    ] {
        post(options).unwrap();
        let [request] = &server.take()[..] else {
            panic!()
        };
        let body = json!({"payload": [expected], "length": 1});
        assert_eq!(request.body, body);
        // A repeated field would not show in the parsed body.
        assert_eq!(
            request.headers["content-length"],
            body.to_string().len().to_string()
        );
    }
    let refusal = post(Options::new().envelope(Envelope::Row)).unwrap_err();
    assert!(refusal.to_string().contains("envelope=row"), "{refusal}");
}

#[test]
fn passing_failures_are_retried_in_order_within_the_batch_limit() {
    let script = [
        With("503 Busy", ""),
        HangUp,
        OK,
        With("408 Slow", ""),
        OK,
        With("429 Later\r\nRetry-After: 1", ""),
        OK,
    ];
    let server = Http::start("http", &script);
    let sink = WebhookSink::new(endpoint(&server).timeout(Duration::MAX)).batch_bytes(100);
    let metrics = send(5, Options::new(), sink).unwrap();
    let requests = server.take();
    let batches: Vec<Vec<i64>> = requests.iter().map(|it| keys(&it.body)).collect();
    assert_eq!(
        batches,
        [&[0, 1][..], &[0, 1], &[0, 1], &[2, 3], &[2, 3], &[4], &[4]]
    );
    assert!(requests[6].at - requests[5].at >= Duration::from_secs(1));
    assert_eq!(metrics.sink_retries, 4);
}

#[test]
fn a_request_that_times_out_is_sent_again() {
    let server = Http::start("http", &[Silence, OK]);
    let sink = WebhookSink::new(endpoint(&server).timeout(Duration::from_millis(300)));
    assert!(send(1, Options::new(), sink).unwrap().sink_retries > 0);
    assert!(server.take().len() > 1);
}

#[test]
fn a_success_counts_even_if_its_body_breaks_off() {
    let broken = With("200 OK\r\nTransfer-Encoding: chunked", "no chunk\r\n");
    let server = Http::start("http", &[broken, OK]);
    send(1, Options::new(), WebhookSink::new(endpoint(&server))).unwrap();
    assert_eq!(server.take().len(), 1);
}

#[test]
fn a_refusal_or_a_long_outage_ends_the_feed_behind_its_rows_and_shows_no_secret() {
    let cases = [
        (With("400 Bad", "s3cret"), "answered 400"),
        (With("401 Who", "s3cret"), "answered 401"),
        (
            With("302 Found\r\nLocation: /elsewhere", ""),
            "answered 302",
        ),
        (With("500 Oops", ""), "gave up"),
        (
            With("429 No\r\nRetry-After: 18446744073709551615", ""),
            "retry after",
        ),
        (
            With("503 No\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", ""),
            "retry after",
        ),
        (HangUp, "gave up"),
    ];
    for (reply, expected) in cases {
        let server = Http::start("http", &[reply]);
        let endpoint = Endpoint::new(&server.url("s3cret:s3cret@", "/s3cret?s3cret")).unwrap();
        let endpoint = endpoint.authorization("Bearer s3cret").unwrap();
        let sink = WebhookSink::new(endpoint.retry_for(Duration::from_millis(100)));
        let shown = format!("{sink:?}");
        let (mut world, progress) = (World::new(&["foo"]), Log::new());
        let builder = world
            .builder(&["foo"], Options::new())
            .progress(progress.clone());
        let mut feed = Feed::new(builder.build(sink).unwrap());
        let written = world.put("foo", 1);
        let error = world.finish(&mut feed).unwrap_err();
        assert!(error.to_string().contains(expected), "{reply:?}: {error}");
        assert!(
            !format!("{shown} {error} {error:?}").contains("s3cret"),
            "{error:?}"
        );
        assert!(saved_frontier(progress.state().progress.as_ref().unwrap()) < written);
        assert!(expected == "gave up" || server.take().len() == 1);
    }
}

#[test]
fn a_stop_ends_the_wait_for_a_webhook_that_is_down() {
    let server = Http::start("http", &[With("503 No\r\nRetry-After: 86400", "")]);
    let sink = WebhookSink::new(endpoint(&server).retry_for(Duration::MAX));
    let mut world = World::new(&["foo"]);
    world.put("foo", 1);
    let mut feed = Feed::new(world.builder(&["foo"], Options::new()).build(sink).unwrap());
    let stop = feed.inner.stop_handle();
    let running = std::thread::spawn(move || world.finish(&mut feed));
    while server.take().is_empty() && !running.is_finished() {
        std::thread::sleep(Duration::from_millis(5));
    }
    stop.stop();
    assert!(matches!(running.join().unwrap(), Err(Error::Sink(_))));
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let server = Http::start("https", &[OK]);
    let refusal = send(1, Options::new(), WebhookSink::new(endpoint(&server))).unwrap_err();
    assert!(refusal.to_string().contains("certificate"), "{refusal}");
    assert_eq!(server.take().len(), 0);

    let trusting = endpoint(&server).root_certificates(CERTIFICATE).unwrap();
    send(
        1,
        Options::new(),
        WebhookSink::new(trusting.authorization("Bearer x").unwrap()),
    )
    .unwrap();
    assert_eq!(server.take()[0].headers["authorization"], "Bearer x");
}

#[test]
fn bad_settings_are_refused_without_being_repeated() {
    let good = || Endpoint::new("http://127.0.0.1/").unwrap();
    let refusals = [
        Endpoint::new("127.0.0.1/s3cret"),
        Endpoint::new("ftp://u:s3cret@127.0.0.1/"),
        Endpoint::new("http:///s3cret"),
        Endpoint::new("http://u:s3cret/x@127.0.0.1/"),
        Endpoint::new("http://127.0.0.1/s3cret two"),
        good().authorization("s3cret\r\nHost: other"),
        good().root_certificates(b"s3cret"),
    ];
    for refusal in refusals {
        assert!(!format!("{:?}", refusal.unwrap_err()).contains("s3cret"));
    }
}
