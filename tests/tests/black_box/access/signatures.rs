//! No route, body mode or kind of signature lets a bad request through.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lazuli_s3::Target;
use lazuli_sigv4::{
    CanonicalRequest, Payload, STREAMING_SIGNED, STREAMING_SIGNED_TRAILER, STREAMING_UNSIGNED_TRAILER, Signer,
    UNSIGNED_PAYLOAD, encode_component,
};
use lazuli_tests::{Appliance, ROOT_PASSWORD, ROOT_USER, Server};

use super::{Wire, anonymous, start, unsigned};

type Request = http::Request<Vec<u8>>;

const BODY: &[u8] = b"x";
const HASHED: &str = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881";
const BODY_MODES: [&str; 5] =
    [HASHED, UNSIGNED_PAYLOAD, STREAMING_SIGNED, STREAMING_UNSIGNED_TRAILER, STREAMING_SIGNED_TRAILER];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scheme {
    V4Header,
    V4Query,
    V2Header,
    V2Query,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    WrongSecret,
    Expired,
    AlteredHeader,
    AddedHeader,
}

struct Operation {
    method: String,
    target: String,
    header: Option<&'static str>,
}

fn operations(bucket: &str) -> Vec<Operation> {
    let s3 = lazuli_s3::ROUTES.iter().map(|route| {
        let path = match route.target {
            Target::Service => "/".into(),
            Target::Bucket => format!("/{bucket}"),
            Target::Object => format!("/{bucket}/key"),
        };
        let target = if route.selector.is_empty() { path } else { format!("{path}?{}", route.selector) };
        Operation { method: route.method.to_string(), target, header: route.header }
    });
    let admin = lazuli_admin::ROUTES.iter().map(|route| Operation {
        method: route.method.to_string(),
        target: format!("{}{}", lazuli_admin::PREFIX, route.path),
        header: None,
    });
    s3.chain(admin).collect()
}

fn build(server: &Server, operation: &Operation, mode: &str, scheme: Scheme, fault: Option<Fault>) -> Request {
    let mut request = unsigned(server, &operation.method, &operation.target)
        .header("x-amz-content-sha256", mode)
        .header("x-amz-decoded-content-length", BODY.len())
        .header("x-amz-meta-colour", "blue");
    if let Some(name) = operation.header {
        request = request.header(name, "0");
    }
    let mut request = request.body(BODY.into()).unwrap();
    let signer =
        Signer::new(ROOT_USER, if fault == Some(Fault::WrongSecret) { "another secret" } else { ROOT_PASSWORD });
    let time = SystemTime::now() - Duration::from_secs(if fault == Some(Fault::Expired) { 3600 } else { 0 });
    match scheme {
        Scheme::V4Header => drop(signer.sign(&mut request, Payload::Declared(mode), time).unwrap()),
        Scheme::V4Query => presign_v4(&signer, &mut request, mode, time),
        Scheme::V2Header | Scheme::V2Query => sign_v2(&signer, &mut request, scheme, time),
    }
    match fault {
        Some(Fault::AlteredHeader) => drop(request.headers_mut().insert("x-amz-meta-colour", "red".parse().unwrap())),
        Some(Fault::AddedHeader) => drop(request.headers_mut().insert("x-amz-meta-size", "9".parse().unwrap())),
        _ => {}
    }
    request
}

fn add_to_query(request: &mut Request, pairs: &str) {
    let separator = if request.uri().query().is_some() { '&' } else { '?' };
    *request.uri_mut() = format!("{}{separator}{pairs}", request.uri()).parse().unwrap();
}

fn sorted_names(request: &Request) -> Vec<String> {
    let mut names = Vec::from_iter(request.headers().keys().map(ToString::to_string));
    names.sort();
    names
}

/// Good for half an hour, and covering every header.
fn presign_v4(signer: &Signer, request: &mut Request, payload: &str, time: SystemTime) {
    let seed = signer.sign(&mut request.clone(), Payload::Unsigned, time).unwrap();
    let (credential, names) = (format!("{ROOT_USER}/{}", seed.key.scope()), sorted_names(request).join(";"));
    let (credential, encoded_names) = (encode_component(&credential), encode_component(&names));
    add_to_query(request, &format!("X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={credential}"));
    add_to_query(request, &format!("X-Amz-Date={}&X-Amz-Expires=1800&X-Amz-SignedHeaders={encoded_names}", seed.time));
    let (method, uri, headers) = (request.method().as_str(), request.uri(), request.headers());
    let canonical = CanonicalRequest {
        method,
        path: uri.path(),
        query: uri.query().unwrap(),
        headers,
        signed_headers: &names,
        payload,
    };
    let signature = seed.key.sign_request(&seed.time, &canonical.digest());
    add_to_query(request, &format!("X-Amz-Signature={signature}"));
}

