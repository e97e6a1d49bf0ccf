//! The node as its clients and its operator see it.

mod api;
mod crashes;
mod feeds;
#[path = "../../../../tests/oracle/mod.rs"]
mod oracle;
mod overload;
mod process;
mod support;
mod upgrade;
