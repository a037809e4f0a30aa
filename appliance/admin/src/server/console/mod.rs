//! The console: its files, and the calls that its script makes.

mod attempts;
mod sessions;

use aws_lc_rs::digest::{SHA256, digest};
use http::header::{COOKIE, LOCATION, RETRY_AFTER, SET_COOKIE};
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode};
use lazuli_identity::{Action, Caller, Context};
use lazuli_s3::{Code, Entrance, Response};
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use self::attempts::Attempts;
use self::sessions::Sessions;
use super::request::{empty, json, whole};
use super::{Failure, Request, Result, routes};

const CALLS: &str = "/minio/console/";
/// The admin calls that a session may make, as far as its user's policies allow.
const ROUTES: [&str; 5] =
    ["lazuli/status", "lazuli/throughput", "lazuli/logs", "lazuli/locate-drive", "lazuli/support"];
/// A page of another origin cannot send this. `SameSite` would not stop one that S3's port serves.
const PROOF_OF_ORIGIN: &str = "x-lazuli-console";
const LOGIN_BYTES_MAX: usize = 2 << 10;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("../../../console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../../../console/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../console/icon.svg")),
    ("/main.js", SCRIPT, include_str!("../../../console/main.js")),
    ("/chassis.js", SCRIPT, include_str!("../../../console/chassis.js")),
    ("/panels.js", SCRIPT, include_str!("../../../console/panels.js")),
    ("/throughput.js", SCRIPT, include_str!("../../../console/throughput.js")),
    ("/view.js", SCRIPT, include_str!("../../../console/view.js")),
];
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

#[derive(Default)]
pub(super) struct Console {
    sessions: Sessions,
    attempts: Attempts,
}

#[derive(Deserialize)]
struct Login {
    user: String,
    password: String,
}

pub(super) fn takes(request: &Request, path: &str) -> bool {
    let (call, is_ours) = (request.call, path.starts_with(CALLS) || FILES.iter().any(|file| file.0 == path));
    match call.entrance() {
        Entrance::Data => false,
        Entrance::Console => true,
        Entrance::Management => {
            let is_here = request.admin.options.console && call.address_of(Entrance::Console).is_none();
            is_here && is_ours && call.header("authorization").is_none()
        }
    }
}

/// `users_are_current` is false on a node that is cut off from its cluster.
pub(super) async fn respond(request: &Request<'_>, path: &str, users_are_current: bool) -> Response {
    let mut response = answer(request, path, users_are_current).await.unwrap_or_else(Failure::into_response);
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Sends a browser from S3's port to the console's.
pub(super) fn redirect(request: &Request) -> Result<Response> {
    let console = request.call.address_of(Entrance::Console).ok_or(Code::AccessDenied)?;
    let named = request.host().parse::<Authority>().ok().map(|named| format!("{}:{}", named.host(), console.port()));
    let is_elsewhere = !console.ip().is_unspecified() && console.ip() != request.call.data_address().ip();
    let place = named.filter(|_| !is_elsewhere).unwrap_or_else(|| console.to_string());
    let location = format!("{}://{place}/", if request.call.secure() { "https" } else { "http" });
    let mut response = empty(StatusCode::TEMPORARY_REDIRECT);
    response.headers_mut().insert(LOCATION, location.try_into().map_err(Failure::invalid)?);
    Ok(response)
}

async fn answer(request: &Request<'_>, path: &str, users_are_current: bool) -> Result<Response> {
    let (call, sessions) = (request.call, &request.admin.console.sessions);
    let not_found = || Failure::new(StatusCode::NOT_FOUND, "NotFound", "This port serves only the console.");
    let Some(route) = path.strip_prefix(CALLS) else {
        let readable = matches!(*call.method(), Method::GET | Method::HEAD) && call.header("authorization").is_none();
        let (_, kind, text) = FILES.iter().find(|file| readable && file.0 == path).ok_or_else(not_found)?;
        return Ok(whole(text.as_bytes().into(), kind));
    };
    if call.header(PROOF_OF_ORIGIN).is_none() {
        return Err(Code::AccessDenied.because("Only the console's own page may make this call.").into());
    }
    let token = token(request).unwrap_or_default();
    let caller = || {
        let session = sessions.find(token).filter(|(_, then)| request.directory().still_accepts(then, call.now()));
        // Looked up afresh, for the policies that it has now.
        let caller = session.and_then(|(access_key, _)| call.identity().lookup(&access_key, None, call.now()).ok());
        let caller = caller.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "NoSession", "Sign in."))?;
        let cut_off = "This node is cut off from its cluster, so only root may use the console.";
        let is_trusted = users_are_current || caller.is_root_in_person();
        is_trusted.then_some(caller).ok_or_else(|| Failure::from(Code::ServiceUnavailable.because(cut_off)))
    };
    match (route, call.method().clone()) {
        ("session", Method::POST) => sign_in(request).await,
        ("session", Method::GET) => Ok(greet(&caller()?)),
        ("session", Method::DELETE) => {
            sessions.end(token);
            Ok(with_cookie(request, empty(StatusCode::NO_CONTENT), "; Max-Age=0"))
        }
        _ if ROUTES.contains(&route) => routes::dispatch(&Request { caller: &caller()?, ..*request }, route).await,
        _ => Err(not_found()),
    }
}

