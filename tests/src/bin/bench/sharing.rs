//! What all workers share, and what that costs: the threads that every write passes through, and cache lines.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use lazuli_tests::Server;

use crate::contender::{Contender, roomy_appliance};
use crate::load::{self, Cores, Plan, Work};
use crate::objects::{BUCKET, Objects, PAGE_KEYS, Verb, delete_pages};
use crate::table::{Table, number};

const CONNECTIONS: usize = 128;
const DELETING_CONNECTIONS: usize = 4;
/// Enough for the memtable to be written out, and its tables merged.
const OBJECTS: u64 = 1_000_000;
/// Makes the memtables as large as a DPU's, and so as far beyond the caches.
const MEMORY: &str = "6GiB";
/// The unit of the times in `/proc`.
const TICK_MICROS: f64 = 10_000.0;
const HOPS: u64 = 20_000;
const TRIALS: usize = 20;

pub fn run(cores: Cores) -> Result<()> {
    let (mut appliance, objects) = (roomy_appliance(), Objects::new("load", 4 << 10));
    appliance.memory = MEMORY.into();
    let server = Contender::Lazuli.start(&appliance, cores)?;
    // The main thread runs the log. Away from the worker, it pays for what they pass each other, as it would on a DPU.
    cores.move_to_client(server.pid())?;
    let mut table = Table::new("µs of CPU for each object of 4 KiB", ["In Lazuli", "In Linux"].map(String::from));
    let mut measure = |label: &str, work: &dyn Work, plan: Plan| {
        let before = ticks_by_thread(&server)?;
        load::run(&server, work, plan)?;
        for (thread, after) in ticks_by_thread(&server)? {
            let spent = [0, 1].map(|mode| after[mode] - before.get(&thread).map_or(0, |before| before[mode]));
            let micros = spent.map(|ticks| ticks as f64 * TICK_MICROS / OBJECTS as f64);
            if micros.iter().sum::<f64>() >= 0.1 {
                table.row(&format!("{label}, thread `{thread}`"), micros.map(number));
            }
        }
        anyhow::Ok(())
    };
    for (label, verb) in [("PUT", Verb::Put), ("GET", Verb::Get)] {
        measure(label, &objects.work(verb, OBJECTS), Plan::exactly(CONNECTIONS, 0, OBJECTS))?;
    }
    // One worker cannot make PUTs quickly enough to fill the log's batches as sixteen would. Deletes change the same rows.
    let deletes = delete_pages(BUCKET, |object| objects.key(object));
    measure("DeleteObjects", &deletes, Plan::exactly(DELETING_CONNECTIONS, 0, OBJECTS / PAGE_KEYS))?;
    let hops: Result<Vec<_>> = (0..TRIALS).map(|_| hop_nanoseconds(cores)).collect();
    let quickest = hops?.into_iter().fold(f64::MAX, f64::min);
    println!("{table}\nA cache line passes from core to core in {quickest:.0} ns.");
    Ok(())
}

/// In user and in kernel mode. Leaves out the kernel's I/O workers, which come and go.
fn ticks_by_thread(server: &Server) -> Result<BTreeMap<String, [u64; 2]>> {
    const FIELDS_BEFORE_TIMES: usize = 11;
    let mut threads = BTreeMap::new();
    for task in fs::read_dir(format!("/proc/{}/task", server.pid()))? {
        let Ok(stat) = fs::read_to_string(task?.path().join("stat")) else { continue };
        let (name, fields) = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") ")).context("no name")?;
        if !name.starts_with("iou-") {
            let ticks: &mut [u64; 2] = threads.entry(name.to_owned()).or_default();
            for (total, field) in ticks.iter_mut().zip(fields.split(' ').skip(FIELDS_BEFORE_TIMES)) {
                *total += field.parse::<u64>()?;
            }
        }
    }
    Ok(threads)
}

/// Two cores take turns to raise one counter.
fn hop_nanoseconds(cores: Cores) -> Result<f64> {
    let counter = AtomicU64::new(0);
    let play = |first: u64| {
        let mut started = Instant::now();
        for turn in (first..HOPS).step_by(2) {
            while counter.load(SeqCst) != turn {}
            counter.store(turn + 1, SeqCst);
            // By now both players are running.
            if turn == 2 {
                started = Instant::now();
            }
        }
        Ok(started.elapsed().as_secs_f64() * 1e9 / HOPS as f64)
    };
    thread::scope(|scope| {
        scope.spawn(|| cores.on_server(|| play(1)));
        play(0)
    })
}
