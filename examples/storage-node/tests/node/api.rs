//! Keys, bad requests, metrics and the measuring commands.

use std::process::Command;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use turnwheel_node::load::client::metric;

use crate::support::{PROGRAM, cluster, get, pause, put, run, send, try_write};

#[test]
fn every_node_reads_what_any_node_acknowledged() {
    run(async {
        let cluster = cluster(3, 4).await;
        let keys: [&[u8]; 5] = [b"a", b"a\0", b"a/b c?%", b"\0", &[0xff; 4096]];
        let mut timestamps = Vec::new();
        for round in 0..6 {
            for key in keys {
                let value = (round != 4).then(|| [key, &[round as u8]].concat().into());
                let written = try_write(cluster.http[round % 3], key, value.clone()).await;
                timestamps.extend((key == b"a").then_some(written.unwrap()));
                for &node in &cluster.http {
                    assert_eq!(get(node, key).await, value);
                }
            }
        }
        assert!(timestamps.is_sorted_by(|a, b| a < b));
        for value in [vec![], vec![7; 1 << 20]] {
            put(cluster.http[0], "size", value.clone()).await;
            assert!(get(cluster.http[1], "size").await.unwrap() == value);
        }
    });
}

#[test]
fn a_deposed_leader_serves_no_stale_read() {
    run(async {
        let cluster = cluster(3, 3).await;
        // One key in each range, so the frozen node leads one of them.
        let keys = [[0x10], [0x70], [0xf0]];
        for key in keys {
            put(cluster.http[0], key, "old").await;
        }
        cluster.signal(0, Signal::STOP).unwrap();
        for key in keys {
            let write = || try_write(cluster.http[1], &key, Some("new".into()));
            while write().await.is_err() {}
        }
        // The reads are in its sockets when it thaws, still thinking that it leads.
        let reads = keys.map(|key| tokio::spawn(get(cluster.http[0], key)));
        pause().await;
        cluster.signal(0, Signal::CONT).unwrap();
        for read in reads {
            assert_eq!(read.await.unwrap().unwrap(), "new");
        }
    });
}

#[test]
fn a_bad_request_gets_a_4xx_that_names_the_cause() {
    run(async {
        let cluster = cluster(1, 4).await;
        let node = cluster.http[0];
        let long_key = format!("/kv/{}", "k".repeat(4097));
        let cases = [
            ("PUT", "/kv/", 1, 400, "key is empty"),
            ("GET", "/kv/", 0, 400, "key is empty"),
            ("DELETE", "/kv/a%2", 0, 400, "hex digits"),
            ("PUT", "/kv/a?b", 1, 400, "no query"),
            ("PUT", &long_key, 1, 414, "key is too long"),
            ("PUT", "/kv/a", (1 << 20) + 1, 413, "value is too large"),
            ("PUT", "/kv/a", 20 << 20, 413, "value is too large"),
            ("POST", "/kv/a", 0, 405, "wrong method"),
            ("GET", "/nowhere", 0, 404, "unknown path"),
            ("GET", "/feed?since=yesterday", 0, 400, "`since`"),
            ("GET", "/feed?diff=perhaps", 0, 400, "`diff`"),
            ("GET", "/feed?start=b&end=a", 0, 400, "below `end`"),
            ("GET", "/feed?from=a", 0, 400, "`from`"),
            ("GET", "/kv/a?b", 0, 400, "%3F"),
            ("GET", "/kv/a?at=noon", 0, 400, "`at`"),
            ("GET", "/scan?at=9000000000000000000", 0, 400, "future"),
            ("GET", "/scan?limit=0", 0, 400, "`limit`"),
            ("GET", "/scan?start=b&end=a", 0, 400, "below `end`"),
            ("GET", "/hot?top=3", 0, 400, "takes no query"),
            ("POST", "/tables?dry", 1, 400, "takes no query"),
            ("POST", "/ranges/split?key=", 0, 400, "`key`"),
            ("GET", "/ranges/split?key=a", 0, 405, "wrong method"),
            ("GET", "/kv/a", 0, 404, "no such key"),
        ];
        for (method, path, length, expected, cause) in cases {
            let (status, body) = send(node, method, path, vec![0; length]).await.unwrap();
            let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(status, expected, "{method} {path}: {body}");
            assert!(body["error"].as_str().unwrap().contains(cause), "{body}");
        }

        let chunked =
            "PUT /kv/a HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
        let oversized = format!("{chunked}100001\r\n{}\r\n0\r\n\r\n", "v".repeat(0x100001));
        let raw_cases = [
            ("not HTTP\r\n\r\n".to_owned(), "400"),
            (format!("{chunked}not a chunk\r\n"), "400"),
            (oversized, "413"),
        ];
        for (request, status) in raw_cases {
            let mut stream = TcpStream::connect(node).await.unwrap();
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut answer = [0; 12];
            stream.read_exact(&mut answer).await.unwrap();
            assert_eq!(answer, format!("HTTP/1.1 {status}").as_bytes());
        }
        let applied = metric(node, "node_writes_applied_total").await;
        assert_eq!(applied.unwrap(), 0.0);
    });
}

#[test]
fn metrics_are_in_prometheus_format() {
    run(async {
        let cluster = cluster(1, 4).await;
        let (status, page) = send(cluster.http[0], "GET", "/metrics", "").await.unwrap();
        assert_eq!(status, 200);
        let lines: Vec<&str> = str::from_utf8(&page).unwrap().lines().collect();
        assert!(lines.contains(&"node_ranges 4"));
        for line in lines.iter().filter(|line| !line.starts_with('#')) {
            let (_, value) = line.rsplit_once(' ').unwrap();
            assert!(value.parse::<f64>().unwrap() >= 0.0);
        }
        let released = "processors runs_total priority_runs_total steals_total \
            queue_wait_p99_seconds run_time_p99_seconds";
        for name in released.split(' ') {
            let start = format!("turnwheel_{name} ");
            let series = lines.iter().filter(|line| line.starts_with(&start));
            assert_eq!(series.count(), 1, "{name}");
        }
    });
}

#[test]
fn the_measuring_commands_print_figures_and_stop() {
    let commands = [
        ("load --clients 8 --nodes 1", 7),
        ("idle --feed --nodes 1", 3),
        ("hand-over", 3),
    ];
    for (command, columns) in commands {
        let arguments = format!("{command} --ranges 4 --seconds 2");
        let output = Command::new(PROGRAM).args(arguments.split(' ')).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let figures = text.lines().last().unwrap().split_whitespace();
        let figures: Vec<f64> = figures.map(|it| it.parse().unwrap()).collect();
        assert!(figures.len() == columns && figures[1] > 0.0, "{text}");
    }
}
