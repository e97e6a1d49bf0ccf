//! Rangefeeds and the in-memory store, through the public API.

#![cfg(feature = "memstore")]

#[path = "../oracle/mod.rs"]
mod oracle;
#[path = "../common/seeds.rs"]
mod seeds;
mod support;

mod budget;
mod catch_up;
mod memstore;
mod oracle_rules;
mod processor;
mod pushing;
mod registrations;
mod resolved;
mod scenarios;
mod simulation;
