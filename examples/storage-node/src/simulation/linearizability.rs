//! Hands the clients' record, key by key, to the checker of the `todc-utils` crate.

use std::collections::BTreeSet;

use bytes::Bytes;
use todc_utils::{Action, History, Specification, WGLChecker};
use turnwheel::kv::Version;

use super::clients::{Answer, Call, Expect, Request};
use crate::replica::Outcome;

struct Register;

impl Specification for Register {
    type State = Option<Bytes>;
    type Operation = Call;

    fn init() -> Self::State {
        None
    }

    fn apply(call: &Call, state: &Self::State) -> (bool, Self::State) {
        let answer = call.answer.as_ref().map(|(_, answer)| answer);
        let Request::Write(value, expect) = &call.request else {
            return (answer == Some(&Answer::Read(state.clone())), state.clone());
        };
        let holds = match expect {
            Expect::Anything => true,
            Expect::Absent => state.is_none(),
            Expect::Value(expected, _) => state.as_ref() == Some(expected),
        };
        let is_valid =
            answer.is_none_or(|it| holds != (*it == Answer::Write(Outcome::ConditionFailed)));
        (
            is_valid,
            if holds && is_valid { value } else { state }.clone(),
        )
    }
}

/// `stored` is each node's versions, by key and then by timestamp.
pub(super) fn check(calls: &[Call], stored: &[Version]) -> Result<(), String> {
    let read = calls.iter().filter_map(|call| match &call.answer {
        Some((_, Answer::Read(value))) => value.as_ref(),
        _ => None,
    });
    let seen = BTreeSet::from_iter(stored.iter().flat_map(|it| &it.value).chain(read));
    let deletions = stored.windows(2).filter(|pair| pair[1].value.is_none());
    let deleted = BTreeSet::from_iter(deletions.flat_map(|pair| &pair[0].value));
    // Each write without an answer doubles the search, so those that left no trace are left out.
    let matters = |call: &&Call| match &call.request {
        _ if call.answer.is_some() => true,
        Request::Write(Some(value), _) => seen.contains(value),
        Request::Write(None, Expect::Value(value, _)) => deleted.contains(value),
        Request::Write(None, Expect::Anything) => true,
        Request::Write(None, Expect::Absent) | Request::Read => false,
    };
    for key in BTreeSet::from_iter(calls.iter().filter(matters).map(|call| call.key)) {
        let calls = calls.iter().filter(matters).filter(|call| call.key == key);
        let mut actions = Vec::new();
        for (client, call) in calls.enumerate() {
            // A write that got no answer may take effect at any later time.
            let ended = call.answer.as_ref().map_or(u64::MAX, |(at, _)| *at);
            actions.push(((call.began, 1), (client, Action::Call(call.clone()))));
            actions.push(((ended, 0), (client, Action::Response(call.clone()))));
        }
        actions.sort_by_key(|(time, _)| *time);
        let history = History::from_actions(actions.into_iter().map(|it| it.1).collect());
        if !WGLChecker::<Register>::is_linearizable(history) {
            return Err(format!("the history of key {key:#x} is not linearizable"));
        }
    }
    Ok(())
}
