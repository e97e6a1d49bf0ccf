//! What all of a pool's threads have in common: a name, a stack, and the host's hooks.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::scheduler::affinity::os;
use crate::scheduler::report::contain;
use crate::scheduler::role::Role;
use crate::scheduler::{BuildError, Handle};

/// Linux keeps this many bytes of a thread's name.
const NAME_BYTES: usize = 15;
const SMALLEST_STACK: usize = 64 << 10;

/// Which of a scheduler's threads a [hook](crate::Builder::on_thread_start) is called on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThreadKind {
    /// The worker with this number.
    Worker(usize),
    /// The thread that fires timers.
    Timer,
    /// The thread of the blocking lane with this number.
    Blocking(usize),
}

type Hook = Arc<dyn Fn(ThreadKind) + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Spawner {
    pub(super) stack_size: Option<usize>,
    pub(super) on_start: Option<Hook>,
    pub(super) on_stop: Option<Hook>,
}

impl Spawner {
    pub(super) fn validate(&self) -> Result<(), BuildError> {
        match self.stack_size {
            Some(..SMALLEST_STACK) => Err(BuildError::InvalidSetting {
                name: "stack_size",
                expected: "at least 64 KiB",
            }),
            _ => Ok(()),
        }
    }

    /// The thread calls `prepare` before the hooks, and holds its result until after them.
    pub(super) fn spawn<T>(
        &self,
        handle: &Handle,
        kind: ThreadKind,
        prepare: impl FnOnce() -> T + Send + 'static,
        body: impl FnOnce(&Handle) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let service = Role::Service {
            scheduler: handle.shared().ready.table.tag,
        };
        let (role, suffix) = match kind {
            ThreadKind::Worker(number) => (Role::Worker, format!("-{number}")),
            ThreadKind::Timer => (service, "-timer".to_owned()),
            ThreadKind::Blocking(number) => (service, format!("-job{number}")),
        };
        let prefix = &handle.shared().config.thread_name;
        let mut builder = thread::Builder::new().name(format!("{prefix}{suffix}"));
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let (name, spawner, handle) = (short_name(prefix, &suffix), self.clone(), handle.clone());
        builder.spawn(move || {
            os::name_thread(&name);
            role.assume();
            let _held = prepare();
            call(&handle, spawner.on_start, kind);
            body(&handle);
            call(&handle, spawner.on_stop, kind);
        })
    }
}

fn call(handle: &Handle, hook: Option<Hook>, kind: ThreadKind) {
    if let Some(hook) = hook
        && let Err(payload) = contain(|| hook(kind))
    {
        handle.shared().reporter.panicked(None, None, payload);
    }
}

/// Cuts the prefix, as it is the suffix that tells the threads apart.
fn short_name(prefix: &str, suffix: &str) -> String {
    let room = NAME_BYTES.saturating_sub(suffix.len());
    let kept = (0..=room).rev().find_map(|end| prefix.get(..end));
    format!("{}{suffix}", kept.unwrap_or_default())
}
