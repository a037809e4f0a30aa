//! A request's body: its framing, and the digests that must hold before anything is committed.

mod chunked;
mod declared;
mod form;
mod request_body;

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use chunked::Decoder;
use declared::Declared;
pub(crate) use form::{Fields, Form};
use lazuli_engine::limits::UPLOAD_BYTES_MAX;
use lazuli_engine::{Algorithm, Bucket, Source, Staged, Window};
use lazuli_sigv4::{STREAMING_SIGNED, STREAMING_SIGNED_TRAILER, STREAMING_UNSIGNED_TRAILER, Seed, UNSIGNED_PAYLOAD};
pub(crate) use request_body::RequestBody;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::limits::{DOCUMENT_COST_FACTOR, NARROW_READ_BYTES};
use crate::rdma;

/// How a body is framed and signed.
#[derive(Default)]
pub(crate) enum Mode {
    #[default]
    Unsigned,
    Hashed([u8; 32]),
    /// `aws-chunked`, with signed chunks if there is a seed.
    Chunked(Option<Box<Seed>>),
}

impl Mode {
    /// From the value of `x-amz-content-sha256`. `seed` gives the request's signature, if it has one.
    pub fn declared(value: Option<&str>, seed: impl FnOnce() -> Option<Seed>) -> Result<Self> {
        let mut hash = [0; 32];
        match value.unwrap_or(UNSIGNED_PAYLOAD) {
            UNSIGNED_PAYLOAD => Ok(Self::Unsigned),
            STREAMING_UNSIGNED_TRAILER => Ok(Self::Chunked(None)),
            STREAMING_SIGNED | STREAMING_SIGNED_TRAILER => match seed() {
                Some(seed) => Ok(Self::Chunked(Some(Box::new(seed)))),
                None => Err(Error::invalid_request("Signed chunks need a request that is signed with Version 4.")),
            },
            hex if hex::decode_to_slice(hex, &mut hash).is_ok() => Ok(Self::Hashed(hash)),
            _ => Err(Error::invalid_argument("x-amz-content-sha256 is neither a SHA-256 nor a known mode.")),
        }
    }
}

/// The body without its framing.
struct Payload<'a> {
    body: &'a RequestBody<'a>,
    decoder: Option<Box<Decoder>>,
    framed: Bytes,
    data: Bytes,
    /// Whether the end may come at any point, since no length was declared.
    open_ended: bool,
    ended: bool,
}

impl Payload<'_> {
    /// Leaves some bytes in `self.data`, or returns false at the end.
    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<bool>> {
        while self.data.is_empty() {
            // An empty piece still holds its buffer, which hyper could otherwise use again.
            self.data = Bytes::new();
            if self.framed.is_empty() {
                self.framed = Bytes::new();
                let Some(piece) = ready!(self.body.poll_piece(cx))? else { return Poll::Ready(Ok(false)) };
                self.framed = piece;
            }
            self.data = match &mut self.decoder {
                Some(decoder) => decoder.decode(&mut self.framed)?.unwrap_or_default(),
                None => std::mem::take(&mut self.framed),
            };
        }
        Poll::Ready(Ok(true))
    }

    async fn has_data(&mut self) -> Result<bool> {
        poll_fn(|cx| self.poll_data(cx)).await
    }

    /// The most bytes that an open-ended body can have. A short one is read in full, so that it is stored as short
    /// ones are.
    async fn bound(&mut self) -> Result<u64> {
        let mut start = Vec::new();
        while start.len() <= NARROW_READ_BYTES && self.has_data().await? {
            start.extend_from_slice(&std::mem::take(&mut self.data));
        }
        self.data = start.into();
        Ok(if self.data.len() <= NARROW_READ_BYTES { self.data.len() as u64 } else { UPLOAD_BYTES_MAX })
    }

    /// Checks that the body ends here, and returns its trailer.
    async fn end(&mut self) -> Result<Option<(String, String)>> {
        if self.has_data().await? {
            return Err(if self.open_ended { Code::EntityTooLarge } else { Code::IncompleteBody }.into());
        }
        self.decoder.as_mut().map_or(Ok(None), |decoder| decoder.finish())
    }
}

impl Source for Payload<'_> {
    type Error = Error;

    async fn ready(&mut self) -> Result<()> {
        self.ended = !self.has_data().await?;
        if self.ended && !self.open_ended { Err(Code::IncompleteBody.into()) } else { Ok(()) }
    }

    fn has_ended(&self) -> bool {
        self.ended
    }

    async fn fill(&mut self, mut window: Window) -> Result<Window> {
        let mut recalled = std::pin::pin!(window.recalled());
        while !window.is_full() && !self.ended {
            let fill_some = async {
                if self.data.is_empty() && self.body.is_diverted() {
                    return poll_fn(|cx| window.poll_fill(|room| self.body.poll_read(cx, room))).await;
                }
                self.ready().await.map(|()| self.data.advance(window.write(&self.data)))
            };
            tokio::select! {
                biased;
                filled = fill_some => filled?,
                () = &mut recalled => break,
            }
        }
        if self.data.is_empty() {
            self.data = Bytes::new();
        }
        self.body.pause();
        Ok(window)
    }
}