async fn sign_in(request: &Request<'_>) -> Result<Response> {
    let (admin, call) = (request.admin, request.call);
    // The library's own report might quote the password.
    let login = serde_json::from_slice(&call.read_body(LOGIN_BYTES_MAX).await?);
    let Login { user, password } = login.map_err(|_| Failure::invalid("the body needs a user and a password"))?;
    let (attempts, from) = (&admin.console.attempts, call.peer().ip());
    if let Err(wait) = attempts.begin(from, std::time::Instant::now()) {
        let seconds = wait.as_secs() + 1;
        let advice = format!("Too many wrong passwords. Try again in {seconds} s.");
        let mut response = Failure::new(StatusCode::TOO_MANY_REQUESTS, "SlowDown", advice).into_response();
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
        return Ok(response);
    }
    let caller = admin.identity.lookup(&user, None, call.now()).unwrap_or(Caller::ANONYMOUS);
    let [given, secret] = [&password, caller.secret()].map(|text| digest(&SHA256, text.as_bytes()));
    if !bool::from(given.as_ref().ct_eq(secret.as_ref())) || caller.is_anonymous() {
        // Not the name, since people type passwords there.
        tracing::warn!(%from, "refused a sign-in to the console");
        return Err(Failure::new(StatusCode::UNAUTHORIZED, "AccessDenied", "The user or the password is wrong."));
    }
    attempts.forgive(from);
    if (Request { caller: &caller, ..*request }).require(Action::AdminServerInfo).is_err() {
        return Err(Code::AccessDenied.because("The console needs a policy that allows admin:ServerInfo.").into());
    }
    tracing::info!(by = caller.user_name(), %from, "signed in to the console");
    Ok(with_cookie(request, greet(&caller), &admin.console.sessions.begin(user, caller)))
}

fn greet(caller: &Caller) -> Response {
    json(&json!({"user": caller.user_name()}))
}

/// Browsers share cookies among a host's ports, so the name keeps servers apart, and the path keeps the cookie from S3.
fn cookie_name(request: &Request) -> String {
    format!("lazuli-{}", request.call.address_of(request.call.entrance()).map_or(0, |address| address.port()))
}

fn with_cookie(request: &Request, mut response: Response, value: &str) -> Response {
    let secure = if request.call.secure() { "; Secure" } else { "" };
    let cookie = format!("{}={value}; Path={CALLS}; HttpOnly; SameSite=Strict{secure}", cookie_name(request));
    response.headers_mut().insert(SET_COOKIE, cookie.try_into().expect("a token is letters and digits"));
    response
}

fn token<'a>(request: &Request<'a>) -> Option<&'a str> {
    let name = cookie_name(request);
    request.call.header(COOKIE)?.split(';').find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
}
