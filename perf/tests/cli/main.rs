//! Runs the built program as its users do. Nothing here asserts a speed.

mod chart;
mod compare;
mod load;
mod program;
mod recording;
mod replay;
mod sizing;
mod tenants;
mod trace_formats;
