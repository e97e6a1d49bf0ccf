//! `ETag`, `If-Match` and `If-None-Match`, as in RFC 9110. A value's tag is its timestamp.

use axum::http::header::{IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName};
use turnwheel::kv::Timestamp;

use super::Refusal;
use crate::replica::{Condition, Tag, Tags};

/// In one header. They go into the log with the write.
const MAX_TAGS: usize = 64;

pub(super) fn entity_tag(written: Timestamp) -> String {
    format!("\"{written}\"")
}

pub(super) fn parse_condition(headers: &HeaderMap) -> Result<Option<Condition>, Refusal> {
    let condition = Condition {
        if_match: parse_tags(headers, IF_MATCH)?,
        if_none_match: parse_tags(headers, IF_NONE_MATCH)?,
    };
    Ok(Some(condition).filter(|it| it.if_match.is_some() || it.if_none_match.is_some()))
}

fn parse_tags(headers: &HeaderMap, name: HeaderName) -> Result<Option<Tags>, Refusal> {
    let lines = headers.get_all(&name).iter();
    let lines = Vec::from_iter(lines.map(|line| String::from_utf8_lossy(line.as_bytes())));
    if lines.is_empty() {
        return Ok(None);
    }
    // If-Match compares strongly, so a weak tag matches nothing there.
    let tags = parse_list(&lines.join(","), name == IF_NONE_MATCH);
    let invalid = || format!("`{name}` takes * or up to {MAX_TAGS} tags in double quotes");
    tags.map(Some)
        .ok_or_else(|| Refusal::bad_request(invalid()))
}

fn parse_list(mut list: &str, weak_matches: bool) -> Option<Tags> {
    if list == "*" {
        return Some(Tags::Any);
    }
    let mut tags = Vec::new();
    for _ in 0..MAX_TAGS {
        list = list.trim_start_matches([',', ' ', '\t']);
        let weak = list.strip_prefix("W/");
        let (text, rest) = weak.unwrap_or(list).strip_prefix('"')?.split_once('"')?;
        // A tag that this node would not have written is well formed, and matches nothing.
        let written = text
            .parse()
            .ok()
            .filter(|it: &Timestamp| it.to_string() == text);
        tags.extend(written.filter(|_| weak.is_none() || weak_matches).map(Tag));
        list = rest;
        if list.trim_start_matches([',', ' ', '\t']).is_empty() {
            return Some(Tags::OneOf(tags));
        }
    }
    None
}
