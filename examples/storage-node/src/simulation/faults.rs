//! Chooses what goes wrong, and when it ends. Faults overlap.

use super::network::Weather;
use super::world::World;

#[derive(Clone, Copy)]
enum Event {
    Crash(usize),
    Start(usize),
    Wipe(usize),
    /// The node wakes, still cut off, to late copies of the last messages that it got.
    Thaw(usize),
    Reconnect(usize),
    CalmNetwork,
    QuickDisk(usize),
}

#[derive(Default)]
pub(super) struct Faults {
    pub wipes: usize,
    next_fault_at: u64,
    planned: Vec<(u64, Event)>,
}

impl Faults {
    pub fn step(&mut self, world: &mut World) {
        if world.now >= self.next_fault_at {
            self.next_fault_at = world.now + world.random.u64(500..5000);
            self.begin_one(world);
        }
        let now = world.now;
        for (_, event) in Vec::from_iter(self.planned.extract_if(.., |(at, _)| *at <= now)) {
            self.carry_out(event, world);
        }
    }

    pub fn end(&mut self, world: &mut World) {
        self.planned.clear();
        world.network.cut.clear();
        world.network.weather = Weather::default();
        for node in world.nodes() {
            if world.host(node).is_some_and(|it| it.standing.is_leaving()) {
                world.crash(node);
            }
            let machine = &mut world.machines[node];
            (machine.is_paused, machine.extra_fsync_ms) = (false, 0);
            machine.disk.fail_after(None);
            world.start(node);
        }
    }

    fn begin_one(&mut self, world: &mut World) {
        let mut nodes = Vec::from_iter(world.nodes());
        world.random.shuffle(&mut nodes);
        let (node, second, third) = (nodes[0], nodes[1], nodes[2]);
        let (now, random) = (world.now, &mut world.random);
        let (soon, end) = (now + random.u64(..400), now + random.u64(400..5000));
        let plan = match random.u8(..12) {
            0 => vec![(now, Event::Crash(node)), (end, Event::Start(node))],
            1 => {
                let crashes = nodes.iter().map(|&it| (now, Event::Crash(it)));
                let starts = nodes.iter().map(|&it| (soon, Event::Start(it)));
                crashes.chain(starts).collect()
            }
            2 => vec![(now, Event::Wipe(node)), (soon, Event::Start(node))],
            // One node misses writes. Then one that has them is wiped, while another is down.
            3 => vec![
                (now, Event::Crash(node)),
                (end, Event::Wipe(second)),
                (end, Event::Crash(third)),
                (end, Event::Start(node)),
                (end, Event::Start(second)),
                (end + 4000, Event::Start(third)),
            ],
            4 | 5 => {
                let end = end + 1500;
                world.machines[node].is_paused = true;
                world.set_isolated(node, true);
                vec![
                    (end, Event::Thaw(node)),
                    (end + 300, Event::Reconnect(node)),
                ]
            }
            6 => {
                let links = nodes.iter().flat_map(|&it| [(it, node), (node, it)]);
                world
                    .network
                    .cut
                    .extend(links.filter(|_| random.u8(..4) > 0));
                vec![(end, Event::Reconnect(node))]
            }
            7 => {
                world.network.weather = Weather {
                    lost: random.u8(..25),
                    repeated: random.u8(..25),
                    delayed: random.u8(..25),
                };
                vec![(end + 3000, Event::CalmNetwork)]
            }
            8 => {
                world.machines[node].disk.fail_after(Some(random.u32(..4)));
                vec![(end, Event::Crash(node)), (end, Event::Start(node))]
            }
            9 => {
                world.machines[node].extra_fsync_ms = random.u64(..1500);
                vec![(end, Event::QuickDisk(node))]
            }
            _ => {
                if let Some(host) = world.host(node) {
                    host.begin_to_leave();
                }
                vec![(soon, Event::Crash(node)), (end, Event::Start(node))]
            }
        };
        self.planned.extend(plan);
        // Each fault comes with a clock that jumps, forward or back.
        let skewed = world.any_node();
        world.machines[skewed].clock_error_ms = world.random.i64(-10_000..10_000);
    }

    fn carry_out(&mut self, event: Event, world: &mut World) {
        match event {
            Event::Crash(node) => world.crash(node),
            Event::Start(node) => world.start(node),
            Event::Wipe(node) => {
                // Nothing survives the loss of a majority's disks.
                let mut others = world.nodes().filter(|&other| other != node);
                if others.all(|other| world.machines[other].has_the_data) {
                    world.wipe(node);
                    self.wipes += 1;
                }
            }
            Event::Thaw(node) => {
                world.machines[node].is_paused = false;
                world.network.echo(world.now, node, &mut world.random);
            }
            Event::Reconnect(node) => world.set_isolated(node, false),
            Event::CalmNetwork => world.network.weather = Weather::default(),
            Event::QuickDisk(node) => world.machines[node].extra_fsync_ms = 0,
        }
    }
}
