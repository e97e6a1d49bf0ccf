//! The node as its clients and its operator see it.

mod api;
mod changefeeds;
mod conditions;
mod crashes;
mod damage;
mod feeds;
mod history;
mod limits;
mod membership;
#[path = "../../../../tests/oracle/mod.rs"]
mod oracle;
mod overload;
mod process;
mod ranges;
mod serve;
mod support;
mod tables;
mod upgrade;
