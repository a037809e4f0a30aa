//! Signature Version 4, in the header and in the query.

use std::borrow::Cow;
use std::rc::Rc;

use http::header::DATE;
use lazuli_identity::Caller;
use lazuli_sigv4::{ALGORITHM, CanonicalRequest, EMPTY_SHA256, Scope, Seed, Signature, SigningKey, UNSIGNED_PAYLOAD};

use super::{Authenticated, CONTENT_SHA256, SKEW_MS_MAX, session_token, unsigned};
use crate::call::Call;
use crate::error::{Code, Result};
use crate::limits::HEADERS_MAX;
use crate::payload::Mode;
use crate::time::{parse_amz_date, parse_http_date, unix_ms};

const PRESIGNED_SECONDS_MAX: u64 = 7 * 24 * 60 * 60;
const REGION_BYTES_MAX: usize = 64;

pub(super) const QUERY_PARAMETERS: [&str; 9] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Signature",
    "X-Amz-Content-Sha256",
    "X-Amz-Security-Token",
    "X-Amz-S3session-Token",
];

/// What a request says of its signature. Its time has been checked, and nothing else.
pub(super) struct Claim<'a> {
    credential: Credential<'a>,
    signed_headers: &'a str,
    signature: &'a str,
    time: Cow<'a, str>,
    payload: &'a str,
    token: Option<&'a str>,
}

struct Credential<'a> {
    text: &'a str,
    access_key: &'a str,
    scope: Scope<'a>,
}

/// `fields` is the Authorization header after its algorithm.
pub(super) fn from_header<'a>(call: &'a Call, fields: &'a str) -> Result<Claim<'a>> {
    let code = Code::AuthorizationHeaderMalformed;
    let (mut credential, mut signed_headers, mut signature) = (None, None, None);
    for field in fields.split(',') {
        match field.trim_ascii().split_once('=') {
            Some(("Credential", value)) => credential = Some(value),
            Some(("SignedHeaders", value)) => signed_headers = Some(value),
            Some(("Signature", value)) => signature = Some(value),
            _ => {}
        }
    }
    let (Some(credential), Some(signed_headers), Some(signature)) = (credential, signed_headers, signature) else {
        return Err(code.because("The Authorization header needs Credential, SignedHeaders and Signature."));
    };
    let (time, time_ms) = header_time(call)
        .ok_or_else(|| Code::AccessDenied.because("A signed request needs a valid x-amz-date or Date header."))?;
    if time_ms.abs_diff(unix_ms(call.now)) > SKEW_MS_MAX {
        return Err(Code::RequestTimeTooSkewed.into());
    }
    let credential = Credential::parse(credential, &time, code)?;
    let payload = call.header(CONTENT_SHA256).unwrap_or(EMPTY_SHA256);
    let token = session_token(|name| call.header(name));
    Ok(Claim { credential, signed_headers, signature, time, payload, token })
}

fn header_time<'a>(call: &'a Call) -> Option<(Cow<'a, str>, u64)> {
    let text = call.header("x-amz-date").or_else(|| call.header(DATE))?;
    if let Some(time_ms) = parse_amz_date(text) {
        return Some((text.into(), time_ms));
    }
    let time_ms = parse_http_date(text)?;
    let time = jiff::Timestamp::from_millisecond(time_ms as i64).ok()?;
    Some((time.strftime("%Y%m%dT%H%M%SZ").to_string().into(), time_ms))
}

pub(super) fn from_query<'a>(call: &'a Call) -> Result<Claim<'a>> {
    let code = Code::AuthorizationQueryParametersError;
    let get = |name| call.query.get(name).ok_or_else(|| code.because(format!("A presigned URL needs {name}.")));
    if get("X-Amz-Algorithm")? != ALGORITHM {
        return Err(code.because("X-Amz-Algorithm must be AWS4-HMAC-SHA256."));
    }
    let time = get("X-Amz-Date")?;
    let time_ms = parse_amz_date(time).ok_or_else(|| code.because("X-Amz-Date must look like 20060301T120000Z."))?;
    let seconds = get("X-Amz-Expires")?.parse().ok().filter(|seconds| *seconds <= PRESIGNED_SECONDS_MAX);
    let seconds: u64 = seconds.ok_or_else(|| code.because("X-Amz-Expires must be 0 to 604800 seconds, a week."))?;
    let now_ms = unix_ms(call.now);
    if time_ms > now_ms + SKEW_MS_MAX {
        return Err(Code::AccessDenied.because("Request is not valid yet"));
    }
    if now_ms >= time_ms + seconds * 1000 {
        return Err(Code::AccessDenied.because("Request has expired"));
    }
    let any_case = |name: &str| call.query.iter().find(|pair| pair.0.eq_ignore_ascii_case(name)).map(|pair| pair.1);
    Ok(Claim {
        credential: Credential::parse(get("X-Amz-Credential")?, time, code)?,
        signed_headers: get("X-Amz-SignedHeaders")?,
        signature: get("X-Amz-Signature")?,
        time: time.into(),
        payload: any_case(CONTENT_SHA256).or_else(|| call.header(CONTENT_SHA256)).unwrap_or(UNSIGNED_PAYLOAD),
        token: session_token(any_case),
    })
}

