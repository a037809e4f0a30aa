//! Who may do what, on the wire. `tests/clients` covers the same ground with `mc` and boto3.

mod forms;
mod policies;
mod signatures;
mod tls;

use std::io::{BufReader, Write};
use std::net::TcpStream;

use lazuli_sigv4::Signer;
use lazuli_tests::{Appliance, Client, Response, Server};

/// A server whose `/bucket/key` holds `kept`, and root's client.
fn start(appliance: &Appliance) -> (Server, Client) {
    let server = appliance.start();
    let mut client = server.client();
    client.put("/bucket", b"").assert(200);
    client.put("/bucket/key", b"kept").assert(200);
    (server, client)
}

/// Sends requests as they stand, with no signature but any that they have, on one connection for as long as it lasts.
struct Wire<'a>(&'a Server, Option<BufReader<TcpStream>>);

impl Wire<'_> {
    fn exchange(&mut self, request: &http::Request<Vec<u8>>) -> Response {
        let headers = request.headers().iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
        let (method, target, body) = (request.method(), request.uri().path_and_query().unwrap(), request.body());
        let head = format!(
            "{method} {target} HTTP/1.1\r\n{}content-length: {}\r\n\r\n",
            String::from_iter(headers),
            body.len()
        );
        let stream = self.1.get_or_insert_with(|| BufReader::new(self.0.client().connect().unwrap()));
        // The server may refuse, and hang up, before it has the whole body.
        let _ = stream.get_mut().write_all(&[head.as_bytes(), body].concat());
        let response = Response::read(stream, method != "HEAD", Vec::new()).unwrap();
        self.1.take_if(|_| response.header("connection") == Some("close"));
        response
    }
}

fn exchange(server: &Server, request: &http::Request<Vec<u8>>) -> Response {
    Wire(server, None).exchange(request)
}

fn unsigned(server: &Server, method: &str, target: &str) -> http::request::Builder {
    http::Request::builder().method(method).uri(target).header("host", server.address.to_string())
}

fn anonymous(server: &Server, method: &str, target: &str) -> Response {
    exchange(server, &unsigned(server, method, target).body(Vec::new()).unwrap())
}

/// A client with the credentials that `lazuli admin` printed.
pub fn client_for(server: &Server, printed: &str) -> Client {
    let [access_key, secret_key] = [0, 1].map(|line| printed.lines().nth(line).unwrap().split_once(": ").unwrap().1);
    Client::new(server.address, Signer::new(access_key, secret_key))
}
