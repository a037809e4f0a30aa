//! What real clients cost the server, beside MinIO. They must be on the `PATH`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lazuli_tests::{NEW_CERTIFICATE, PATIENCE, ROOT_PASSWORD, ROOT_USER, random_bytes};

use crate::contender::{Contender, output, roomy_appliance};
use crate::load::Cores;
use crate::table::{Table, milliseconds};

/// How many files there are of each size.
const FILES: [(usize, usize); 2] = [(1000, 16 << 10), (4, 64 << 20)];

/// Each job's name and command. One that leaves a folder `back` must have fetched `tree` into it.
const PLAIN_JOBS: &[(&str, &str)] = &[
    ("`aws s3 sync`, up", "aws s3 sync --quiet tree s3://bench/aws"),
    ("`aws s3 sync`, down", "aws s3 sync --quiet s3://bench/aws back"),
    ("s5cmd, up", "s5cmd cp tree/ s3://bench/s5cmd/"),
    ("s5cmd, down", "s5cmd cp s3://bench/s5cmd/* back/"),
    ("pyarrow, write a data set", "python parquet.py write"),
    ("pyarrow, scan it", "python parquet.py scan"),
];
const TLS_JOBS: &[(&str, &str)] = &[
    ("s5cmd over TLS, up", "s5cmd cp tree/ s3://bench/s5cmd/"),
    ("s5cmd over TLS, down", "s5cmd cp s3://bench/s5cmd/* back/"),
];

pub fn run(cores: Cores) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    ["tree", "certs"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    for (count, bytes) in FILES {
        for file in 0..count {
            fs::write(folder.join(format!("tree/{bytes}-{file}")), random_bytes(file as u64, bytes))?;
        }
    }
    fs::write(folder.join("parquet.py"), include_str!("parquet.py"))?;
    output(&mut command("", folder, NEW_CERTIFICATE))?;

    let mut table = Table::new("Server CPU, ms", ["Lazuli", "MinIO", "Ratio"].map(String::from));
    for (jobs, tls) in [(PLAIN_JOBS, false), (TLS_JOBS, true)] {
        let [ours, theirs] = [Contender::Lazuli, Contender::Minio].map(|who| measure(who, jobs, tls, folder, cores));
        for ((label, _), (ours, theirs)) in jobs.iter().zip(ours?.into_iter().zip(theirs?)) {
            table.row(
                label,
                [milliseconds(ours), milliseconds(theirs), format!("{:.1}x", theirs.div_duration_f64(ours))],
            );
        }
    }
    println!("{table}");
    Ok(())
}

fn measure(
    contender: Contender,
    jobs: &[(&str, &str)],
    tls: bool,
    folder: &Path,
    cores: Cores,
) -> Result<Vec<Duration>> {
    let mut appliance = roomy_appliance();
    if tls {
        // MinIO is always told to look here.
        std::os::unix::fs::symlink(folder.join("certs"), appliance.folder().join("certs"))?;
        appliance.flags = vec!["--certs-dir".into(), "certs".into()];
    }
    let server = contender.launch(&appliance, cores)?;
    let url = format!("{}://{}", if tls { "https" } else { "http" }, server.address);
    let started = Instant::now();
    while let Err(error) = mc(&url, folder, "mb s3/bench") {
        ensure!(started.elapsed() < PATIENCE, error);
    }
    let measure = |(_, words): &(&str, &str)| {
        let before = server.cpu_time();
        output(&mut command(&url, folder, words))?;
        let spent = server.cpu_time() - before;
        if folder.join("back").exists() {
            output(&mut command(&url, folder, "diff --recursive --brief tree back"))?;
            fs::remove_dir_all(folder.join("back"))?;
        }
        Ok(spent)
    };
    jobs.iter().map(measure).collect()
}

/// Runs `mc`, which knows the server as `s3`.
pub fn mc(url: &str, folder: &Path, words: &str) -> Result<String> {
    let alias = url.replace("://", &format!("://{ROOT_USER}:{ROOT_PASSWORD}@"));
    output(command(url, folder, &format!("mc {words}")).env("MC_HOST_s3", alias))
}

/// With nothing of the user's own settings, so that it can only reach `url`.
fn command(url: &str, folder: &Path, words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", folder).env("SSL_CERT_FILE", folder.join("certs/public.crt")).envs([
        ("AWS_ACCESS_KEY_ID", ROOT_USER),
        ("AWS_SECRET_ACCESS_KEY", ROOT_PASSWORD),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", url),
        ("S3_ENDPOINT_URL", url),
    ]);
    command
}
