//! `/changefeeds`, into a webhook or a folder. The simulation has the timing of a takeover.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use hyper::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};
use turnwheel::kv::Timestamp;
use turnwheel_node::load::cluster::Cluster;
use turnwheel_node::load::webhook::Webhook;

use crate::serve::assert_refused;
use crate::support::{PROGRAM, run, until, until_healthy};
use crate::tables::{CREATE, assert_refuses, demand, post};

const FEED: &str = "/changefeeds/a%2Fb";
const WATCH: &str =
    r#"{"watch": ["t"], "sink": "hook", "updated": true, "resolved": true, "diff": true}"#;

/// A cluster that has the table, and a webhook named `hook`.
async fn start(nodes: usize, options: &[String]) -> (Cluster, Webhook) {
    let webhook = Webhook::start().await.unwrap();
    let mut cluster = Cluster::stopped(PROGRAM, nodes, 2).unwrap();
    cluster.options = [
        &[format!("--sink=hook=http://{}/s3cret", webhook.address)],
        options,
    ]
    .concat();
    cluster.start_nodes(&Vec::from_iter(0..nodes)).unwrap();
    for &node in &cluster.http {
        until_healthy(node).await;
    }
    post(cluster.http[0], CREATE).await;
    (cluster, webhook)
}

async fn put_row(node: SocketAddr, key: u64) -> (u64, Timestamp) {
    let line = json!({"put": "t", "row": {"k": key, "v": "x"}});
    (key, post(node, &line.to_string()).await)
}

async fn assert_delivered(webhook: &Webhook, rows: &[(u64, Timestamp)]) {
    let last = rows.last().unwrap().1;
    until(async || webhook.read(|it| it.resolved >= last)).await;
    webhook.read(|deliveries| {
        assert_eq!(deliveries.faults, [""; 0]);
        assert!(rows.iter().all(|&(key, at)| deliveries.has(key, at)));
    });
}

async fn until_shown(node: SocketAddr, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
    until(async || condition(&demand(node, "GET", path, "").await)).await;
    demand(node, "GET", path, "").await
}