impl Call<'_> {
    /// The body, its length if that is declared, and its SHA-256 if that is.
    fn payload(&self) -> Result<(Payload<'_>, Option<u64>, Option<[u8; 32]>)> {
        let (decoder, length, hash) = match self.body_mode.take() {
            Mode::Unsigned => (None, self.body.length, None),
            Mode::Hashed(hash) => (None, self.body.length, Some(hash)),
            Mode::Chunked(seed) => {
                let decoder = Box::new(Decoder::new(seed.map(|seed| *seed)));
                (Some(decoder), self.number_header("x-amz-decoded-content-length")?, None)
            }
        };
        let (framed, data, ended) = Default::default();
        Ok((Payload { body: self.body, decoder, framed, data, open_ended: length.is_none(), ended }, length, hash))
    }

    /// Has hyper read a long body in large pieces.
    fn prepare_for(&self, bytes: u64) {
        if bytes > 4 * NARROW_READ_BYTES as u64 {
            self.link.widen_reads(&self.worker.shared.scratch);
        }
    }

    /// Sends the body to the drives and verifies it. `algorithm` is the checksum that it must have, if any.
    pub(crate) async fn stage(&self, bucket: &Bucket, algorithm: Option<Algorithm>) -> Result<Staged> {
        if rdma::is_requested(self) {
            return Box::pin(self.stage_by_rdma(bucket, algorithm)).await;
        }
        let (mut payload, length, sha256) = self.payload()?;
        // HTTP takes a request with neither header to be empty, and S3 takes it to be a mistake.
        if self.body.length == Some(0) && !self.headers.contains_key(http::header::CONTENT_LENGTH) {
            return Err(Code::MissingContentLength.into());
        }
        let declared = Declared::of(self, sha256)?.requiring(algorithm)?;
        let length = match length {
            Some(length) => length,
            None => Box::pin(payload.bound()).await?,
        };
        if length > 2 * NARROW_READ_BYTES as u64 && payload.decoder.is_none() && !payload.open_ended {
            self.body.divert();
        } else {
            self.prepare_for(length);
        }
        let staged = self
            .store()
            .stage((bucket, self.key()), length, &mut payload, declared.hashing(!self.is_express(bucket)))
            .await?;
        declared.verify(&staged.digests, payload.end().await?)?;
        Ok(staged)
    }

    /// The signature's SHA-256 is of the empty body, and MD5 would cost more than all the rest.
    async fn stage_by_rdma(&self, bucket: &Bucket, algorithm: Option<Algorithm>) -> Result<Staged> {
        let declared = Declared::of(self, None)?.requiring(algorithm)?;
        let mut upload = rdma::Upload::open(self).await?;
        let staged =
            self.store().stage((bucket, self.key()), upload.bytes(), &mut upload, declared.hashing(false)).await?;
        declared.verify(&staged.digests, None)?;
        upload.finish(self);
        Ok(staged)
    }

    /// The whole body, verified, if it has at most `limit` bytes.
    pub async fn read_body(&self, limit: usize) -> Result<Vec<u8>> {
        self.read_document(limit, Declared::of).await
    }

    /// Passes on a body that is too large to hold. It must have a signed SHA-256, and is verified only once this
    /// returns. If `sink` fails, the rest is dropped, so that the client still gets to read an answer.
    pub async fn relay_body(&self, sink: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let (mut payload, length, sha256) = self.payload()?;
        self.prepare_for(length.unwrap_or(0));
        let expected =
            sha256.ok_or_else(|| Error::invalid_request("x-amz-content-sha256 must be the body's SHA-256."))?;
        let mut hasher = Sha256::new();
        while payload.has_data().await? {
            let data = std::mem::take(&mut payload.data);
            hasher.update(&data);
            let _ = sink.write_all(&data).await;
        }
        if hasher.finalize() == expected { Ok(()) } else { Err(Code::XAmzContentSHA256Mismatch.into()) }
    }

    /// As [`Self::read_body`], where `x-amz-checksum-*` describes something other than the body.
    pub(crate) async fn read_body_without_checksum(&self, limit: usize) -> Result<Vec<u8>> {
        self.read_document(limit, Declared::without_checksum).await
    }

    async fn read_document<'a>(
        &'a self,
        limit: usize,
        declared: impl FnOnce(&'a Call<'a>, Option<[u8; 32]>) -> Result<Declared<'a>>,
    ) -> Result<Vec<u8>> {
        let too_large = || Code::MaxMessageLengthExceeded.because(format!("This body may have at most {limit} bytes."));
        let (mut payload, length, sha256) = self.payload()?;
        let declared = declared(self, sha256)?;
        let room =
            Some(length.unwrap_or(limit as u64)).filter(|room| *room <= limit as u64).ok_or_else(too_large)? as usize;
        self.reserve(room * DOCUMENT_COST_FACTOR).await?;
        self.prepare_for(length.unwrap_or(0));
        let mut document = Vec::with_capacity(room);
        while payload.has_data().await? {
            if document.len() + payload.data.len() > room {
                return Err(if length.is_some() { Code::IncompleteBody.into() } else { too_large() });
            }
            document.extend_from_slice(&std::mem::take(&mut payload.data));
        }
        if length.is_some() && document.len() < room {
            return Err(Code::IncompleteBody.into());
        }
        declared.verify(&declared.digests_of(&document), payload.end().await?)?;
        Ok(document)
    }
}