fn sign_v2(signer: &Signer, request: &mut Request, scheme: Scheme, time: SystemTime) {
    let expires = time.duration_since(UNIX_EPOCH).unwrap().as_secs() + 1800;
    let date = if scheme == Scheme::V2Query { expires.to_string() } else { httpdate::fmt_http_date(time) };
    let names = sorted_names(request).into_iter().filter(|name| name.starts_with("x-amz-"));
    let headers =
        String::from_iter(names.map(|name| format!("{name}:{}\n", request.headers()[&name].to_str().unwrap())));
    let resource = request.uri().to_string().replace("?list-type", "");
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, signer.secret_key.as_bytes());
    let signature =
        STANDARD.encode(hmac::sign(&key, format!("{}\n\n\n{date}\n{headers}{resource}", request.method()).as_bytes()));
    if scheme == Scheme::V2Query {
        return add_to_query(
            request,
            &format!("AWSAccessKeyId={ROOT_USER}&Expires={date}&Signature={}", encode_component(&signature)),
        );
    }
    request.headers_mut().insert("date", date.parse().unwrap());
    request.headers_mut().insert("authorization", format!("AWS {ROOT_USER}:{signature}").parse().unwrap());
}

#[test]
fn every_route_refuses_every_fault_in_every_mode() {
    let appliance = Appliance::new(1);
    let (server, mut root) = start(&appliance);
    let mut wire = Wire(&server, None);
    for (operation, harmless) in operations("bucket").iter().zip(operations("other")) {
        for scheme in [Scheme::V4Header, Scheme::V4Query, Scheme::V2Header, Scheme::V2Query] {
            for mode in BODY_MODES {
                let case =
                    format!("{} {} {:?} {scheme:?} {mode}", operation.method, operation.target, operation.header);
                for fault in [Fault::WrongSecret, Fault::Expired, Fault::AlteredHeader, Fault::AddedHeader] {
                    let response = wire.exchange(&build(&server, operation, mode, scheme, Some(fault)));
                    assert_eq!(response.status, 403, "{case} {fault:?}: {}", response.text());
                }
                // Without a fault the same request gets past authentication, so the faults are what was refused.
                let is_v2_admin =
                    matches!(scheme, Scheme::V2Header | Scheme::V2Query) && operation.target.starts_with("/minio");
                let response = wire.exchange(&build(&server, &harmless, mode, scheme, None));
                assert_eq!(response.status == 403, is_v2_admin, "{case}: {}", response.text());
            }
        }
        let mut request = unsigned(&server, &operation.method, &operation.target).body(Vec::new()).unwrap();
        request.headers_mut().extend(operation.header.map(|name| (http::HeaderName::from_static(name), 0.into())));
        let status = wire.exchange(&request).status;
        // These two must read their body to learn what they are asked to do.
        let reads_first = operation.method == "POST" && ["/bucket", "/bucket?delete"].contains(&&*operation.target);
        assert_eq!(status, if reads_first { 400 } else { 403 }, "anonymous {} {}", operation.method, operation.target);
    }
    assert_eq!(root.get("/bucket/key").assert(200).body, b"kept");
}

#[test]
fn a_version_2_url_cannot_be_turned_to_another_use() {
    let appliance = Appliance::new(1);
    let (server, _) = start(&appliance);
    let url = |target| {
        let mut request = unsigned(&server, "GET", target).body(Vec::new()).unwrap();
        sign_v2(&Signer::new(ROOT_USER, ROOT_PASSWORD), &mut request, Scheme::V2Query, SystemTime::now());
        request.uri().to_string()
    };
    for (target, additions) in [
        ("/bucket", ["session", "policy", "versions"]),
        ("/bucket/key", ["attributes", "response-content-type=text/html", "x-amz-checksum-mode=ENABLED"]),
    ] {
        anonymous(&server, "GET", &url(target)).assert(200);
        for addition in additions {
            anonymous(&server, "GET", &format!("{}&{addition}", url(target))).assert(403);
        }
    }
}

#[test]
fn a_header_cannot_be_signed_over_and_over() {
    let appliance = Appliance::new(1);
    let (server, _) = start(&appliance);
    let mut request = unsigned(&server, "GET", "/bucket/key").body(Vec::new()).unwrap();
    presign_v4(&Signer::new(ROOT_USER, ROOT_PASSWORD), &mut request, UNSIGNED_PAYLOAD, SystemTime::now());
    let naming_host = |times: usize| {
        let names = format!("SignedHeaders={}", vec!["host"; times].join("%3B"));
        anonymous(&server, "GET", &request.uri().to_string().replace("SignedHeaders=host", &names))
    };
    naming_host(1).assert(200);
    naming_host(100).assert_error(403, "SignatureDoesNotMatch");
    naming_host(101).assert_error(400, "AuthorizationHeaderMalformed");
}
