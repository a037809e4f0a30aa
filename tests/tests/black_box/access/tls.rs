//! Handshakes. `tests/clients` covers certificates.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use lazuli_tests::{Appliance, NEW_CERTIFICATE, PATIENCE, Response, Server};
use rustls::{ClientConfig, ClientConnection, NamedGroup, StreamOwned};

fn start(appliance: &mut Appliance) -> (Server, Arc<ClientConfig>) {
    let folder = appliance.folder().join("certs");
    std::fs::create_dir(&folder).unwrap();
    let made = Command::new("sh").args(["-c", NEW_CERTIFICATE]).current_dir(appliance.folder()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let trust = lazuli_client::tls_configuration(Some(&folder.join("public.crt"))).unwrap();
    appliance.flags = vec!["--certs-dir".into(), folder.into()];
    (appliance.start(), Arc::new(trust))
}

/// Returns the key exchange that was agreed.
fn assert_is_served(tcp: TcpStream, trust: &Arc<ClientConfig>) -> NamedGroup {
    tcp.set_read_timeout(Some(PATIENCE)).unwrap();
    let connection = ClientConnection::new(trust.clone(), tcp.peer_addr().unwrap().ip().into()).unwrap();
    let mut stream = StreamOwned::new(connection, tcp);
    stream.write_all(b"GET /minio/health/live HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    Response::read(&mut BufReader::new(&mut stream), true, Vec::new()).unwrap().assert(200);
    stream.conn.negotiated_key_exchange_group().unwrap().name()
}

#[test]
fn keys_are_exchanged_post_quantum() {
    let mut appliance = Appliance::new(1);
    let (server, trust) = start(&mut appliance);
    assert_eq!(assert_is_served(TcpStream::connect(server.address).unwrap(), &trust), NamedGroup::X25519MLKEM768);
}

#[test]
fn a_burst_of_more_connections_than_fit_waits_for_room() {
    let mut appliance = Appliance::new(1);
    let (server, trust) = start(&mut appliance);
    // About 410 fit in 256 MiB.
    let mut burst = Vec::from_iter((0..500).map(|_| TcpStream::connect(server.address).unwrap()));
    std::thread::sleep(std::time::Duration::from_millis(100));
    let late = burst.split_off(420);
    drop(burst);
    late.into_iter().for_each(|tcp| _ = assert_is_served(tcp, &trust));
}
