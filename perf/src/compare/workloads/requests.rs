//! `ask-256`: a thread outside the pool keeps 256 requests in flight to 10,000 processors.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use tokio::sync::{mpsc, oneshot};
use turnwheel::{Context, Events, Processor};

use crate::compare::engines::Runtimes;
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Trial, shuffle};

const PROCESSORS: usize = 10_000;
const IN_FLIGHT: usize = 256;

/// Answers with the number of requests that it has had.
#[derive(Default)]
struct Server(Count);

impl Server {
    #[inline]
    fn answer(&mut self) -> u64 {
        self.0.add(1);
        self.0.get()
    }
}

impl Processor for Server {
    fn run(&mut self, _: Events, _: &mut Context<'_>) -> Events {
        Events::empty()
    }
}

/// Millions of answers a second, from one worker.
pub fn ask(trial: &Trial) -> Result<f64> {
    if trial.engine == Engine::Turnwheel {
        let scheduler = trial.turnwheel(1).build()?;
        let handle = scheduler.handle();
        let servers = (0..PROCESSORS).map(|_| handle.register(Server::default()));
        drive(
            trial,
            scheduler,
            servers.collect::<Result<_, _>>()?,
            |&id| Ok(handle.request(id, |server: &mut Server, _| server.answer())?),
            |reply| Ok(reply.wait()?),
        )
    } else {
        let runtimes = Runtimes::start(trial, 1)?;
        let start_server = |_| {
            let (sender, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<u64>>();
            let mut server = Server::default();
            runtimes.spawner.spawn(0, async move {
                while let Some(reply) = requests.recv().await {
                    let _ = reply.send(server.answer());
                }
            });
            sender
        };
        let servers = (0..PROCESSORS).map(start_server).collect();
        drive(
            trial,
            runtimes,
            servers,
            |server| {
                let (promise, reply) = oneshot::channel();
                server.send(promise)?;
                Ok(reply)
            },
            // Only an answer that is still to come pays for getting ready to block.
            |mut reply| Ok(reply.try_recv().or_else(|_| reply.blocking_recv())?),
        )
    }
}

fn drive<Pool, Address, Reply>(
    trial: &Trial,
    pool: Pool,
    mut servers: Vec<Address>,
    ask: impl Fn(&Address) -> Result<Reply>,
    wait: impl Fn(Reply) -> Result<u64>,
) -> Result<f64> {
    shuffle(&mut servers);
    trial.producer(1);
    let settle = |(round, reply): (u64, Reply)| -> Result<()> {
        let answer = wait(reply)?;
        ensure!(answer == round, "expected the answer {round}, got {answer}");
        Ok(())
    };
    let mut in_flight = VecDeque::with_capacity(IN_FLIGHT);
    let (rate, rounds) = trial.repeat(PROCESSORS, |round| {
        for server in &servers {
            if in_flight.len() == IN_FLIGHT {
                in_flight.pop_front().map_or(Ok(()), settle)?;
            }
            in_flight.push_back((round, ask(server)?));
        }
        Ok(())
    })?;
    in_flight.into_iter().try_for_each(settle)?;
    drop(pool);
    tally::audit(PROCESSORS, rounds..=rounds)?;
    Ok(rate)
}