#[test]
fn a_feed_scans_follows_schema_changes_and_ends_at_its_delete() {
    run(async {
        let (cluster, webhook) = start(1, &[]).await;
        let node = cluster.http[0];
        put_row(node, 1).await;
        let created = demand(node, "PUT", FEED, WATCH).await;
        assert_eq!(
            (&created["name"], &created["state"]),
            (&json!("a/b"), &json!("running"))
        );
        let as_saved = format!(
            "\u{feff}# again\r\n{}\r\n\r\n",
            WATCH.replace(", ", ",\r\n")
        );
        demand(node, "PUT", FEED, &as_saved).await;
        let lines = r#"{"add_column": "t", "name": "n", "type": "string", "default": "7"}
            {"change_column": "t", "name": "n", "type": "int"}
            {"swap_index": "t"}
            {"rename_column": "t", "name": "v", "to": "w"}
            {"rename_table": "t", "to": "u"}
            {"put": "u", "row": {"k": 1, "w": "y"}}
            {"metrics": true}
            {"delete": "u", "key": [1]}"#;
        assert_delivered(&webhook, &[(1, post(node, lines).await)]).await;
        let afters = || {
            webhook.read(|it| Value::from_iter(it.changes.values().map(|it| it["after"].clone())))
        };
        let expected = json!([
            {"k": 1, "v": "x"},
            {"k": 1, "v": "x", "n": "7"},
            {"k": 1, "v": "x", "n": 7},
            {"k": 1, "w": "y", "n": 7},
            null,
        ]);
        assert_eq!(afters(), expected);
        assert_eq!(
            demand(node, "GET", "/changefeeds", "").await[0]["last_error"],
            json!(null)
        );

        demand(node, "DELETE", FEED, "").await;
        assert_refuses(node, ("GET", FEED, ""), 404, "no changefeed").await;
        let unseen = post(node, r#"{"put": "u", "row": {"k": 2}}"#).await;
        let changes_only = WATCH.replace(r#"["t"]"#, r#"["u"], "initial_scan": "no""#);
        demand(node, "PUT", FEED, &changes_only).await;
        assert_delivered(
            &webhook,
            &[(3, post(node, r#"{"put": "u", "row": {"k": 3}}"#).await)],
        )
        .await;
        assert!(!webhook.read(|it| it.has(2, unseen)));
    });
}

#[test]
fn a_large_request_is_delivered_without_repeats() {
    run(async {
        let (cluster, webhook) = start(1, &[]).await;
        let node = cluster.http[0];
        demand(node, "PUT", FEED, WATCH).await;
        assert_delivered(&webhook, &[put_row(node, 0).await]).await;
        let line = |key| format!("{}\n", json!({"put": "t", "row": {"k": key}}));
        let last = post(node, &String::from_iter((1..=5000).map(line))).await;
        assert_delivered(&webhook, &[(5000, last)]).await;
        assert_eq!(webhook.read(|it| (it.changes.len(), it.repeats)), (5001, 0));
    });
}

#[test]
fn a_feed_outlives_its_node_and_then_the_whole_cluster() {
    run(async {
        let (mut cluster, webhook) = start(3, &[]).await;
        let nodes = cluster.http.clone();
        demand(nodes[0], "PUT", FEED, WATCH).await;
        let mut rows = vec![put_row(nodes[1], 0).await];
        assert_delivered(&webhook, &rows).await;
        // These are still owed when the node dies.
        webhook.answer_with(StatusCode::SERVICE_UNAVAILABLE);
        for key in 0..6 {
            rows.push(put_row(nodes[1], key % 2).await);
        }
        let shown = until_shown(nodes[1], FEED, |it| it["node"].is_u64()).await;
        let runner = shown["node"].as_u64().map_or(0, |id| id as usize - 1);
        cluster.stop(runner, Signal::KILL).unwrap();
        webhook.answer_with(StatusCode::OK);
        let (second, third) = ((runner + 1) % 3, (runner + 2) % 3);
        rows.push(put_row(nodes[second], 1).await);
        assert_delivered(&webhook, &rows).await;

        // The first node comes back empty, and gets the tables from the others.
        fs::remove_dir_all(cluster.directory(runner)).unwrap();
        cluster.start_nodes(&[runner]).unwrap();
        until_healthy(nodes[runner]).await;
        assert!(cluster.stop(second, Signal::TERM).unwrap().success());
        cluster.stop(third, Signal::KILL).unwrap();
        cluster.stop(runner, Signal::KILL).unwrap();
        cluster.start_nodes(&[runner, second]).unwrap();
        rows.push(put_row(nodes[runner], 0).await);
        assert_delivered(&webhook, &rows).await;
    });
}

#[test]
fn any_node_shows_why_a_sink_is_stuck_and_a_failed_feed_can_be_resumed() {
    run(async {
        let (cluster, webhook) = start(2, &[]).await;
        let (node, other) = (cluster.http[0], cluster.http[1]);
        webhook.answer_with(StatusCode::BAD_GATEWAY);
        demand(node, "PUT", FEED, WATCH).await;
        let rows = [put_row(node, 1).await];
        let says = |shown: &Value, what| shown["last_error"].to_string().contains(what);
        let stuck = until_shown(other, FEED, |it| says(it, "502")).await;
        assert!(!says(&stuck, "s3cret") && stuck["lag_seconds"].as_f64().unwrap() > 0.0);
        webhook.answer_with(StatusCode::FORBIDDEN);
        assert!(says(
            &until_shown(other, FEED, |it| it["state"] == "failed").await,
            "403"
        ));
        webhook.answer_with(StatusCode::OK);
        demand(other, "PUT", FEED, WATCH).await;
        assert_delivered(&webhook, &rows).await;
    });
}

fn files_ending(folder: &Path, ending: &str) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths = paths.filter(|it| it.extension().is_some_and(|it| it == ending));
    paths.map(|it| fs::read_to_string(it).unwrap()).collect()
}

#[test]
fn a_request_reaches_only_what_the_operator_named() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let (rows, schemas) = (folder.path().join("rows"), folder.path().join("schemas"));
        let options = [
            format!("--sink=files=file://{}", rows.display()),
            format!("--registry=local=file://{}", schemas.display()),
        ];
        let (cluster, webhook) = start(1, &options).await;
        let node = cluster.http[0];
        let by_url = format!(r#""sink": "http://{}""#, webhook.address);
        let by_path = format!(
            r#""sink": "files", "format": "avro", "registry": "file://{}""#,
            schemas.display()
        );
        for (fields, cause) in [
            (&*by_url, "--sink, one of [\"hook\", \"files\"]"),
            (&by_path, "--registry"),
            (r#""diff": true"#, "\"sink\" is missing"),
            (r#""sink": "hook", "dif": true"#, "\"dif\""),
            (r#""sink": "hook", "columns": ["nope"]"#, "\"nope\""),
            (r#""sink": "hook", "cursor": "1.0000000000""#, "\"t\""),
            (
                r#""sink": "hook", "cursor": "9000000000000000000""#,
                "future",
            ),
            (
                r#""sink": "hook", "envelope": "key_only", "diff": true"#,
                "can't be combined",
            ),
            (
                r#""sink": "hook", "format": "avro", "registry": "local""#,
                "JSON",
            ),
        ] {
            let line = format!(r#"{{"watch": ["t"], {fields}}}"#);
            assert_refuses(node, ("PUT", FEED, &line), 400, cause).await;
        }
        assert_refuses(node, ("PUT", FEED, CREATE), 400, "`watch` line").await;
        assert_refuses(node, ("PUT", "/changefeeds/", WATCH), 400, "name").await;
        assert_refuses(node, ("DELETE", FEED, ""), 404, "no changefeed").await;

        put_row(node, 1).await;
        let export = r#"{"watch": ["t"], "sink": "files", "format": "avro", "registry": "local", "initial_scan": "only"}"#;
        demand(node, "PUT", FEED, export).await;
        until_shown(node, FEED, |it| it["state"] == "finished").await;
        assert_eq!(files_ending(&rows, "ndjson").concat().lines().count(), 1);
        assert_eq!(files_ending(&schemas, "avsc").len(), 2);
        assert_refuses(node, ("PUT", FEED, WATCH), 409, "another line").await;
        let follow = r#"{"watch": ["t"], "sink": "files"}"#;
        demand(node, "PUT", "/changefeeds/first", follow).await;
        assert_refuses(
            node,
            ("PUT", "/changefeeds/second", follow),
            409,
            "\"first\"",
        )
        .await;
    });
}

#[test]
fn a_bad_sink_or_registry_is_refused_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let refused = |options: &[&str], cause| assert_refused(directory.path(), options, cause);
    refused(&["--sink", "http://127.0.0.1/?a=b"], "NAME=URL");
    refused(&["--sink", "a=ftp://127.0.0.1"], "--sink a");
    refused(&["--sink", "a=file:///a", "--sink", "a=file:///b"], "twice");
    refused(&["--registry", "r=127.0.0.1"], "--registry r");
}

#[test]
fn the_demonstration_loses_nothing() {
    let options = [
        "demo",
        "--seconds",
        "1",
        "--clients",
        "4",
        "--flood-ranges",
        "2",
    ];
    let output = std::process::Command::new(PROGRAM)
        .args(options)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    let has_line = |shares| report.lines().any(|it| it.trim_start().starts_with(shares));
    assert!(has_line("off") && has_line("on") && report.ends_with("nothing was lost\n"));
}
