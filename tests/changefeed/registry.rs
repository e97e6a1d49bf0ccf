//! The schema registry's client, against a server on loopback.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use turnwheel::changefeed::{
    Endpoint, Error, HttpRegistry, Options, SchemaRegistry, open_registry, open_sink,
};

use crate::log::Log;
use crate::server::Http;
use crate::server::Reply::With;
use crate::world::World;

const WATCHDOG: Duration = Duration::from_secs(120);

fn client(server: &Http) -> HttpRegistry {
    HttpRegistry::new(Endpoint::new(&server.url("me:s3cret@", "/base/")).unwrap())
}

#[test]
fn a_schema_is_posted_under_its_escaped_subject_until_the_registry_answers() {
    let busy = With(
        "500 Oops",
        r#"{"error_code": 50001, "message": "no store"}"#,
    );
    let server = Http::start(
        "http",
        &[busy, With("200 OK", r#"{"id": 7, "version": 1}"#)],
    );
    assert_eq!(
        client(&server)
            .register("../a b?é-value", r#"{"type":"int"}"#)
            .unwrap(),
        7
    );
    let [_, request] = &server.take()[..] else {
        panic!()
    };
    assert_eq!(
        request.line,
        "POST /base/subjects/..%2Fa%20b%3F%C3%A9-value/versions HTTP/1.1"
    );
    assert_eq!(
        request.headers["content-type"],
        "application/vnd.schemaregistry.v1+json"
    );
    assert_eq!(request.headers["authorization"], "Basic bWU6czNjcmV0");
    assert_eq!(request.body, json!({"schema": r#"{"type":"int"}"#}));
}

#[test]
fn a_refusal_is_final_and_names_the_subject_and_the_cause() {
    let cases = [
        (
            With(
                "409 No",
                r#"{"error_code": 409, "message": "a field went"}"#,
            ),
            "incompatible schema for subject \"t-value\": a field went",
        ),
        (
            With("422 No", r#"{"error_code": 42201, "message": "bad"}"#),
            "invalid schema for subject \"t-value\": bad (error 42201)",
        ),
        (
            With("401 No", r#"{"error_code": 401, "message": "not s3cret"}"#),
            "401",
        ),
        (With("200 OK", "<html>"), "no schema ID"),
    ];
    for (reply, expected) in cases {
        let server = Http::start("http", &[reply]);
        let error = client(&server).register("t-value", "{}").unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert!(!format!("{error:?} {:?}", client(&server)).contains("s3cret"));
        assert_eq!(server.take().len(), 1);
    }
}

#[test]
fn a_webhook_refuses_avro_before_anything_is_sent() {
    let server = Http::start("http", &[crate::server::OK]);
    let builder = World::new(&["foo"]).builder(&["foo"], Options::new().avro(client(&server)));
    let refusal = builder
        .build(open_sink(&server.url("", "/")).unwrap())
        .unwrap_err();
    assert!(refusal.to_string().contains("only JSON"), "{refusal}");
}

#[test]
fn an_answer_that_breaks_off_is_asked_for_again() {
    let broken = With("200 OK\r\nTransfer-Encoding: chunked", "no chunk\r\n");
    let server = Http::start("http", &[broken, With("200 OK", r#"{"id": 7}"#)]);
    assert_eq!(client(&server).register("t-value", r#""int""#).unwrap(), 7);
}

#[test]
fn a_stop_ends_the_wait_for_a_registry_that_is_down() {
    let server = Http::start("http", &[With("503 No\r\nRetry-After: 86400", "")]);
    let endpoint = Endpoint::new(&server.url("", "/")).unwrap();
    let registry: Box<dyn SchemaRegistry> =
        Box::new(HttpRegistry::new(endpoint.retry_for(Duration::MAX)));
    let mut world = World::new(&["foo"]);
    world.put("foo", 1);
    let mut feed = world.feed(&["foo"], Options::new().avro(registry), &Log::new());
    let (stop, monitor) = (feed.inner.stop_handle(), feed.inner.monitor());
    let running = thread::spawn(move || world.finish(&mut feed));
    let began = Instant::now();
    while monitor.metrics().sink_retries == 0 {
        assert!(began.elapsed() < WATCHDOG, "the retry is not counted");
        thread::sleep(Duration::from_millis(5));
    }
    assert!(monitor.last_setback().unwrap().contains("503"));
    stop.stop();
    assert!(matches!(running.join().unwrap(), Err(Error::Registry(_))));
}

#[cfg(unix)]
#[test]
fn a_registrys_folder_is_named_as_a_sinks_is() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    for url in [
        format!(" FILE://{path}/a%3Fb\n"),
        format!("file://localhost{path}/a%3Fb"),
    ] {
        assert_eq!(open_registry(&url).unwrap().register("t", "1").unwrap(), 1);
    }
    for url in [
        format!("file://{path}/a?b"),
        format!("file://{path}/a#b"),
        "file://a".into(),
    ] {
        let refusal = open_registry(&url).err().unwrap();
        assert_eq!(refusal.kind(), std::io::ErrorKind::InvalidInput, "{url}");
    }
    let folders = directory.path().read_dir().unwrap();
    assert!(folders.map(|it| it.unwrap().file_name()).eq(["a?b"]));
}
