//! What all of a pool's threads have in common: a name, a stack, and the host's hooks.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::scheduler::affinity::os;
use crate::scheduler::observe::WatchedThread;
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
    /// The thread that fires timers and ticks, and starts those of the blocking lane.
    Timer,
    /// The thread of the blocking lane with this number. Numbers from
    /// [`blocking_threads`](crate::Builder::blocking_threads) up are those that a rangefeed adds.
    Blocking(usize),
}

thread_local! {
    /// Thread-locals are dropped newest first, so this outlasts the host's if it is used before them.
    static KEPT_TO_THE_END: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Drops `value` when nothing of the host's is left to run on this thread. The first call must come
/// before any code of the host's.
pub(super) fn keep_to_the_end(value: impl Any) {
    KEPT_TO_THE_END.with_borrow_mut(|kept| kept.push(Box::new(value)));
}

type Hook = Arc<dyn Fn(ThreadKind) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Spawner {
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
        let (role, suffix) = match kind {
            ThreadKind::Worker(number) => (Role::Worker, format!("-{number}")),
            ThreadKind::Timer => (service(handle), "-timer".to_owned()),
            ThreadKind::Blocking(number) => (service(handle), format!("-job{number}")),
        };
        let mut watched = WatchedThread::new(&handle.shared().reporter.callbacks);
        let spawner = self.clone();
        self.start(handle, role, &suffix, move |handle| {
            keep_to_the_end(());
            let _held = prepare();
            call(handle, "the on_thread_start hook", spawner.on_start, kind);
            body(handle);
            call(handle, "the on_thread_stop hook", spawner.on_stop, kind);
            watched.begin_ending();
            keep_to_the_end(watched);
        })
    }

    /// The thread that looks for stalls calls no hooks, as it has to report them.
    pub(super) fn spawn_watch(
        &self,
        handle: &Handle,
        body: impl FnOnce(&Handle) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        self.start(handle, service(handle), "-watch", body)
    }

    fn start(
        &self,
        handle: &Handle,
        role: Role,
        suffix: &str,
        body: impl FnOnce(&Handle) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let prefix = &handle.shared().config.thread_name;
        let mut builder = thread::Builder::new().name(format!("{prefix}{suffix}"));
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let (name, handle) = (short_name(prefix, suffix), handle.clone());
        builder.spawn(move || {
            os::name_thread(&name);
            role.assume();
            body(&handle);
        })
    }
}

fn service(handle: &Handle) -> Role {
    let scheduler = handle.shared().ready.table.tag;
    Role::Service { scheduler }
}

fn call(handle: &Handle, what: &'static str, hook: Option<Hook>, kind: ThreadKind) {
    let reporter = &handle.shared().reporter;
    if let Some(hook) = hook {
        (reporter.callbacks).watch(what, || reporter.shield(move || hook(kind)));
    }
}

/// Cuts the prefix, as it is the suffix that tells the threads apart.
fn short_name(prefix: &str, suffix: &str) -> String {
    let room = NAME_BYTES.saturating_sub(suffix.len());
    let kept = (0..=room).rev().find_map(|end| prefix.get(..end));
    format!("{}{suffix}", kept.unwrap_or_default())
}
