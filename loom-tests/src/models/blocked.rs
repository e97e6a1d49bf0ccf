//! One run blocks until another processor has run, so work that it strands is a deadlock.

use std::sync::Arc;
use std::time::Duration;

use crate::harness::*;
use crate::scheduler::{
    Context, Events, GroupOptions, Handle, Processor, ProcessorId, ProcessorOptions, mailbox,
};
use crate::wait::Signal;

const A: Events = Events::USER_0;

/// Raises its signal when it gets `USER_0`, and then ends the model's scheduler.
#[derive(Default)]
pub struct Last(Arc<Signal>);

impl Last {
    fn end(&mut self, cx: &mut Context<'_>) {
        // The point is made; the shutdown has models of its own.
        loom::skip_branch();
        self.0.raise();
        shut_down(cx.handle());
    }
}

impl Processor for Last {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(A) {
            self.end(cx);
        }
        Events::empty()
    }
}

/// The blocker and the processor that it waits for, both of the first shard.
type Pair = [ProcessorId; 2];

#[derive(Clone, Copy)]
struct Scene {
    set_up: fn(&Handle, Pair),
    from_outside: fn(&Handle, Pair),
    /// What the blocker does before it blocks.
    from_run: fn(&mut Context<'_>, ProcessorId),
}

const TWO_POSTS: Scene = Scene {
    set_up: |_, _| {},
    from_outside: |handle, pair| pair.iter().for_each(|&id| handle.schedule(id, A).unwrap()),
    from_run: |_, _| {},
};
const BROADCAST: Scene = Scene {
    from_outside: |handle, _| handle.broadcast(A),
    ..TWO_POSTS
};
const POST_FROM_RUN: Scene = Scene {
    from_outside: |handle, [blocker, _]| handle.schedule(blocker, A).unwrap(),
    from_run: |cx, other| cx.schedule(other, A).unwrap(),
    ..TWO_POSTS
};

impl Scene {
    fn register(self, handle: &Handle) -> Pair {
        let (home, ran) = (ProcessorOptions::new().shard(0), Arc::<Signal>::default());
        let waiting = handle.reserve(home.clone()).unwrap();
        let other = handle.register_with(home, Last(ran.clone())).unwrap();
        let blocker = move |events: Events, cx: &mut Context<'_>| {
            if events.contains(A) {
                (self.from_run)(cx, other);
                ran.wait(None);
            }
            Events::empty()
        };
        let pair = [waiting.start(blocker).unwrap(), other];
        (self.set_up)(handle, pair);
        pair
    }

    /// Three threads from the start would be too many interleavings, so the two halves go apart:
    /// one worker on its way to sleep, and both woken from it.
    fn strands_nothing(self, preemptions: usize) {
        explore(preemptions, &[()], move || {
            limit_stale_reads(1);
            let (handle, [first, second]) = scheduler();
            let pair = self.register(&handle);
            let second = start(&handle, second);
            (self.from_outside)(&handle, pair);
            first.work(&handle);
            second.join().unwrap();
        });
        explore(preemptions - 1, &[()], move || {
            limit_stale_reads(1);
            let (handle, workers) = scheduler::<2>();
            let pair = self.register(&handle);
            let workers = unexplored(|| start_asleep(&handle, workers));
            (self.from_outside)(&handle, pair);
            for worker in workers {
                worker.join().unwrap();
            }
        });
    }
}

fn move_to_new_group(handle: &Handle, id: ProcessorId, is_background: bool) {
    let group = handle.create_group(GroupOptions::new().background(is_background));
    handle.set_group(id, &group.unwrap()).unwrap();
}

#[test]
fn single_posts() {
    TWO_POSTS.strands_nothing(2);
}

#[test]
fn a_bulk_post() {
    let scene = Scene {
        from_outside: |handle, pair| assert_eq!(handle.schedule_many(&pair, A), 2),
        ..TWO_POSTS
    };
    scene.strands_nothing(2);
}

#[test]
fn a_broadcast() {
    BROADCAST.strands_nothing(2);
}

#[test]
fn a_post_from_the_run() {
    POST_FROM_RUN.strands_nothing(2);
}

#[test]
fn a_send_from_the_run() {
    let scene = Scene {
        from_run: |cx, other| {
            let (sender, _receiver) = mailbox::Builder::new(1).build(cx.handle(), other, A);
            sender.try_send(()).unwrap();
        },
        ..POST_FROM_RUN
    };
    scene.strands_nothing(1);
}

#[test]
fn a_request_from_the_run() {
    let scene = Scene {
        from_run: |cx, other| drop(cx.handle().request(other, Last::end).unwrap()),
        ..POST_FROM_RUN
    };
    scene.strands_nothing(1);
}

#[test]
fn a_post_from_the_run_to_another_group() {
    let scene = Scene {
        set_up: |handle, [_, other]| move_to_new_group(handle, other, false),
        ..POST_FROM_RUN
    };
    scene.strands_nothing(1);
}

#[test]
fn a_broadcast_to_a_background_group() {
    let scene = Scene {
        set_up: |handle, [_, other]| move_to_new_group(handle, other, true),
        ..BROADCAST
    };
    scene.strands_nothing(1);
}

/// The workers are asleep, searching or in the blocked run when they first have to sort.
#[test]
fn a_post_to_the_first_group_ever() {
    let scene = Scene {
        from_outside: |handle, [blocker, other]| {
            handle.schedule(blocker, A).unwrap();
            move_to_new_group(handle, other, true);
            handle.schedule(other, A).unwrap();
        },
        ..TWO_POSTS
    };
    scene.strands_nothing(1);
}

/// A short sleep makes the first worker spin after its next run. While it does, the producer
/// counts on it and lets the other sleep on.
#[test]
fn posts_that_a_spinning_worker_finds() {
    explore(2, &[()], || {
        limit_stale_reads(1);
        let (handle, workers) = spinning_scheduler::<2>(Duration::from_micros(2));
        let (pair, started) = (TWO_POSTS.register(&handle), Arc::<Signal>::default());
        let signal = Arc::clone(&started);
        let opener = move |events: Events, _: &mut Context<'_>| {
            if events.contains(A) {
                end_set_up();
                signal.raise();
            }
            Events::empty()
        };
        let opener = handle.register_with(ProcessorOptions::new().shard(0), opener);
        begin_set_up();
        let workers = start_asleep(&handle, workers);
        handle.schedule(opener.unwrap(), A).unwrap();
        started.wait(None);
        (TWO_POSTS.from_outside)(&handle, pair);
        for worker in workers {
            worker.join().unwrap();
        }
    });
}
