//! What the operating system says about this process, and thread pinning.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use core_affinity::CoreId;
use cpu_time::{ProcessTime, ThreadTime};

/// Whether [`resident_bytes`] works on this platform.
pub const REPORTS_MEMORY: bool = cfg!(target_os = "linux");

/// CPU time used so far by all threads.
pub fn process_cpu() -> Result<Duration> {
    Ok(ProcessTime::try_now()
        .context("cannot read the process's CPU time")?
        .as_duration())
}

/// CPU time used so far by the calling thread.
pub fn thread_cpu() -> Result<Duration> {
    Ok(ThreadTime::try_now()
        .context("cannot read the thread's CPU time")?
        .as_duration())
}

/// CPU time used so far by all threads but the caller.
pub fn other_threads_cpu() -> Result<Duration> {
    let own = thread_cpu()?;
    Ok(process_cpu()?.saturating_sub(own))
}

/// CPU time as a percentage of one core.
pub fn cpu_percent(cpu: Duration, elapsed: Duration) -> f64 {
    100.0 * cpu.as_secs_f64() / elapsed.as_secs_f64().max(1e-9)
}

/// The size of the process's resident set.
pub fn resident_bytes() -> Result<u64> {
    let kibibytes: u64 = proc_field("/proc/self/status", "VmRSS")
        .and_then(|value| value.strip_suffix("kB")?.trim().parse().ok())
        .context("resident memory is unavailable without /proc")?;
    Ok(kibibytes * 1024)
}

/// The CPU's model name, or failing that its architecture.
pub fn cpu_name() -> String {
    proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// How many threads can run at once.
pub fn cpu_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The cores that the calling thread may use; none where the system refuses pinning.
pub fn pinnable_cores() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let Some(&first) = cores.first() else {
        return Vec::new();
    };
    match thread::spawn(move || core_affinity::set_for_current(first)).join() {
        Ok(true) => cores.iter().map(|core| core.id).collect(),
        _ => Vec::new(),
    }
}

/// Pins the calling thread to one of [`pinnable_cores`].
pub fn pin(core: usize) {
    core_affinity::set_for_current(CoreId { id: core });
}
