//! One node's threads. They run one at a time, when they are given a turn, so a seed repeats itself.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::system::Threads;

pub(super) struct Turns {
    epoch: Instant,
    elapsed: Mutex<Duration>,
    threads: Mutex<Vec<Parked>>,
}

struct Parked {
    woken: Arc<Woken>,
    deadline: Instant,
    resume: Sender<()>,
    /// It sends its next deadline, and hangs up when it ends.
    parks: Receiver<Instant>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Woken(Mutex<bool>);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        *self.0.lock() = true;
    }
}

thread_local! {
    static OWN: OnceCell<(Arc<Woken>, Receiver<()>, Sender<Instant>)> = const { OnceCell::new() };
}

impl Turns {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            epoch: Instant::now(),
            elapsed: Mutex::default(),
            threads: Mutex::default(),
        })
    }

    /// Gives a turn to each thread that was woken or is due. A panic in one comes out here.
    pub fn step(&self, now_ms: u64) {
        *self.elapsed.lock() = Duration::from_millis(now_ms);
        let threads = std::mem::take(&mut *self.threads.lock());
        for mut parked in threads {
            if std::mem::take(&mut *parked.woken.0.lock()) || parked.deadline <= self.now() {
                parked.resume.send(()).unwrap();
                let Ok(deadline) = parked.parks.recv() else {
                    parked.thread.join().unwrap();
                    continue;
                };
                parked.deadline = deadline;
            }
            self.threads.lock().push(parked);
        }
    }

    /// Unwinds each thread from where it is parked.
    pub fn kill(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        for Parked { resume, thread, .. } in threads {
            drop(resume);
            let _ = thread.join();
        }
    }
}

impl Threads for Turns {
    fn spawn(&self, _: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let ((resume, resumed), (park, parks)) = (channel(), channel());
        let woken = Arc::<Woken>::default();
        let own = Arc::clone(&woken);
        let thread = thread::spawn(move || {
            if resumed.recv().is_ok() {
                OWN.with(|cell| _ = cell.set((own, resumed, park)));
                body();
            }
        });
        self.threads.lock().push(Parked {
            woken,
            deadline: self.epoch,
            resume,
            parks,
            thread,
        });
        Ok(())
    }

    fn now(&self) -> Instant {
        self.epoch + *self.elapsed.lock()
    }

    fn waker(&self) -> Waker {
        OWN.with(|own| Arc::clone(&own.get().unwrap().0).into())
    }

    fn park_until(&self, deadline: Instant) {
        OWN.with(|own| {
            let (_, resumed, park) = own.get().unwrap();
            if park.send(deadline).is_err() || resumed.recv().is_err() {
                std::panic::resume_unwind(Box::new("killed"));
            }
        });
    }
}
