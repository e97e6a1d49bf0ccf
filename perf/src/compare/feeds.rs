//! The rangefeed workloads.

use super::catalog::Workload;

pub const WORKLOADS: &[Workload] = &[];
