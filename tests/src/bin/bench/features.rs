//! What the main comparison leaves out: other kinds of body and request beside MinIO, then two of Lazuli's own modes.

use std::io::{self, Write};

use anyhow::Result;
use lazuli_sigv4::{Payload, STREAMING_SIGNED, STREAMING_UNSIGNED_TRAILER, Signer};
use lazuli_tests::{Appliance, Client, Response, Server};
use sha2::{Digest, Sha256};

use crate::clients::mc;
use crate::contender::{Contender, roomy_appliance};
use crate::floors;
use crate::load::{self, Cores, Figures, Plan, Work, expecting};
use crate::objects::{BUCKET, CRC32_HEADER, Objects, PAGE_KEYS, Verb, crc32, delete_pages};
use crate::table::{Table, number, size};

const MIB: usize = 1 << 20;
const CONNECTIONS: usize = 32;
const STORED_BYTES_MAX: usize = 1 << 30;
const CHUNK_BYTES: usize = 64 << 10;
const PART_BYTES: usize = 8 * MIB;
const LISTED_KEYS: u64 = 4 * PAGE_KEYS;
const FOLDERS: u64 = 100;
const ANY_SUCCESS: (&str, usize) = ("", 0);
const USER: [&str; 2] = ["reader", "reader-password"];
const POLICY: &str = r#"{"Version": "2012-10-17", "Statement": [
    {"Effect": "Deny", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::bench/secret/*"]},
    {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::bench/*"],
     "Condition": {"IpAddress": {"aws:SourceIp": "127.0.0.0/8"}}}]}"#;

#[derive(clap::Args)]
pub struct Options {
    /// For each row
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
}

type Rows = Vec<(&'static str, Figures)>;

pub fn run(options: &Options, cores: Cores) -> Result<()> {
    let plan = Plan::timed(CONNECTIONS, options.seconds);
    let [ours, theirs] = [Contender::Lazuli, Contender::Minio].map(|contender| -> Result<Rows> {
        let appliance = roomy_appliance();
        let server = contender.start(&appliance, cores)?;
        let mut rows = uploads(&server, plan)?;
        rows.extend(listings(&server, plan)?);
        rows.push(("GET 4 KiB, as a user with a policy", get_as_user(&server, &appliance, plan)?));
        Ok(rows)
    });
    let mut table = Table::new("Per server CPU-second", ["Lazuli", "MinIO", "Ratio"].map(String::from));
    for ((label, ours), (_, theirs)) in ours?.into_iter().zip(theirs?) {
        let [ours, theirs] = [ours.per_cpu_second, theirs.per_cpu_second];
        table.row(label, [number(ours), number(theirs), format!("{:.1}x", ours / theirs)]);
    }
    println!("{table}\n{}", degraded(plan, cores)?);
    express(plan, cores)
}

/// Times `work`, which writes `objects` in turn, and then checks a few of them.
fn store(server: &Server, objects: &Objects, work: &dyn Work, plan: Plan) -> Result<Figures> {
    let figures = load::run(server, work, Plan { end: (STORED_BYTES_MAX / objects.size) as u64, ..plan })?;
    load::run(server, &objects.work(Verb::Get, figures.requests), Plan::exactly(2, 0, 8))?;
    Ok(figures)
}

fn uploads(server: &Server, plan: Plan) -> Result<Rows> {
    type Upload = fn(&mut Client, &str, &[u8]) -> io::Result<Response>;
    let ways: [(_, _, _, Upload); 4] = [
        ("PUT 1 MiB, SHA-256 signed", "hashed", MIB, put_hashed),
        ("PUT 1 MiB, signed chunks", "signed", MIB, |client, path, body| put_chunked(client, path, body, true)),
        ("PUT 1 MiB, trailer", "trailer", MIB, |client, path, body| put_chunked(client, path, body, false)),
        ("Multipart, 2 parts of 8 MiB", "parts", 2 * PART_BYTES, put_in_parts),
    ];
    let mut rows = Rows::new();
    for (label, prefix, bytes, upload) in ways {
        let objects = Objects::new(prefix, bytes);
        let work = expecting(ANY_SUCCESS, |client, number| upload(client, &objects.path(number), objects.body(number)));
        rows.push((label, store(server, &objects, &work, plan)?));
    }
    let (sources, stored, copies) = (Objects::new("hashed", MIB), rows[0].1.requests, Objects::new("copy", MIB));
    let copy = expecting(("<ETag>", 1), |client, number| {
        client.request("PUT", &copies.path(number)).header("x-amz-copy-source", sources.path(number)).try_send()
    });
    rows.push(("Copy 1 MiB", store(server, &copies, &copy, Plan::exactly(CONNECTIONS, 0, stored))?));
    Ok(rows)
}

fn put_hashed(client: &mut Client, path: &str, body: &[u8]) -> io::Result<Response> {
    let (head, _) = client.request("PUT", path).body(body).head_for(Payload::Bytes(body));
    client.exchange(&head, body, Vec::new())
}

/// With signed chunks, or else with a checksum in a trailer.
fn put_chunked(client: &mut Client, path: &str, body: &[u8], signed: bool) -> io::Result<Response> {
    let frame = |extension: &mut dyn FnMut(&[u8]) -> String| -> io::Result<Vec<u8>> {
        let mut framed = Vec::with_capacity(body.len() + body.len() / 256);
        for chunk in body.chunks(CHUNK_BYTES) {
            write!(framed, "{:x}{}\r\n", chunk.len(), extension(chunk))?;
            framed.extend_from_slice(chunk);
            framed.extend_from_slice(b"\r\n");
        }
        let trailer = if signed { String::new() } else { format!("{CRC32_HEADER}:{}\r\n", crc32(body)) };
        write!(framed, "0{}\r\n{trailer}\r\n", extension(&[])).map(|()| framed)
    };
    // The length is signed, so it must be known before the chunks' signatures are.
    let unsigned = frame(&mut |_| if signed { format!(";chunk-signature={:064}", 0) } else { String::new() })?;
    let request = client.request("PUT", path).body(&unsigned).header("content-encoding", "aws-chunked");
    let request = request.header("x-amz-decoded-content-length", body.len().to_string());
    if !signed {
        let (head, _) =
            request.header("x-amz-trailer", CRC32_HEADER).head_for(Payload::Declared(STREAMING_UNSIGNED_TRAILER));
        return client.exchange(&head, &unsigned, Vec::new());
    }
    let (head, mut seed) = request.head_for(Payload::Declared(STREAMING_SIGNED));
    let framed = frame(&mut |chunk| {
        seed.signature = seed.key.sign_chunk(&seed.time, &seed.signature, &Sha256::digest(chunk).into());
        format!(";chunk-signature={}", seed.signature)
    })?;
    client.exchange(&head, &framed, Vec::new())
}

/// Gives the first answer that is a failure, or else the last.
fn put_in_parts(client: &mut Client, path: &str, body: &[u8]) -> io::Result<Response> {
    let created = client.request("POST", &format!("{path}?uploads")).try_send()?;
    let Some(id) = created.elements("UploadId").pop() else { return Ok(created) };
    let (upload, mut parts) = (format!("{path}?uploadId={}", lazuli_sigv4::encode_component(&id)), String::new());
    for (number, part) in (1..).zip(body.chunks(PART_BYTES)) {
        let stored = client.request("PUT", &format!("{upload}&partNumber={number}")).body(part).try_send()?;
        let Some(etag) = stored.header("etag") else { return Ok(stored) };
        parts += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
    }
    let document = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
    client.request("POST", &upload).body(document.as_bytes()).try_send()
}

fn listings(server: &Server, plan: Plan) -> Result<Rows> {
    let fill = |count, path: &(dyn Fn(u64) -> String + Sync)| {
        let put = expecting(ANY_SUCCESS, |client, number| client.request("PUT", &path(number)).body(b"x").try_send());
        load::run(server, &put, Plan::exactly(CONNECTIONS, 0, count))
    };
    let list = |target: &str, expected| {
        let work = expecting(expected, |client, _| client.request("GET", target).try_send());
        load::run(server, &work, Plan { connections: 4, ..plan })
    };
    let key = |number: u64| format!("{:03}/{number}", number % FOLDERS);
    server.client().put("/folders", b"").assert(200);
    fill(LISTED_KEYS, &|number| format!("/folders/{}", key(number)))?;
    let folders = list("/folders?list-type=2&delimiter=%2F", ("<CommonPrefixes>", FOLDERS as usize))?;

    // A new connection, since MinIO closes idle ones.
    let mut client = server.client();
    client.put("/versions", b"").assert(200);
    let enabled = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    client.put("/versions?versioning", enabled).assert(200);
    fill(PAGE_KEYS, &|number| format!("/versions/{}", number % (PAGE_KEYS / 4)))?;
    let versions = list("/versions?versions", ("<Version>", PAGE_KEYS as usize))?;

    let deletes = load::run(server, &delete_pages("/folders", key), Plan::exactly(2, 0, LISTED_KEYS / PAGE_KEYS))?;
    Ok(vec![("LIST 100 folders", folders), ("LIST 1,000 versions", versions), ("DeleteObjects, 1,000 keys", deletes)])
}

struct AsUser<W>(W);

impl<W: Work> Work for AsUser<W> {
    fn send(&self, client: &mut Client, number: u64, buffer: Vec<u8>) -> io::Result<Response> {
        client.signer = Signer::new(USER[0], USER[1]);
        self.0.send(client, number, buffer)
    }

    fn is_right(&self, number: u64, response: &Response) -> bool {
        self.0.is_right(number, response)
    }
}

fn get_as_user(server: &Server, appliance: &Appliance, plan: Plan) -> Result<Figures> {
    let ([user, password], folder) = (USER, appliance.folder());
    std::fs::write(folder.join("policy.json"), POLICY)?;
    mc(&server.url(), folder, &format!("admin user add s3 {user} {password}"))?;
    mc(&server.url(), folder, &format!("admin policy create s3 {} policy.json", &BUCKET[1..]))?;
    mc(&server.url(), folder, &format!("admin policy attach s3 {} --user {user}", &BUCKET[1..]))?;
    let objects = Objects::new("small", 4 << 10);
    load::run(server, &objects.work(Verb::Put, 0), Plan::exactly(CONNECTIONS, 0, PAGE_KEYS))?;
    load::run(server, &AsUser(objects.work(Verb::Get, PAGE_KEYS)), plan)
}

fn degraded(plan: Plan, cores: Cores) -> Result<Table> {
    let columns = ["Healthy", "Two of six drives gone", "Kept"].map(String::from);
    let mut table = Table::new("GETs per CPU-second", columns);
    for bytes in [4 << 10, 256 << 10, 16 * MIB] {
        let (mut appliance, objects) = (roomy_appliance(), Objects::new("load", bytes));
        let mut server = Contender::Lazuli.start(&appliance, cores)?;
        let stored = store(&server, &objects, &objects.work(Verb::Put, 0), plan)?.requests;
        let mut rates = [0.0; 2];
        for (rate, drives) in rates.iter_mut().zip([6, 4]) {
            server.terminate();
            appliance.drives.truncate(drives);
            server = Contender::Lazuli.launch(&appliance, cores)?;
            *rate = load::run(&server, &objects.work(Verb::Get, stored), plan)?.per_cpu_second;
        }
        table.row(&size(bytes), [number(rates[0]), number(rates[1]), format!("{:.0}%", 100.0 * rates[1] / rates[0])]);
    }
    Ok(table)
}

fn express(plan: Plan, cores: Cores) -> Result<()> {
    let (mut appliance, objects) = (roomy_appliance(), Objects::new("load", 16 * MIB));
    appliance.flags = vec!["--api".into(), "S3Express".into()];
    let server = Contender::Lazuli.start(&appliance, cores)?;
    let put = 1e3 / store(&server, &objects, &objects.work(Verb::Put, 0), plan)?.per_cpu_second;
    let pass = floors::md5_pass(cores, 16)? / 1e3;
    println!("An Express PUT of 16 MiB takes {put:.1} ms of CPU, {:.2} of one MD5 pass ({pass:.1} ms).", put / pass);
    Ok(())
}
