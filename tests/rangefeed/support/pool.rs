use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use turnwheel::{Builder, Handle, Pinning, Scheduler, Stepper};

const MAX_STEPS: usize = 2_000_000;
const WATCHDOG: Duration = Duration::from_secs(120);

enum Engine {
    Stepped(RefCell<Stepper>),
    Threads(Scheduler),
}

/// A scheduler in step mode or on threads, with one way to wait for either.
#[derive(Clone)]
pub struct Pool(Rc<Engine>);

impl Pool {
    pub fn stepped(seed: u64) -> Self {
        Self::stepped_with(Scheduler::builder().workers(2), seed)
    }

    pub fn stepped_with(builder: Builder, seed: u64) -> Self {
        let stepper = builder.build_stepped(seed).unwrap();
        Self(Rc::new(Engine::Stepped(RefCell::new(stepper))))
    }

    pub fn threads(workers: usize) -> Self {
        let builder = Scheduler::builder().workers(workers).pinning(Pinning::Off);
        Self(Rc::new(Engine::Threads(builder.build().unwrap())))
    }

    pub fn handle(&self) -> Handle {
        match &*self.0 {
            Engine::Stepped(stepper) => stepper.borrow().handle(),
            Engine::Threads(scheduler) => scheduler.handle(),
        }
    }

    /// Lets the scheduler make some progress. False if it is known to be idle.
    pub fn step(&self) -> bool {
        match &*self.0 {
            Engine::Stepped(stepper) => stepper.borrow_mut().step(),
            Engine::Threads(_) => {
                thread::yield_now();
                true
            }
        }
    }

    /// Waits for `done`. On threads, only the watchdog limits the wait.
    #[track_caller]
    pub fn until(&self, mut done: impl FnMut() -> bool) {
        let (mut steps, mut idle_polls) = (0, 0);
        while !done() {
            if matches!(*self.0, Engine::Stepped(_)) {
                steps += 1;
                assert!(steps < MAX_STEPS, "the scheduler is busy but gets nowhere");
            }
            // `done` may do the work itself, as when it reads one event at a time.
            idle_polls = if self.step() { 0 } else { idle_polls + 1 };
            assert!(
                idle_polls < 10_000,
                "the scheduler is idle, yet the wait goes on"
            );
        }
    }

    fn stepper(&self) -> &RefCell<Stepper> {
        match &*self.0 {
            Engine::Stepped(stepper) => stepper,
            Engine::Threads(_) => panic!("this needs step mode"),
        }
    }

    #[track_caller]
    pub fn run_until_idle(&self) {
        assert!(self.stepper().borrow_mut().run_until_idle(MAX_STEPS));
    }

    /// Moves a stepped scheduler's clock. On threads it moves by itself.
    pub fn advance(&self, by: Duration) {
        if let Engine::Stepped(stepper) = &*self.0 {
            stepper.borrow_mut().advance(by);
        }
    }
}

/// Runs `test` in step mode, and then as [`on_threads`] does.
pub fn on_every_pool(test: fn(Pool)) {
    for seed in 0..3 {
        watch(format!("step mode, seed {seed}"), move || {
            test(Pool::stepped(seed))
        });
    }
    on_threads(test);
}

/// Runs `test` with one worker, two, and more workers than CPUs, each under a watchdog.
pub fn on_threads(test: fn(Pool)) {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    for workers in [1, 2, cpus + 2] {
        watch(format!("{workers} workers"), move || {
            test(Pool::threads(workers))
        });
    }
}

fn watch(setting: String, test: impl FnOnce() + Send + 'static) {
    let (finish, finished) = mpsc::channel();
    thread::spawn(move || {
        test();
        finish.send(()).unwrap();
    });
    match finished.recv_timeout(WATCHDOG) {
        Ok(()) => {}
        Err(RecvTimeoutError::Timeout) => panic!("hung with {setting}"),
        Err(RecvTimeoutError::Disconnected) => panic!("failed with {setting}"),
    }
}