/// Checks the signature of a form's policy, which holds its own expiry.
pub(super) fn verify_text(
    call: &Call,
    text: &str,
    [credential, time, signature]: [&str; 3],
    token: Option<&str>,
) -> Result<Caller> {
    let credential = Credential::parse(credential, time, Code::InvalidArgument)?;
    let caller = call.identity().lookup(credential.access_key, token, call.now)?;
    let expected = SigningKey::derive(caller.secret(), credential.scope).sign_text(text.as_bytes());
    if Signature::from_hex(signature.as_bytes()) == Some(expected) {
        Ok(caller)
    } else {
        Err(Code::SignatureDoesNotMatch.into())
    }
}

impl<'a> Credential<'a> {
    /// Any region will do: there is only one, and `mc admin` leaves its name empty.
    fn parse(text: &'a str, time: &str, code: Code) -> Result<Self> {
        let mut parts = text.rsplitn(5, ['/']);
        let [Some("aws4_request"), Some(service), Some(region), Some(date), Some(access_key)] =
            std::array::from_fn(|_| parts.next())
        else {
            return Err(code.because("The credential must have the form KEY/DATE/REGION/SERVICE/aws4_request."));
        };
        if time.get(..8) != Some(date) {
            return Err(code.because("The credential's date is not the day of the request."));
        }
        if !matches!(service, "s3" | "s3express") || region.len() > REGION_BYTES_MAX {
            return Err(code.because("The credential must name a region, and the service s3 or s3express."));
        }
        Ok(Self { text, access_key, scope: Scope { date, region, service } })
    }
}

impl Claim<'_> {
    pub fn verify(self, call: &Call) -> Result<Authenticated> {
        let Credential { text, access_key, scope } = self.credential;
        let caller = call.identity().lookup(access_key, self.token, call.now)?;
        self.check_coverage(call)?;

        let cached = call.worker.signing_keys.get(text, caller.secret());
        let is_new = cached.is_none();
        let key = cached.unwrap_or_else(|| Rc::new(SigningKey::derive(caller.secret(), scope)));
        let request = CanonicalRequest {
            method: call.method().as_str(),
            path: call.uri().path(),
            query: call.uri().query().unwrap_or(""),
            headers: call.headers(),
            signed_headers: self.signed_headers,
            payload: self.payload,
        };
        let signature = key.sign_request(&self.time, &request.digest());
        if Signature::from_hex(self.signature.as_bytes()) != Some(signature) {
            return Err(Code::SignatureDoesNotMatch.into());
        }
        if is_new {
            call.worker.signing_keys.insert(text, caller.secret(), key.clone());
        }
        let seed = || Some(Seed { key: SigningKey::clone(&key), time: self.time.into_owned(), signature });
        let body_mode = Mode::declared(Some(self.payload), seed)?;
        Ok(Authenticated { caller, body_mode, express: scope.service == "s3express" })
    }

    /// A header that the signature leaves out could have been added by anyone who saw the request.
    fn check_coverage(&self, call: &Call) -> Result<()> {
        // Each name is expanded to its value before hashing, so a short list could otherwise stand for megabytes.
        if self.signed_headers.bytes().filter(|&byte| byte == b';').count() >= HEADERS_MAX {
            return Err(
                Code::AuthorizationHeaderMalformed.because(format!("At most {HEADERS_MAX} headers may be signed."))
            );
        }
        let must_be_signed = |name: &str| {
            name == "host" || name == "x-rdma-info" || name.starts_with("x-amz-") && name != CONTENT_SHA256
        };
        let is_signed = |name: &str| {
            self.signed_headers.as_bytes().split(|&byte| byte == b';').any(|signed| signed == name.as_bytes())
        };
        let mut names = call.headers().keys().map(|name| name.as_str());
        match names.find(|name| must_be_signed(name) && !is_signed(name)) {
            None => Ok(()),
            Some(name) => Err(unsigned(name)),
        }
    }
}
