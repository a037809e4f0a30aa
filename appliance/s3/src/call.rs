//! A request in progress: all that a handler needs.

use std::borrow::Cow;
use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, Method, Uri};
use lazuli_engine::{Bucket, BucketKind, Store, VersionId};
use lazuli_identity::{Access, Action, Caller, Context, Identity, Policy};

use crate::error::{Code, Error, Result};
use crate::meters::Meter;
use crate::payload::{Mode, RequestBody};
use crate::query::Query;
use crate::rdma;
use crate::resource::Resource;
use crate::server::{Entrance, Link, Options, Worker};

pub struct Call<'a> {
    pub(crate) worker: &'a Worker,
    pub(crate) link: &'a Link,
    pub(crate) method: &'a Method,
    pub(crate) uri: &'a Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: &'a RequestBody<'a>,
    pub(crate) resource: Resource<'a>,
    pub query: Query<'a>,
    pub(crate) now: SystemTime,
    /// Anonymous until a signature has been verified.
    pub caller: Caller,
    /// The bucket in `resource`, on its way from admission to the handler. All workers share its reference count.
    pub(crate) admitted_bucket: Cell<Option<Arc<Bucket>>>,
    /// That bucket's.
    pub(crate) bucket_policy: Option<Policy>,
    /// Taken by the one reader of the body.
    pub(crate) body_mode: Cell<Mode>,
    pub(crate) signed_for_express: bool,
    pub(crate) rdma: rdma::State,
}

impl Call<'_> {
    pub fn method(&self) -> &Method {
        self.method
    }

    pub fn uri(&self) -> &Uri {
        self.uri
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// A value that is not UTF-8 reads as U+FFFD, so that a garbled condition fails and does not vanish.
    pub fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        let value = lazuli_sigv4::header_values(&self.headers, name.as_ref()).next()?;
        Some(str::from_utf8(value.as_bytes()).unwrap_or("\u{fffd}"))
    }

    pub fn peer(&self) -> SocketAddr {
        self.link.peer
    }

    pub fn entrance(&self) -> Entrance {
        self.link.entrance
    }

    pub fn data_address(&self) -> SocketAddr {
        self.options().address
    }

    /// Where one of [`Options::admin_listeners`] listens.
    pub fn address_of(&self, entrance: Entrance) -> Option<SocketAddr> {
        self.options().address_of(entrance)
    }

    /// This worker's handle on the engine.
    pub fn store(&self) -> &Store {
        &self.worker.store
    }

    pub fn rdma_counters(&self) -> lazuli_rdma::Counters {
        self.options().rdma.as_ref().map(lazuli_rdma::Rdma::counters).unwrap_or_default()
    }

    pub fn identity(&self) -> &Identity {
        &self.worker.shared.identity
    }

    /// Every worker's.
    pub fn meters(&self) -> &[Arc<Meter>] {
        &self.worker.shared.meters
    }

    /// Knows only the policy of the request's own bucket, and so says no for any other.
    pub fn allows(&self, action: Action, bucket: &str, key: &str) -> bool {
        let access = Access { action, bucket, key, context: self };
        bucket == self.resource.bucket && self.identity().allows(&self.caller, &access, self.bucket_policy.as_ref())
    }

    /// For a bucket other than the request's own.
    pub(crate) async fn allows_in(&self, action: Action, bucket: &str, key: &str) -> Result<bool> {
        let policy = self.policy_of(self.store().bucket(bucket).ok().as_deref()).await?;
        Ok(self.identity().allows(&self.caller, &Access { action, bucket, key, context: self }, policy.as_ref()))
    }

    pub(crate) async fn policy_of(&self, bucket: Option<&Bucket>) -> Result<Option<Policy>> {
        let Some(bucket) = bucket else { return Ok(None) };
        Ok(self.identity().bucket_policy(bucket).await?)
    }

    pub fn require(&self, action: Action, bucket: &str, key: &str) -> Result<()> {
        if self.allows(action, bucket, key) { Ok(()) } else { Err(Code::AccessDenied.into()) }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.worker.shared.options
    }

    pub(crate) fn key(&self) -> &str {
        &self.resource.key
    }

    pub(crate) fn bucket(&self) -> Result<Arc<Bucket>> {
        Ok(self.admitted_bucket.take().map_or_else(|| self.store().bucket(&self.resource.bucket), Ok)?)
    }

    /// Whether `bucket` skips MD5, and takes appends and renames.
    pub(crate) fn is_express(&self, bucket: &Bucket) -> bool {
        bucket.kind == BucketKind::Directory || self.options().express
    }

    pub(crate) fn version(&self) -> Result<Option<VersionId>> {
        self.query.get("versionId").map(parse_version).transpose()
    }

    pub(crate) fn number_header<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |_| Error::invalid_argument(format!("{name} is not a whole number in its range."));
        self.header(name).map(|value| value.parse().map_err(invalid)).transpose()
    }

    /// Waits for the right to allocate `bytes` until the response has been sent, in place of any earlier right.
    pub async fn reserve(&self, bytes: usize) -> Result<()> {
        self.link.reserve(&self.worker.shared.scratch, bytes).await
    }

    /// Takes what is to spare of the memory for documents, up to `bytes`, and says how much that is. The right lasts
    /// until it is dropped, even past the request.
    pub fn reserve_spare(&self, bytes: usize) -> (impl Send + use<>, usize) {
        let scratch = &self.worker.shared.scratch;
        let reservation = scratch.reserve_spare(bytes.min(scratch.spare_bytes()));
        let bytes = reservation.as_ref().map_or(0, |reservation| reservation.num_permits() * 1024);
        (reservation, bytes)
    }
}

pub(crate) fn parse_version(text: &str) -> Result<VersionId> {
    text.parse().map_err(|_| Error::invalid_argument("Invalid version id specified"))
}

impl Context for Call<'_> {
    fn now(&self) -> SystemTime {
        self.now
    }

    fn source_ip(&self) -> IpAddr {
        self.link.peer.ip()
    }

    fn secure(&self) -> bool {
        self.link.secure
    }

    fn header(&self, name: &str) -> Option<&str> {
        Call::header(self, name)
    }

    fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        self.query.get(name).map(Cow::Borrowed)
    }
}
