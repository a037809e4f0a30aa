//! HTTP's own business: keep-alive, pipelining, `100 Continue` and shutdown.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use lazuli_tests::{PATIENCE, Response, random_bytes};
use nix::sys::signal::Signal;

use super::{assert_holds, start};

fn read(stream: &mut BufReader<TcpStream>) -> Response {
    Response::read(stream, true, Vec::new()).unwrap()
}

fn read_continue(stream: &mut BufReader<TcpStream>) {
    let lines: Vec<String> = stream.by_ref().lines().take(2).map(Result::unwrap).collect();
    assert_eq!(lines, ["HTTP/1.1 100 Continue", ""]);
}

#[test]
fn pipelined_requests_are_answered_in_order_however_they_are_split() {
    let (_site, mut client) = start();
    let bodies: Vec<Vec<u8>> = [0, 10, 9000, 100_000, 3].iter().map(|&size| random_bytes(size as u64, size)).collect();
    let mut requests = Vec::new();
    for body in &bodies {
        requests.extend(client.request("PUT", "/missing/key").body(body).head().iter().chain(body));
        requests.extend(client.request("PUT", "/bucket/key").body(body).head().iter().chain(body));
        requests.extend(client.request("GET", "/bucket/key").head());
    }
    for piece_bytes in [97, 5000, requests.len()] {
        let mut stream = client.connect().unwrap();
        let mut answers = BufReader::new(stream.try_clone().unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| requests.chunks(piece_bytes).for_each(|piece| stream.write_all(piece).unwrap()));
            for body in &bodies {
                read(&mut answers).assert_error(404, "NoSuchBucket");
                read(&mut answers).assert(200);
                assert!(read(&mut answers).assert(200).body == *body);
            }
        });
    }
}

#[test]
fn a_body_is_invited_only_once_the_request_is_accepted() {
    let (site, mut client) = start();
    let mut stranger = site.server.client();
    stranger.signer.secret_key.push('x');
    let [refused, accepted] = [&mut stranger, &mut client].map(|client| {
        let mut stream = client.connect().unwrap();
        stream
            .write_all(&client.request("PUT", "/bucket/key").header("expect", "100-continue").body(b"hello").head())
            .unwrap();
        BufReader::new(stream)
    });
    assert!(refused.lines().next().unwrap().unwrap().starts_with("HTTP/1.1 403"));
    let mut stream = accepted;
    read_continue(&mut stream);
    stream.get_mut().write_all(b"hello").unwrap();
    read(&mut stream).assert(200);
}

#[test]
fn shutdown_lets_an_upload_finish() {
    let (mut site, mut client) = start();
    let bytes = random_bytes(1, 1 << 20);
    let mut stream = BufReader::new(client.connect().unwrap());
    let head = client.request("PUT", "/bucket/key").header("expect", "100-continue").body(&bytes).head();
    stream.get_mut().write_all(&head).unwrap();
    read_continue(&mut stream);
    site.server.signal(Signal::SIGTERM);
    let started = Instant::now();
    while client.connect().is_ok() {
        assert!(started.elapsed() < PATIENCE, "the server still listens");
        std::thread::sleep(Duration::from_millis(10));
    }
    stream.get_mut().write_all(&bytes).unwrap();
    read(&mut stream).assert(200);
    drop(stream);
    assert!(site.server.wait().success());
    let server = site.appliance.start();
    assert_holds(&mut server.client(), "/bucket/key", &bytes);
}

/// Part of the way through a long body, the handler takes the socket from hyper.
#[test]
fn a_long_body_ends_where_it_should_whatever_comes_before_and_after_it() {
    let (_site, mut client) = start();
    let source = random_bytes(1, 2_200_000);
    let mut stream = BufReader::new(client.connect().unwrap());
    for (turn, size) in [16_382, 16_383, 20_000, 65_473, 300_000, 1_047_552, 2_100_001].into_iter().enumerate() {
        let body = &source[turn..][..size];
        let mut put = |name, value| client.request("PUT", "/bucket/key").header(name, value).body(body).head();
        let (good, bad) = (put("x-amz-meta-a", "b"), put("x-amz-checksum-crc32", "AAAAAA=="));
        // A document makes hyper read far ahead, so that it may hold all of the next body.
        let document = format!("<Delete><Object><Key>key</Key></Object>{}</Delete>", " ".repeat(400_000));
        let delete = client.request("POST", "/bucket?delete").body(document.as_bytes()).head();
        let get = client.request("GET", "/bucket/key").head();
        let requests = [&delete, document.as_bytes(), &good, body, &bad, body, &good, body, &get].concat();
        let mut writer = stream.get_ref().try_clone().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| requests.chunks([usize::MAX, 5003][turn % 2]).for_each(|it| writer.write_all(it).unwrap()));
            [200, 200, 400, 200].into_iter().for_each(|status| drop(read(&mut stream).assert(status)));
            assert!(read(&mut stream).assert(200).body == body, "{size} bytes");
        });
    }

    let last = client.request("PUT", "/bucket/key").header("connection", "close").body(&source).head();
    stream.get_mut().write_all(&[last, source.clone()].concat()).unwrap();
    read(&mut stream).assert(200);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);

    let (mut stream, other) = (BufReader::new(client.connect().unwrap()), random_bytes(2, 2_000_000));
    let cut_short = client.request("PUT", "/bucket/key").body(&other).head();
    stream.get_mut().write_all(&[&cut_short, &other[1..]].concat()).unwrap();
    stream.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    read(&mut stream).assert_error(400, "IncompleteBody");
    assert_holds(&mut client, "/bucket/key", &source);
}
