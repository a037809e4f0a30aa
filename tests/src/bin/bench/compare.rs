//! The comparison. Each size gets a fresh server, and the servers take turns size by size, so that
//! a row's figures are measured close together.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::value_parser;
use lazuli_tests::Server;

use crate::contender::{Contender, roomy_appliance};
use crate::load::{self, Cores, Figures, Plan};
use crate::objects::{Objects, PAGE_KEYS, RANGE_BYTES, Verb};
use crate::table::{self, Table, number};
use crate::{chart, floors, parse_size};

const OBJECTS_MAX: u64 = 100_000;
/// What a row may store, unless its connections hold more between them; and the most that they may.
const STORED_BYTES_MAX: usize = 3 << 30;
const HELD_BYTES_MAX: usize = 8 << 30;
const WARM_UP_PUTS: u64 = 300;
const USUAL_CONNECTIONS: u16 = 32;
const KIB: usize = 1 << 10;
/// Both sides of each edge between layouts, and odd sizes between them.
const SWEPT_SIZES: [usize; 10] =
    [1, KIB, KIB + 1, 32 * KIB, 32 * KIB + 1, 100_003, 256 * KIB, 256 * KIB + 1, 3_000_017, 1 << 30];
const SWEPT_CONNECTIONS: [(usize, u16); 5] =
    [(1 << 30, 3), (4 * KIB, 1), (KIB * KIB, 1), (4 * KIB, 512), (KIB * KIB, 512)];

#[derive(clap::Args)]
pub struct Options {
    /// Object sizes. Those under 64 KiB get HEAD, LIST and DELETE too, and those over 4 MiB a ranged GET
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = "4KiB,256KiB,16MiB")]
    sizes: Vec<usize>,
    /// One count or several. Huge objects get no more than hold 8 GiB between them
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(1..), default_value = "32")]
    connections: Vec<u16>,
    /// Only PUT and GET, whatever the size
    #[arg(long)]
    transfers_only: bool,
    #[command(flatten)]
    contest: Contest,
}

#[derive(clap::Args)]
pub struct Contest {
    #[arg(long, value_delimiter = ',', default_value = "lazuli,minio,seaweedfs,garage")]
    servers: Vec<Contender>,
    /// For each row
    #[arg(long, value_parser = value_parser!(u16).range(1..), default_value = "5")]
    seconds: u16,
    /// The folder for the report and its chart. Drives go in $TMPDIR
    #[arg(long, default_value = "target/bench")]
    output: PathBuf,
}

pub struct Row {
    pub work: String,
    /// In the order of the servers.
    pub figures: Vec<Figures>,
}

pub fn run(options: &Options, cores: Cores) -> Result<()> {
    let cases = options.sizes.iter().flat_map(|&size| options.connections.iter().map(move |&count| (size, count)));
    options.contest.hold("comparison", cases, options.transfers_only, cores)
}

/// Looks for cliffs.
pub fn sweep(contest: &Contest, cores: Cores) -> Result<()> {
    let cases = SWEPT_SIZES.map(|size| (size, USUAL_CONNECTIONS)).into_iter().chain(SWEPT_CONNECTIONS);
    contest.hold("sizes", cases, true, cores)
}

impl Contest {
    /// Each case is a size and a number of connections.
    fn hold(
        &self,
        name: &str,
        cases: impl Iterator<Item = (usize, u16)>,
        transfers_only: bool,
        cores: Cores,
    ) -> Result<()> {
        fs::create_dir_all(&self.output).with_context(|| format!("cannot create {}", self.output.display()))?;
        let mut rows: Vec<Row> = Vec::new();
        let mut peaks = vec![0; self.servers.len()];
        let warm_up = Objects::new("warm", RANGE_BYTES);
        for (size, wanted) in cases {
            let (objects, first_row) = (Objects::new("load", size), rows.len());
            let connections = usize::from(wanted).min(HELD_BYTES_MAX / size.max(1)).max(1);
            for (contender, peak) in self.servers.iter().zip(&mut peaks) {
                eprintln!("{}: {} on {connections} connections", contender.name(), table::size(size));
                let appliance = roomy_appliance();
                let server = contender.start(&appliance, cores)?;
                load::run(&server, &warm_up.work(Verb::Put, 0), Plan::exactly(8, 0, WARM_UP_PUTS))?;
                let measured =
                    measure(&server, &objects, Plan::timed(connections, self.seconds.into()), transfers_only)?;
                for (index, (verb, figures)) in measured.into_iter().enumerate() {
                    if first_row + index == rows.len() {
                        let shown = (connections != usize::from(USUAL_CONNECTIONS)).then_some(connections);
                        rows.push(Row { work: label(verb, size, shown), figures: Vec::new() });
                    }
                    rows[first_row + index].figures.push(figures);
                }
                *peak = server.peak_rss_bytes().max(*peak);
            }
        }
        let report = report(self, &rows, &peaks, &floors::measure(cores)?)?;
        println!("{report}");
        fs::write(self.output.join(format!("{name}.md")), report)?;
        Ok(fs::write(self.output.join(format!("{name}.svg")), chart::draw(&self.servers, &rows))?)
    }
}

