//! Reads and writes through any node, and the record of what each was told.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{self, Receiver};
use turnwheel::kv::{Timestamp, Version};

use super::world::World;
use crate::host::Host;
use crate::replica::{Condition, Input, Outcome, Tag, Tags, Write};

/// Two in each of three ranges.
const KEYS: [u8; 6] = [0x10, 0x20, 0x70, 0x80, 0xd0, 0xe0];
const PATIENCE_MS: u64 = 3000;
/// For one key on one node. The checker's time doubles with each call that overlaps the others.
const MAX_WAITING: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Request {
    Read,
    /// No two writes have the same value. `None` deletes.
    Write(Option<Bytes>, Expect),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expect {
    Anything,
    Absent,
    Value(Bytes, Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    Read(Option<Bytes>),
    Write(Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    node: usize,
    pub key: u8,
    pub request: Request,
    /// A call that begins at some time comes after every answer of that time.
    pub began: u64,
    pub answer: Option<(u64, Answer)>,
}

enum Waiting {
    Read(Receiver<()>, Arc<Host>),
    Write(Receiver<Outcome>),
}

#[derive(Default)]
pub(super) struct Clients {
    pub calls: Vec<Call>,
    /// With positions in `calls`.
    waiting: Vec<(usize, Waiting)>,
    last_read: BTreeMap<u8, Expect>,
}

impl Clients {
    pub fn maybe_begin(&mut self, world: &mut World) {
        let (node, key) = (world.any_node(), world.random.choice(KEYS).unwrap());
        let value = Some(Bytes::from(format!("{:>60}", self.calls.len())));
        let last_read = self.last_read.get(&key).cloned().unwrap_or(Expect::Absent);
        let request = match world.random.u8(..50) {
            0..10 => Request::Read,
            10..15 => Request::Write(value, Expect::Anything),
            15..18 => Request::Write(value, last_read),
            18 => Request::Write(None, last_read),
            _ => return,
        };
        // Mostly they wait for a paused node to wake, when it is likeliest to answer wrongly.
        if world.machines[node].is_paused && world.random.u8(..8) > 0 {
            return;
        }
        let waiting = self.waiting.iter().map(|it| &self.calls[it.0]);
        let waiting = waiting.filter(|it| (it.node, it.key) == (node, key));
        // Lulls let the ranges go to sleep.
        if world.now % 8000 < 7000 && waiting.count() < MAX_WAITING {
            self.begin(world, node, key, request);
        }
    }

    pub fn read_everything(&mut self, world: &World) {
        for (node, key) in world.nodes().flat_map(|node| KEYS.map(|key| (node, key))) {
            self.begin(world, node, key, Request::Read);
        }
    }

    /// Does nothing if the node is down.
    pub fn begin(&mut self, world: &World, node: usize, key: u8, request: Request) {
        let Some(host) = world.host(node) else {
            return;
        };
        let (input, waiting) = match &request {
            Request::Read => {
                let (client, answer) = oneshot::channel();
                (
                    Input::Read(vec![key].into(), client),
                    Waiting::Read(answer, Arc::clone(host)),
                )
            }
            Request::Write(value, expect) => {
                let (client, answer) = oneshot::channel();
                let write = Write::new(vec![key].into(), value.clone(), expect.condition());
                (Input::Write(write, client), Waiting::Write(answer))
            }
        };
        if host
            .ranges
            .containing(&[key])
            .mailbox
            .try_send(input)
            .is_ok()
        {
            self.waiting.push((self.calls.len(), waiting));
            self.calls.push(Call {
                node,
                key,
                request,
                began: world.now,
                answer: None,
            });
        }
    }

    pub fn poll(&mut self, world: &World) {
        self.waiting.retain_mut(|(position, waiting)| {
            let call = &mut self.calls[*position];
            let answer = match waiting {
                Waiting::Write(answer) => answer.try_recv().map(Answer::Write),
                Waiting::Read(answer, host) => answer.try_recv().map(|()| {
                    let found = host.store.users.get(&[call.key], Timestamp::MAX).unwrap();
                    let expect = found.clone().map(|(value, at)| Expect::Value(value, at));
                    self.last_read
                        .insert(call.key, expect.unwrap_or(Expect::Absent));
                    Answer::Read(found.map(|(value, _)| value))
                }),
            };
            call.answer = answer.clone().ok().map(|answer| (world.now, answer));
            answer == Err(TryRecvError::Empty) && world.now < call.began + PATIENCE_MS
        });
    }

    pub fn are_done(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Each acknowledged write is stored. Each other version is of a write that got no answer.
    pub fn check_stored(&self, stored: &[Version]) {
        let mut unexplained = stored.to_vec();
        let mut in_doubt = Vec::new();
        for call in &self.calls {
            match (&call.request, call.written_at()) {
                (Request::Write(value, _), Some(timestamp)) => {
                    let is_it = |it: &Version| {
                        (it.key[0], it.timestamp, &it.value) == (call.key, timestamp, value)
                    };
                    let position = unexplained.iter().position(is_it);
                    unexplained.swap_remove(position.unwrap_or_else(|| panic!("lost {call:?}")));
                }
                (Request::Write(value, _), None) if call.answer.is_none() => {
                    in_doubt.push((call.key, value));
                }
                _ => {}
            }
        }
        for version in unexplained {
            let write = (version.key[0], &version.value);
            let position = in_doubt.iter().position(|&it| it == write);
            in_doubt.swap_remove(position.unwrap_or_else(|| panic!("nobody wrote {version:?}")));
        }
    }
}

impl Call {
    pub fn written_at(&self) -> Option<Timestamp> {
        match self.answer {
            Some((_, Answer::Write(Outcome::Written(timestamp)))) => Some(timestamp),
            _ => None,
        }
    }
}

impl Expect {
    fn condition(&self) -> Option<Condition> {
        let (if_match, if_none_match) = match *self {
            Self::Anything => return None,
            Self::Absent => (None, Some(Tags::Any)),
            Self::Value(_, written) => (Some(Tags::OneOf(vec![Tag(written)])), None),
        };
        Some(Condition {
            if_match,
            if_none_match,
        })
    }
}
