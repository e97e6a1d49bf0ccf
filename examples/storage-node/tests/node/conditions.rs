//! `ETag`, `If-Match` and `If-None-Match`.

use std::net::SocketAddr;

use futures_util::future::join_all;

use crate::support::{cluster, get, run, send_raw};

/// Sends a request for the key `k`, and returns the status and the `ETag`.
async fn ask(node: SocketAddr, method: &str, header: &str, value: &str) -> (u16, String) {
    let length = value.len();
    let head = format!("connection: close\r\ncontent-length: {length}\r\n{header}");
    let request = format!("{method} /kv/k HTTP/1.1\r\n{}\r\n\r\n{value}", head.trim());
    let answer = send_raw(node, &request).await;
    let tag = answer.lines().find_map(|line| line.strip_prefix("etag: "));
    (answer[9..12].parse().unwrap(), tag.unwrap_or("").into())
}

#[test]
fn a_write_takes_effect_only_if_its_condition_holds() {
    run(async {
        let cluster = cluster(1, 1).await;
        let node = cluster.http[0];
        assert_eq!(ask(node, "PUT", "If-Match: *", "no").await.0, 412);
        assert_eq!(ask(node, "DELETE", "If-Match: *", "").await.0, 412);
        let (status, old) = ask(node, "PUT", "If-None-Match: *", "first").await;
        assert_eq!(status, 200);
        let any_of = format!("if-match: \"a,b\" ,\r\nIF-MATCH: W/\"1\", {old}");
        let (status, tag) = ask(node, "PUT", &any_of, "second").await;
        assert_eq!(status, 200);
        assert_eq!(ask(node, "GET", "", "").await, (200, tag.clone()));

        let cases = [
            ("PUT", "If-None-Match: *".into(), 412),
            ("DELETE", "If-None-Match: *".into(), 412),
            ("PUT", format!("If-Match: {old}"), 412),
            ("DELETE", format!("If-Match: {old}"), 412),
            ("PUT", format!("If-Match: W/{tag}"), 412),
            ("PUT", format!("If-None-Match: W/{tag}"), 412),
            ("PUT", format!("If-Match: {tag}\r\nIf-None-Match: *"), 412),
            ("PUT", format!("If-Match: {}", tag.trim_matches('"')), 400),
            ("PUT", format!("If-Match: {}", "\"1\",".repeat(65)), 400),
            ("PUT", "If-Match:".into(), 400),
            ("GET", format!("If-Match: {old}"), 412),
            ("GET", format!("If-None-Match: {tag}"), 304),
        ];
        for (method, header, expected) in cases {
            let (status, _) = ask(node, method, &header, "").await;
            assert_eq!(status, expected, "{method} {header}");
        }
        assert_eq!(get(node, "k").await.unwrap(), "second");

        let current = format!("If-Match: {tag}");
        assert_eq!(ask(node, "DELETE", &current, "").await.0, 200);
        assert_eq!(ask(node, "PUT", &current, "no").await.0, 412);
        let racers = (0..20).map(|_| ask(node, "PUT", "If-None-Match: *", "third"));
        let mut statuses = Vec::from_iter(join_all(racers).await.iter().map(|it| it.0));
        statuses.sort_unstable();
        assert_eq!(statuses, [&[200][..], &[412; 19]].concat());
    });
}