/// Writes for the plan's time, and then works on what was written.
fn measure(server: &Server, objects: &Objects, plan: Plan, transfers_only: bool) -> Result<Vec<(Verb, Figures)>> {
    let verbs: &[Verb] = match objects.size {
        _ if transfers_only => &[Verb::Get],
        ..RANGE_BYTES => &[Verb::Get, Verb::Head, Verb::List, Verb::Delete],
        size if size > 64 * RANGE_BYTES => &[Verb::Get, Verb::GetRange],
        _ => &[Verb::Get],
    };
    let end = OBJECTS_MAX.min((STORED_BYTES_MAX / objects.size.max(1)).max(plan.connections) as u64);
    let least = if verbs.contains(&Verb::List) { 2 * PAGE_KEYS } else { 1 };
    let puts = load::run(server, &objects.work(Verb::Put, 0), Plan { least, end, ..plan })?;
    let stored = puts.requests;
    let mut measured = vec![(Verb::Put, puts)];
    for &verb in verbs {
        let plan = if verb == Verb::Delete { Plan { end: stored, ..plan } } else { plan };
        measured.push((verb, load::run(server, &objects.work(verb, stored), plan)?));
    }
    Ok(measured)
}

fn label(verb: Verb, size: usize, connections: Option<usize>) -> String {
    let verb = match verb {
        Verb::Put | Verb::Overwrite => "PUT",
        Verb::Get | Verb::GetEach => "GET",
        Verb::GetRange => "GET 64 KiB of",
        Verb::Head => "HEAD",
        Verb::List => "LIST 1,000 of",
        Verb::Delete => "DELETE",
    };
    format!("{verb} {}{}", table::size(size), connections.map(|count| format!(", {count} conn.")).unwrap_or_default())
}

fn report(options: &Contest, rows: &[Row], peaks: &[u64], floors: &Table) -> Result<String> {
    let names = || options.servers.iter().map(|contender| contender.name().to_owned());
    let lazuli =
        options.servers.iter().position(|contender| *contender == Contender::Lazuli).filter(|_| names().len() > 1);
    let mut cpu =
        Table::new("Requests per server CPU-second", names().chain(lazuli.map(|_| "Over the best peer".into())));
    let mut wall = Table::new("Requests per second (median and p99, ms)", names());
    for Row { work, figures } in rows {
        let lead = lazuli.map(|ours| {
            let peers = figures.iter().enumerate().filter(|(index, _)| *index != ours);
            let best = peers.map(|(_, peer)| peer.per_cpu_second).fold(0.0, f64::max);
            format!("{:.1}x", figures[ours].per_cpu_second / best)
        });
        cpu.row(work, figures.iter().map(|figures| number(figures.per_cpu_second)).chain(lead));
        let cell = |figures: &Figures| {
            let [median, p99] = [figures.median, figures.p99].map(table::milliseconds);
            format!("{} ({median}, {p99})", number(figures.per_second))
        };
        wall.row(work, figures.iter().map(cell));
    }
    cpu.row("Peak RSS, MiB", peaks.iter().map(|bytes| table::mebibytes(*bytes)).chain(lazuli.map(|_| String::new())));
    let retries = |server: usize| rows.iter().map(|row| row.figures[server].retries).sum::<u64>().to_string();
    wall.row("5xx answers, retried", (0..peaks.len()).map(retries));

    let mut versions = String::new();
    for contender in &options.servers {
        versions += &format!("- {}: `{}`\n", contender.name(), contender.version()?);
    }
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let seconds = options.seconds;
    Ok(format!(
        "{cpu}\n{wall}\n{floors}\nOne core of {model}, {USUAL_CONNECTIONS} connections unless stated, {seconds} s a row.\n\n{versions}"
    ))
}
