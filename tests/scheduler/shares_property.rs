//! Random shares, costs, placements, moves and stops, from a seed. After each round of changes the
//! shares must hold again, and every processor must run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use turnwheel::{Context, Events, Group, GroupOptions, Handle, ProcessorId, Stepper};

use crate::support::*;
use crate::tenants::*;

struct Member {
    id: ProcessorId,
    group: usize,
    runs: Arc<AtomicUsize>,
}

struct World {
    random: Rng,
    handle: Handle,
    /// The first is background.
    groups: Vec<Group>,
    members: Vec<Member>,
}

impl World {
    fn add(&mut self, group: usize, shard: usize) {
        let (runs, longest) = (Arc::<AtomicUsize>::default(), 1 << self.random.u32(0..7));
        let (counted, mut random) = (Arc::clone(&runs), self.random.fork());
        let processor = move |_: Events, cx: &mut Context<'_>| {
            counted.fetch_add(1, Relaxed);
            spend(cx, random.u32(1..=longest));
            // Both ways of staying ready.
            match random.bool() {
                true => A,
                false => cx.handle().schedule(cx.id(), A).map_or(DONE, |()| DONE),
            }
        };
        let options = member(&self.groups[group]).shard(shard);
        let id = self.handle.register_with(options, processor).unwrap();
        self.handle.schedule(id, A).unwrap();
        self.members.push(Member { id, group, runs });
    }

    fn change(&mut self) {
        let group = self.random.usize(..self.groups.len());
        let member = self.random.usize(..self.members.len());
        match self.random.u8(..8) {
            0 => (self.groups[group].set_shares(self.random.u32(20..=1000))).unwrap(),
            1 => self
                .handle
                .stop(self.members.swap_remove(member).id)
                .unwrap(),
            2 => self.handle.broadcast(B),
            _ => {
                let member = &mut self.members[member];
                member.group = group;
                self.handle
                    .set_group(member.id, &self.groups[group])
                    .unwrap();
            }
        }
    }

    /// A group can use no more than a worker for each of its processors.
    fn top_up(&mut self) {
        for group in 0..self.groups.len() {
            let count = self.members.iter().filter(|it| it.group == group).count();
            let (only_shard, spread) = (self.random.usize(..8), self.random.bool());
            for number in count..2 * self.handle.workers() + self.random.usize(..12) {
                self.add(group, only_shard + number * usize::from(spread));
            }
        }
    }

    fn check(&self, stepper: &mut Stepper) {
        self.members.iter().for_each(|it| it.runs.store(0, Relaxed));
        let parts = parts(stepper, &self.groups, 150 * MS);
        let total: u32 = self.groups[1..].iter().map(Group::shares).sum();
        for (number, (group, part)) in self.groups.iter().zip(&parts).enumerate() {
            let (due, tolerance) = match number {
                0 => (0.01, 0.006),
                _ => (0.99 * f64::from(group.shares()) / f64::from(total), 0.03),
            };
            assert!(
                (part - due).abs() < tolerance,
                "{parts:?} for {:?}",
                self.groups
            );
        }
        let have_all_run = || self.members.iter().all(|it| it.runs.load(Relaxed) > 0);
        let starves = (0..1000).all(|_| !have_all_run() && !stepper.run_until_idle(500));
        assert!(!starves, "a processor never ran");
    }
}

#[test]
fn shares_hold_and_nothing_starves_through_random_changes() {
    seeds::for_each_seed(12, |seed| {
        let mut random = Rng::with_seed(seed);
        let mut stepper = pool(random.usize(1..=4)).build_stepped(seed).unwrap();
        stepper.shuffle(random.bool());
        let handle = stepper.handle();
        let background = handle.create_group(GroupOptions::new().background(true));
        let mut groups = vec![background.unwrap(), handle.default_group()];
        groups.extend((0..random.u8(1..5)).map(|_| with_shares(&handle, random.u32(20..=1000))));
        let mut world = World {
            random,
            handle,
            groups,
            members: Vec::new(),
        };
        for _ in 0..3 {
            world.top_up();
            world.check(&mut stepper);
            for _ in 0..world.members.len() - 1 {
                world.change();
                assert!(!stepper.run_until_idle(world.random.usize(..20)));
            }
        }
    });
}
