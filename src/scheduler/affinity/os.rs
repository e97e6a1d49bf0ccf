//! The calls that only Linux needs. Each is an improvement, so a refusal changes nothing else.

#[cfg(target_os = "linux")]
pub(crate) use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CString;
    use std::fs::File;

    use rustix::fs::{FlockOperation, flock};
    use rustix::thread::{CpuSet, sched_setaffinity, set_name};

    pub(crate) fn allow_cpus(cpus: &[usize]) {
        let mut mask = CpuSet::new();
        cpus.iter().for_each(|&cpu| mask.set(cpu));
        let _ = sched_setaffinity(None, &mask);
    }

    /// An advisory lock, which lasts until the file is closed.
    pub(crate) fn try_lock(file: &File) -> bool {
        flock(file, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    /// Sets the name that `top` shows.
    pub(crate) fn name_thread(name: &str) {
        if let Ok(name) = CString::new(name) {
            let _ = set_name(&name);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    pub(crate) fn allow_cpus(_: &[usize]) {}

    pub(crate) fn try_lock(_: &std::fs::File) -> bool {
        false
    }

    pub(crate) fn name_thread(_: &str) {}
}
