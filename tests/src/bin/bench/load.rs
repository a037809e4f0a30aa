//! The load generator: a thread for each connection, all on one core, each with one request in flight.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use lazuli_tests::{Client, PATIENCE, Response, Server};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Cores {
    server: usize,
    client: usize,
}

impl Cores {
    /// Picks the first and last cores that we may use, and moves this thread to the client's.
    pub fn take() -> Result<Self> {
        let [server, .., client] = lazuli_hal::runtime::cores()?[..] else { bail!("the benchmark needs two cores") };
        pin(client)?;
        Ok(Self { server, client })
    }

    /// Runs `work` on the server's core, where any process that it starts will stay.
    pub fn on_server<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        pin(self.server)?;
        let outcome = work();
        pin(self.client)?;
        outcome
    }

    pub fn move_to_client(self, thread: Pid) -> nix::Result<()> {
        pin_thread(thread, self.client)
    }
}

fn pin(core: usize) -> nix::Result<()> {
    pin_thread(Pid::from_raw(0), core)
}

fn pin_thread(thread: Pid, core: usize) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(core)?;
    sched_setaffinity(thread, &only)
}

/// A numbered series of requests.
pub trait Work: Sync {
    /// `buffer` is the body of the last answer, and may be used again.
    fn send(&self, client: &mut Client, number: u64, buffer: Vec<u8>) -> io::Result<Response>;
    fn is_right(&self, number: u64, response: &Response) -> bool;
}

/// Work whose every answer must be a success that holds `expected` at least so many times.
pub fn expecting(
    expected: (&'static str, usize),
    send: impl Fn(&mut Client, u64) -> io::Result<Response> + Sync,
) -> impl Work {
    Expecting(expected, send)
}

struct Expecting<F>((&'static str, usize), F);

impl<F: Fn(&mut Client, u64) -> io::Result<Response> + Sync> Work for Expecting<F> {
    fn send(&self, client: &mut Client, number: u64, _: Vec<u8>) -> io::Result<Response> {
        self.1(client, number)
    }

    fn is_right(&self, _: u64, response: &Response) -> bool {
        let (text, times) = self.0;
        (200..300).contains(&response.status) && response.text().matches(text).count() >= times
    }
}

/// Requests start at number `first`. They go on for `time`, but always reach `least` and never pass `end`.
#[derive(Clone, Copy)]
pub struct Plan {
    pub connections: usize,
    pub time: Duration,
    pub first: u64,
    pub least: u64,
    pub end: u64,
}

impl Plan {
    pub fn timed(connections: usize, seconds: f64) -> Self {
        Self { connections, time: Duration::from_secs_f64(seconds), first: 0, least: 1, end: u64::MAX }
    }

    pub fn exactly(connections: usize, first: u64, end: u64) -> Self {
        Self { connections, time: Duration::ZERO, first, least: end, end }
    }
}

pub struct Figures {
    /// Numbered from the plan's first, with no gaps.
    pub requests: u64,
    pub per_second: f64,
    pub per_cpu_second: f64,
    pub median: Duration,
    pub p99: Duration,
    /// Answers of 5xx. Their cost counts, and their wait is in the latency.
    pub retries: u64,
}

struct Run<'a> {
    work: &'a dyn Work,
    plan: Plan,
    started: Instant,
    next: AtomicU64,
    retries: AtomicU64,
    failed: AtomicBool,
}

/// Fails on the first wrong answer.
pub fn run(server: &Server, work: &dyn Work, plan: Plan) -> Result<Figures> {
    spread(std::slice::from_ref(server), work, plan)
}

pub fn cpu_time(servers: &[Server]) -> Duration {
    servers.iter().map(Server::cpu_time).sum()
}

/// Deals the connections out to the nodes of a cluster, and counts the CPU time of them all.
pub fn spread(servers: &[Server], work: &dyn Work, plan: Plan) -> Result<Figures> {
    let cpu_before = cpu_time(servers);
    let run =
        Run { work, plan, started: Instant::now(), next: plan.first.into(), retries: 0.into(), failed: false.into() };
    let latencies: Result<Vec<_>> = thread::scope(|scope| {
        let threads = servers.iter().cycle().take(plan.connections).map(|server| {
            scope.spawn(|| {
                run.connection(server.client()).map_err(|error| {
                    run.failed.store(true, Relaxed);
                    error.context(server.log_tail())
                })
            })
        });
        let threads: Vec<_> = threads.collect();
        threads.into_iter().map(|thread| thread.join().expect("a connection's thread does not panic")).collect()
    });
    let mut latencies = latencies?.concat();
    let (wall, cpu) = (run.started.elapsed(), cpu_time(servers) - cpu_before);
    let requests = latencies.len();
    Ok(Figures {
        requests: requests as u64,
        per_second: requests as f64 / wall.as_secs_f64(),
        per_cpu_second: requests as f64 / cpu.as_secs_f64(),
        median: *latencies.select_nth_unstable(requests / 2).1,
        p99: *latencies.select_nth_unstable(requests * 99 / 100).1,
        retries: run.retries.into_inner(),
    })
}

impl Run<'_> {
    fn claim(&self) -> Option<u64> {
        let end =
            if self.started.elapsed() < self.plan.time { self.plan.end } else { self.plan.least.min(self.plan.end) };
        let next = |number| (number < end && !self.failed.load(Relaxed)).then_some(number + 1);
        self.next.fetch_update(Relaxed, Relaxed, next).ok()
    }

    fn connection(&self, mut client: Client) -> Result<Vec<Duration>> {
        let (mut latencies, mut buffer) = (Vec::new(), Vec::new());
        while let Some(number) = self.claim() {
            let started = Instant::now();
            let mut response = self.work.send(&mut client, number, buffer)?;
            while response.status >= 500 && started.elapsed() < PATIENCE {
                self.retries.fetch_add(1, Relaxed);
                thread::sleep(RETRY_PAUSE);
                response = self.work.send(&mut client, number, response.body)?;
            }
            latencies.push(started.elapsed());
            ensure!(
                self.work.is_right(number, &response),
                "a wrong answer: {} {:.300}",
                response.status,
                response.text()
            );
            buffer = response.body;
        }
        Ok(latencies)
    }
}
