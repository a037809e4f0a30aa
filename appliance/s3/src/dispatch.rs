//! A request's way from its head to its response.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use http::header::{ACCEPT, AUTHORIZATION, HOST, ORIGIN, SERVER};
use http::{HeaderName, HeaderValue, Method, request};
use hyper::body::Incoming;
use lazuli_identity::Caller;

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::meters::Metered;
use crate::ops::cors;
use crate::payload::{Mode, RequestBody};
use crate::query::Query;
use crate::resource::{RESERVED_BUCKET, Resource};
use crate::response::{Body, Reply, Response};
use crate::routes::Route;
use crate::server::{Entrance, Link, Transport, Worker};
use crate::{auth, rdma, routes, screen};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amz-request-id");

pub(crate) async fn respond(
    worker: &Worker,
    link: &Link,
    transport: &RefCell<dyn Transport>,
    request: http::Request<Incoming>,
) -> Response {
    let (request::Parts { method, uri, headers, .. }, incoming) = request.into_parts();
    let body = RequestBody::new(incoming, &headers, link, transport);
    let host = headers.get(HOST).cloned();
    let mut call = Call {
        worker,
        link,
        method: &method,
        uri: &uri,
        headers,
        body: &body,
        resource: Resource::default(),
        query: Query::default(),
        now: SystemTime::now(),
        caller: Caller::ANONYMOUS,
        admitted_bucket: Cell::default(),
        bucket_policy: None,
        body_mode: Cell::new(Mode::Unsigned),
        signed_for_express: false,
        rdma: rdma::State::default(),
    };
    let request_id = hex::encode_upper(worker.next_request_id().to_be_bytes());
    let mut metered = None;
    let answered =
        answer(&mut call, &mut metered, host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or("")).await;
    let paid_for = answered.and_then(|response| {
        let heap_bytes = if let Body::Whole(document) = response.body() { document.len() } else { 0 };
        link.settle(&worker.shared.scratch, heap_bytes)?;
        Ok(response)
    });
    let mut response = paid_for.unwrap_or_else(|error| refuse(&call, error, &request_id));
    if call.headers.contains_key(ORIGIN) && method != Method::OPTIONS {
        Box::pin(cors::decorate(&call, &mut response)).await;
    }
    response.set(REQUEST_ID, request_id);
    response.set(SERVER, HeaderValue::from_static("Lazuli"));
    account(&call, metered, &response);
    if !body.is_finished() && !Box::pin(body.discard()).await {
        link.close_after_response();
    }
    tracing::debug!(peer = %link.peer, %method, path = uri.path(), status = response.status().as_u16());
    response
}

async fn answer<'a>(call: &mut Call<'a>, metered: &mut Option<Metered<'a>>, host: &'a str) -> Result<Response> {
    call.query = Query::parse(call.uri.query().unwrap_or(""))?;
    call.resource = Resource::of_request(host, call.uri.path(), &call.options().domains)?;
    if call.entrance() != Entrance::Data || seeks_console(call) {
        call.resource = Resource { bucket: RESERVED_BUCKET.into(), key: call.uri.path().into(), virtual_host: false };
    }
    if is_for_admin(call) {
        let admin = call.worker.shared.options.admin.as_ref().ok_or(Code::NotImplemented)?;
        let authentication = Box::pin(authenticate_for_admin(call)).await;
        return Ok(admin.respond(call, authentication).await);
    }
    call.identity().refresh(call.store()).await?;
    // A browser's preflight has no credentials, or a URL that was signed for the request to follow.
    if call.method == Method::OPTIONS {
        return Box::pin(cors::preflight(call)).await;
    }
    let meter = &call.worker.meter;
    authenticate(call).inspect_err(|_| meter.unauthenticated.add(1))?;
    screen::lift_headers_from_query(call)?;
    if rdma::is_control(call) {
        return Box::pin(rdma::respond(call)).await;
    }
    let route = routes::find(call)?;
    *metered = Some(meter.begin(Some(route)));
    admit(call, route).await?;
    run(call, route).await
}

/// Checks that the caller is allowed the operation, and that we would do all that the request asks.
pub(crate) async fn admit(call: &mut Call<'_>, route: &Route) -> Result<()> {
    let bucket = call.bucket().ok();
    call.bucket_policy = call.policy_of(bucket.as_deref()).await?;
    call.admitted_bucket.set(bucket);
    if let Some(action) = route.action(call.query.has("versionId")) {
        call.require(action, &call.resource.bucket, call.key())?;
    }
    screen::check(call, route)
}

pub(crate) async fn run(call: &Call<'_>, route: &Route) -> Result<Response> {
    let mut response = (route.handler)(call).await?;
    rdma::conclude(call, &mut response);
    Ok(response)
}

/// As in MinIO, a person who opens the S3 address in a browser is shown the way.
fn seeks_console(call: &Call) -> bool {
    call.resource.bucket.is_empty()
        && call.uri.query().is_none()
        && !call.headers.contains_key(AUTHORIZATION)
        && call.header(ACCEPT).is_some_and(|types| types.starts_with("text/html"))
        && call.address_of(Entrance::Console).is_some()
        && call.address_of(Entrance::Management).is_none()
}

fn is_for_admin(call: &Call) -> bool {
    call.resource.bucket == RESERVED_BUCKET && !call.resource.virtual_host && !call.key().is_empty()
}

/// Counts an S3 request, and shows it to anyone who is tracing.
fn account(call: &Call, metered: Option<Metered>, response: &Response) {
    if is_for_admin(call) {
        return;
    }
    let metered = metered.unwrap_or_else(|| call.worker.meter.begin(None));
    let latency = call.now.elapsed().unwrap_or_default();
    metered.answered(response.status(), latency);
    if let Some(admin) = &call.options().admin {
        admin.observe(call, metered.name, response, latency);
    }
}

/// An operator needs a node most when it is cut off from the others. Root's credentials cannot be stale, so they work then.
async fn authenticate_for_admin(call: &mut Call<'_>) -> Result<()> {
    const REFRESH_WAIT: Duration = Duration::from_secs(2);
    if call.uri.path().starts_with("/minio/health/") {
        return authenticate(call);
    }
    let refreshed = tokio::time::timeout(REFRESH_WAIT, call.identity().refresh(call.store())).await;
    let authenticated = authenticate(call);
    if !call.caller.is_root_in_person() {
        refreshed.unwrap_or(Err(lazuli_engine::Error::Unavailable))?;
    }
    authenticated
}

fn authenticate(call: &mut Call) -> Result<()> {
    let authenticated = auth::authenticate(call)?;
    call.caller = authenticated.caller;
    call.body_mode.set(authenticated.body_mode);
    call.signed_for_express = authenticated.express;
    Ok(())
}

fn refuse(call: &Call, error: Error, request_id: &str) -> Response {
    call.worker.meter.slowed_down.add((error.code() == Code::SlowDown).into());
    if matches!(error.code(), Code::InternalError | Code::ServiceUnavailable) {
        tracing::warn!(method = %call.method, path = call.uri.path(), request_id, "{error}");
    }
    error.into_response(&call.resource, call.uri.path(), request_id)
}
