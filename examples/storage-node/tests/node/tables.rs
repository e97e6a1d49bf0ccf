//! `POST /tables`.

use std::net::SocketAddr;

use serde_json::Value;
use turnwheel::kv::Timestamp;

use crate::support::{cluster, get, put, run, send, stored_versions, timestamp};

pub const CREATE: &str = r#"{"create": "t", "key": ["k"], "columns": [{"name": "k", "type": "int"}, {"name": "v", "type": "string"}]}"#;

pub async fn ask(node: SocketAddr, method: &str, path: &str, body: &str) -> (u16, Value) {
    let (status, body) = send(node, method, path, body.to_owned()).await.unwrap();
    (status, serde_json::from_slice(&body).unwrap())
}

/// Repeats the request after a 503, as a client may.
pub async fn demand(node: SocketAddr, method: &str, path: &str, body: &str) -> Value {
    loop {
        match ask(node, method, path, body).await {
            (200, answer) => return answer,
            (status, answer) => assert_eq!(status, 503, "{answer}"),
        }
    }
}

pub async fn post(node: SocketAddr, lines: &str) -> Timestamp {
    timestamp(&demand(node, "POST", "/tables", lines).await)
}

pub async fn assert_refuses(
    node: SocketAddr,
    request: (&str, &str, &str),
    status: u16,
    cause: &str,
) {
    let (answered, answer) = ask(node, request.0, request.1, request.2).await;
    let names_cause = answer["error"]
        .as_str()
        .is_some_and(|it| it.contains(cause));
    assert!(
        answered == status && names_cause,
        "{answered} {answer}, not {status} {cause}"
    );
}

#[test]
fn a_bad_line_is_named_and_nothing_of_its_request_is_written() {
    run(async {
        let cluster = cluster(1, 2).await;
        let node = cluster.http[0];
        post(node, CREATE).await;
        post(node, r#"{"put": "t", "row": {"k": 1, "v": "one"}}"#).await;
        let text = |bytes| "x".repeat(bytes);
        let create_keyed =
            r#"{"create": "u", "key": ["k"], "columns": [{"name": "k", "type": "string"}]}"#;
        let long_key = format!(r#"{{"put": "u", "row": {{"k": "{}"}}}}"#, text(5000));
        let large_default = format!(
            r#"{{"add_column": "t", "name": "w", "type": "string", "default": "{}"}}"#,
            text(60_000)
        );
        let many_defaults = large_default + &"\n{\"put\": \"t\", \"row\": {\"k\": 1}}".repeat(60);
        for (line, status, cause) in [
            ("put t", 400, "line 2: a command is one JSON object"),
            (r#"{"insert": "t"}"#, 400, "no command"),
            (r#"{"watch": ["t"]}"#, 400, "PUT /changefeeds"),
            (r#"{"put": "nope", "row": {}}"#, 400, "no table \"nope\""),
            (r#"{"put": "t", "row": {"k": "a"}}"#, 400, "column \"k\""),
            (r#"{"put": "t", "row": {"v": "a"}}"#, 400, "primary key"),
            (
                r#"{"delete": "t", "key": [1], "row": {}}"#,
                400,
                "\"row\" does not belong",
            ),
            (
                r#"{"change_column": "t", "name": "v", "type": "int"}"#,
                400,
                "\"v\"",
            ),
            (&CREATE.replace("string", "int"), 409, "table \"t\" already"),
            (
                r#"{"rename_table": "t", "to": "u"}"#,
                409,
                "table \"u\" already",
            ),
            (&long_key, 413, "primary key is too long"),
            (&many_defaults, 413, "send fewer"),
            (&text(3 << 20), 413, "body is too large"),
        ] {
            let lines = format!("{create_keyed}\n{line}");
            assert_refuses(node, ("POST", "/tables", &lines), status, cause).await;
        }
        assert_refuses(
            node,
            ("POST", "/tables", r#"{"drop_table": "u"}"#),
            400,
            "no table",
        )
        .await;
        assert_refuses(
            node,
            ("POST", "/tables", "\n# nothing\n"),
            400,
            "no command",
        )
        .await;
        assert_refuses(node, ("GET", "/tables", ""), 405, "wrong method").await;
    });
}

#[test]
fn a_create_may_be_repeated_however_it_was_saved() {
    run(async {
        let cluster = cluster(1, 2).await;
        let node = cluster.http[0];
        let created = post(node, CREATE).await;
        assert!(post(node, r#"{"drop_column": "t", "name": "v"}"#).await > created);
        let respelt = serde_json::from_str::<Value>(CREATE).unwrap();
        assert_eq!(post(node, CREATE).await, created);
        assert_eq!(
            post(node, &format!("\u{feff}{respelt}\r\n\r\n// again\r\n")).await,
            created
        );
    });
}

#[test]
fn every_key_stays_the_users() {
    run(async {
        let cluster = cluster(1, 2).await;
        let node = cluster.http[0];
        post(node, CREATE).await;
        let keys: [&[u8]; 4] = [
            b"guard/schema",
            b"catalog/\0\0\0\0",
            b"\x04/table/",
            &[0xff; 4096],
        ];
        let mut last = Timestamp::ZERO;
        for key in keys {
            assert_eq!(get(node, key).await, None);
            last = last.max(put(node, key, "mine").await);
        }
        last = last.max(post(node, r#"{"put": "t", "row": {"k": 1}}"#).await);
        let seen = stored_versions(node, last).await;
        assert_eq!(Vec::from_iter(seen.values().flatten()), ["mine"; 4]);
        let (_, scanned) = send(node, "GET", "/scan", "").await.unwrap();
        assert_eq!(str::from_utf8(&scanned).unwrap().lines().count(), 4);
    });
}
