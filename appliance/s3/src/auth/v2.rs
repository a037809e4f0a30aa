//! Signature Version 2, with which boto3 still presigns URLs and forms.

use std::collections::BTreeMap;
use std::fmt::Write;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{CONTENT_TYPE, DATE};
use lazuli_identity::Caller;

use super::{Authenticated, CONTENT_SHA256, SKEW_MS_MAX, session_token, unsigned};
use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::payload::Mode;
use crate::resource::RESERVED_BUCKET;
use crate::routes::{READ, ROUTES};
use crate::time::{parse_http_date, unix_ms};

/// boto3 also repeats the last two, which it signed as headers.
pub(super) const QUERY_PARAMETERS: [&str; 5] =
    ["AWSAccessKeyId", "Signature", "Expires", "content-md5", "content-type"];

/// Clients sign these too. No route has them, so once past the signature they get 501.
const UNROUTED_SUBRESOURCES: [&str; 12] = [
    "accelerate",
    "analytics",
    "inventory",
    "logging",
    "metrics",
    "notification",
    "requestPayment",
    "restore",
    "select",
    "select-type",
    "torrent",
    "website",
];

/// `credentials` is the Authorization header after `AWS `.
pub(super) fn from_header(call: &Call, credentials: &str) -> Result<Authenticated> {
    let (access_key, signature) = (credentials.split_once(':'))
        .ok_or_else(|| Error::invalid_argument("The Authorization header must have the form AWS KEY:SIGNATURE."))?;
    let (amz_date, date) = (call.header("x-amz-date"), call.header(DATE));
    let parse = |text: &str| parse_http_date(&text.replace("+0000", "GMT").replace("-0000", "GMT"));
    let time_ms = (amz_date.or(date).and_then(parse))
        .ok_or_else(|| Code::AccessDenied.because("A signed request needs a valid x-amz-date or Date header."))?;
    if time_ms.abs_diff(unix_ms(call.now)) > SKEW_MS_MAX {
        return Err(Code::RequestTimeTooSkewed.into());
    }
    // AWS says to leave the line empty if there is an x-amz-date, and some clients fill it anyway.
    let dates = amz_date.map(|_| "").into_iter().chain(date);
    verify(call, access_key, signature, &Vec::from_iter(dates))
}

pub(super) fn from_query(call: &Call) -> Result<Authenticated> {
    let [Some(access_key), Some(signature), Some(expires)] =
        std::array::from_fn(|index| call.query.get(QUERY_PARAMETERS[index]))
    else {
        return Err(Code::AccessDenied.because("A presigned URL needs AWSAccessKeyId, Signature and Expires."));
    };
    if !expires.parse::<u64>().is_ok_and(|seconds| unix_ms(call.now) / 1000 < seconds) {
        return Err(Code::AccessDenied.because("Request has expired"));
    }
    verify(call, access_key, signature, &[expires])
}

pub(super) fn is_signature_of(text: &str, caller: &Caller, signature: &str) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, caller.secret().as_bytes());
    STANDARD.decode(signature).is_ok_and(|signature| hmac::verify(&key, text.as_bytes(), &signature).is_ok())
}

fn verify(call: &Call, access_key: &str, signature: &str, dates: &[&str]) -> Result<Authenticated> {
    // This version signs neither of these, so whoever saw one request could make quite another of it.
    if call.resource.bucket == RESERVED_BUCKET {
        return Err(Code::AccessDenied.because("The admin API needs Signature Version 4."));
    }
    if call.headers.contains_key("x-rdma-info") {
        return Err(unsigned("x-rdma-info"));
    }
    let amz_headers = amz_headers(call)?;
    let token = session_token(|name| amz_headers.get(name).map(String::as_str));
    let caller = call.identity().lookup(access_key, token, call.now)?;

    let [md5, content_type] = ["content-md5", CONTENT_TYPE.as_str()].map(|name| call.header(name).unwrap_or("").trim());
    let headers = String::from_iter(amz_headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    let (method, subresources) = (call.method(), subresources(call)?);
    let is_signed = |path: &String, date| {
        is_signature_of(
            &format!("{method}\n{md5}\n{content_type}\n{date}\n{headers}{path}{subresources}"),
            &caller,
            signature,
        )
    };
    if !paths(call).iter().any(|path| dates.iter().any(|date| is_signed(path, date))) {
        return Err(Code::SignatureDoesNotMatch.into());
    }
    let body_mode = Mode::declared(call.header(CONTENT_SHA256), || None)?;
    Ok(Authenticated { caller, body_mode, express: false })
}

/// With those that a presigned URL carries in its query, since they will be acted on too.
fn amz_headers(call: &Call) -> Result<BTreeMap<String, String>> {
    let mut signed = BTreeMap::new();
    for name in call.headers.keys().filter(|name| name.as_str().starts_with("x-amz-")) {
        let values = call.headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()).map(str::trim));
        let values = values
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| Error::invalid_argument(format!("{name} is not UTF-8.")))?;
        signed.insert(name.to_string(), values.join(","));
    }
    for (name, value) in call.query.iter().map(|(name, value)| (name.to_ascii_lowercase(), value)) {
        // A line break would let one signed header pass for two, or two for one.
        if name.starts_with("x-amz-")
            && (value.contains('\n') || signed.entry(name.clone()).or_insert_with(|| value.into()) != value)
        {
            return Err(unsigned(&name));
        }
    }
    Ok(signed)
}

/// Clients differ on whether a bucket's path ends in a slash.
fn paths(call: &Call) -> Vec<String> {
    let (resource, path) = (&call.resource, call.uri().path());
    let path = if resource.virtual_host { format!("/{}{path}", resource.bucket) } else { path.into() };
    match !resource.bucket.is_empty() && resource.key.is_empty() {
        true => ["", "/"].map(|ending| format!("{}{ending}", path.trim_end_matches('/'))).into(),
        false => vec![path],
    }
}

/// AWS has a fixed list of these, which lacks its later operations. Here every parameter that selects an operation
/// must be signed, or a URL for listing a bucket would also create sessions.
fn subresources(call: &Call) -> Result<String> {
    let selects =
        |name: &str| name != "list-type" && !name.is_empty() && ROUTES.iter().any(|route| route.selector == name);
    let is_signed = |name: &str| selects(name) || READ.contains(&name) || UNROUTED_SUBRESOURCES.contains(&name);
    let mut pairs = Vec::from_iter(call.query.iter().filter(|(name, _)| is_signed(name)));
    pairs.sort_unstable();
    let mut text = String::new();
    for (name, value) in pairs {
        // Values are signed decoded, so one could swallow the parameter after it.
        if value.split('&').skip(1).any(|rest| rest.split('=').next().is_some_and(is_signed)) {
            return Err(Error::invalid_argument(format!(
                "The value of {name} is ambiguous under Signature Version 2."
            )));
        }
        let (separator, equals) = (if text.is_empty() { '?' } else { '&' }, if value.is_empty() { "" } else { "=" });
        let _ = write!(text, "{separator}{name}{equals}{value}");
    }
    Ok(text)
}
