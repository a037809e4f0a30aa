//! AMD's `hipobj-rc-v2`. Its READY becomes an ordinary GetObject, PutObject or UploadPart with a transfer attached.

use std::cell::Cell;

use http::header::{CONTENT_TYPE, ETAG, RANGE};
use http::{HeaderMap, HeaderName, Method, Uri};
use lazuli_rdma::wire::{self, BYTES_TRANSFERRED, SessionId};
use lazuli_rdma::{Caller, Direction, Prepare, Rdma, Transfer};

use super::State;
use super::control::refusal;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::query::Query;
use crate::resource::Resource;
use crate::response::{Reply, Response};
use crate::{dispatch, routes};

const PROTOCOL_HEADER: &str = "x-amz-rdma-protocol";
const PROTOCOL: &str = "hipobj-rc-v2";
const SIGNING_HEADERS: [&str; 4] = ["x-amz-date", "x-amz-content-sha256", "x-amz-security-token", "x-amz-user-agent"];

/// Tells the client to use HTTP.
pub(super) fn unsupported(error: Error) -> Error {
    error.with_header("x-amz-rdma-protocol-status", "unsupported")
}

pub(super) async fn respond(call: &Call<'_>, rdma: &Rdma, caller: Caller<'_>) -> Result<Response> {
    let step = call.uri.path().strip_prefix("/.hipobj-rc/").filter(|_| call.header(PROTOCOL_HEADER) == Some(PROTOCOL));
    let mut response = Response::ok().with(PROTOCOL_HEADER, PROTOCOL);
    match step {
        Some("prepare") => {
            let request = Prepare::from_headers(&call.headers).map_err(refusal)?;
            perform(call, &request, None).await?;
            response.headers_mut().extend(rdma.prepare(request, caller).await.map_err(refusal)?);
        }
        Some("ready") => {
            let (request, transfer) = rdma.ready(&call.headers, caller).await.map_err(refusal)?;
            let done = perform(call, &request, Some(transfer)).await?;
            let copied = |name: &str| done.headers().get(name).cloned();
            let names = [
                (BYTES_TRANSFERRED, BYTES_TRANSFERRED),
                (ETAG.as_str(), "x-amz-rdma-etag"),
                ("x-amz-version-id", "x-amz-rdma-version-id"),
            ];
            response
                .headers_mut()
                .extend(names.into_iter().filter_map(|(from, to)| Some((HeaderName::from_static(to), copied(from)?))));
            request.echo(response.headers_mut());
        }
        Some("cancel") => rdma.disconnect(SessionId::from_headers(&call.headers).map_err(refusal)?, caller),
        _ => return Err(unsupported(Error::not_implemented("this RDMA protocol"))),
    }
    Ok(response)
}

/// Checks that the caller may do what `request` announces, and does it if there is a transfer.
async fn perform(outer: &Call<'_>, request: &Prepare, transfer: Option<Transfer>) -> Result<Response> {
    let invalid = || Error::invalid_argument("x-amz-rdma-target must name an object or a part, as /bucket/key.");
    let uri: Uri = request.target.parse().map_err(|_| invalid())?;
    let is_ready = transfer.is_some();
    let mut call = Call {
        method: if request.direction == Direction::Read { &Method::GET } else { &Method::PUT },
        uri: &uri,
        headers: inner_headers(outer, request)?,
        resource: Resource::of_request("", uri.path(), &[])?,
        query: Query::parse(uri.query().unwrap_or(""))?,
        caller: outer.caller.clone(),
        admitted_bucket: Cell::default(),
        bucket_policy: None,
        body_mode: Cell::default(),
        rdma: State { transfer: Cell::new(transfer.map(Box::new)), is_prepared: true },
        ..*outer
    };
    let route = routes::find(&call)?;
    let has_headers = call.query.iter().any(|(name, _)| name.to_ascii_lowercase().starts_with("x-amz-"));
    if !matches!(route.name, "GetObject" | "PutObject" | "UploadPart") || has_headers {
        return Err(invalid());
    }
    dispatch::admit(&mut call, route).await?;
    if is_ready { dispatch::run(&call, route).await } else { Ok(Response::ok()) }
}

/// The protocol has no place for conditions or metadata. They are refused, since ignoring one could lose data.
fn inner_headers(outer: &Call, request: &Prepare) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in outer.headers() {
        let text = name.as_str();
        if text.starts_with("x-amz-rdma-") || name == CONTENT_TYPE || SIGNING_HEADERS.contains(&text) {
            continue;
        } else if text.starts_with("x-amz-") || text.starts_with("if-") || name == RANGE {
            return Err(Error::not_implemented(format_args!("the header {name} with {PROTOCOL}")));
        }
        headers.append(name, value.clone());
    }
    if request.direction == Direction::Read {
        let last = request.offset + u64::from(request.size) - 1;
        wire::set(&mut headers, "range", format_args!("bytes={}-{last}", request.offset));
    }
    Ok(headers)
}
