//! The first half of every write: a body goes to the drives, and is hashed, before anything names it.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::checksum::Hashers;
use super::rows::{Change, Content, DIRECT_EXTENTS_MAX, Data, Part, PartRow, Run};
use super::{Bucket, Checksum, Digests, ETag, Hashing, Leader, Reader, Store};
use crate::peers::GroupId;
use crate::space::{Leases, Writer};
use crate::volumes::{Extent, Stretch, WINDOW_BYTES_MAX};
use crate::{Error, Result, Window, limits};

/// Where a body comes from: an HTTP request, a remote buffer, another object.
pub trait Source {
    type Error: From<Error>;

    /// Waits until some bytes can be delivered. No buffer is held meanwhile, so a silent client costs no memory.
    fn ready(&mut self) -> impl Future<Output = Result<(), Self::Error>> {
        async { Ok(()) }
    }

    /// Whether [`Self::ready`] has found the end. This is for a source that knows only a bound on its size, and that
    /// it is too large to be inline.
    fn has_ended(&self) -> bool {
        false
    }

    /// Fills `window` with the next bytes. A source that has to wait for a client should also watch
    /// [`Window::recalled`], and then return the window as it is.
    fn fill(&mut self, window: Window) -> impl Future<Output = Result<Window, Self::Error>>;
}

impl Source for Bytes {
    type Error = Error;

    async fn fill(&mut self, mut window: Window) -> Result<Window> {
        self.advance(window.write(self));
        if window.is_full() { Ok(window) } else { Err(Error::Malformed("body")) }
    }
}

/// A durable body that nothing names yet. If it is dropped, its space is reclaimed.
pub struct Staged {
    pub size: u64,
    /// The caller compares these with what the client declared, before it commits.
    pub digests: Digests,
    /// A copy may replace this with its source's.
    pub etag: ETag,
    data: Data,
    leases: Leases,
}

/// What a leader is told of a staged body.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Body {
    pub size: u64,
    pub etag: ETag,
    pub checksum: Option<Checksum>,
    data: Data,
}

/// A body on its way to being committed.
pub(super) struct Written {
    pub body: Body,
    /// One for each extent.
    leases: Leases,
    restagings: u32,
}

impl Staged {
    pub(super) fn into_written(self) -> Written {
        let Self { size, digests, etag, data, leases } = self;
        Written { body: Body { size, etag, checksum: digests.checksum, data }, leases, restagings: 0 }
    }
}

impl Body {
    pub(super) fn part(&self, number: u16, modified_millis: u64) -> PartRow {
        let part = Part { number, modified_millis, size: self.size, etag: self.etag, checksum: self.checksum.clone() };
        PartRow { part, data: self.data.clone() }
    }

    /// The body as the whole content of an object.
    pub(super) fn content(&self, leader: &Leader, change: &mut Change) -> Content {
        if self.data.extents().len() <= DIRECT_EXTENTS_MAX {
            return Content::Direct(self.data.clone());
        }
        let id = leader.new_blob();
        change.add_part(id, &self.part(1, 0));
        Content::Blob { id, runs: vec![Run { first: 1, count: 1, size: self.size }], multipart: false }
    }
}

impl Leader {
    /// A change that may add `body`.
    pub(super) async fn change_with(&self, body: &Body) -> Result<Change<'_>> {
        let mut change = self.change();
        match &body.data {
            Data::Inline(_) => self.catalog.admit_rows().await?,
            Data::Extents(extents) => change.transaction.hold(self.catalog.leases(extents)?),
        }
        Ok(change)
    }
}

impl Store {
    /// Takes `size` bytes for `key` from `source`, unless it says that it has ended. The caller then checks that it has.
    pub async fn stage<S: Source>(
        &self,
        (bucket, key): (&Bucket, &str),
        mut size: u64,
        source: &mut S,
        hashing: Hashing,
    ) -> Result<Staged, S::Error> {
        if size > limits::UPLOAD_BYTES_MAX {
            return Err(Error::TooLarge("the body").into());
        }
        let mut hashers = Hashers::new(hashing);
        let (data, leases) = if size <= limits::INLINE_BYTES_MAX {
            let bytes = self.receive_inline(size as usize, source).await?;
            hashers.update(vec![bytes.clone()], false).await;
            (Data::Inline(bytes), Leases::default())
        } else {
            let mut writer = self.receive(bucket.group_of(key), size, source, &mut hashers).await?;
            size -= writer.forgo_rest();
            let (extents, leases) = writer.finish().await?;
            (Data::Extents(extents), leases)
        };
        let digests = hashers.finish();
        let etag = digests.md5.map_or_else(|| ETag::opaque(|| self.random(), 1), |digest| ETag { digest, suffix: 0 });
        Ok(Staged { size, digests, etag, data, leases })
    }

    /// Stages all that `reader` yields.
    pub async fn stage_copy(&self, target: (&Bucket, &str), reader: Reader, hashing: Hashing) -> Result<Staged> {
        let _turn = self.copies().acquire().await;
        self.stage(target, reader.remaining_bytes(), &mut Copied::new(reader), hashing).await
    }

    /// Copies a body whose leases have been lost, as when the leader changes, to volumes that the present one has lent.
    pub(super) async fn restage(&self, group: GroupId, written: &mut Written) -> Result<()> {
        const RESTAGINGS_MAX: u32 = 4;
        written.leases.iter().for_each(|lease| lease.revoke());
        written.restagings += 1;
        if written.restagings > RESTAGINGS_MAX {
            return Err(Error::Overloaded);
        }
        let old = written.leases.iter().zip(written.body.data.extents());
        let stretches = old.map(|(lease, extent)| Stretch::whole(lease.volume.clone(), *extent)).collect();
        let (extents, leases) = self.copy_stretches(group, stretches).await?;
        (written.body.data, written.leases) = (Data::Extents(extents), leases);
        Ok(())
    }

    pub(super) async fn copy_stretches(
        &self,
        group: GroupId,
        stretches: Vec<Stretch>,
    ) -> Result<(Vec<Extent>, Leases)> {
        // A single batch is read before any window is taken, so it cannot be part of a deadlock.
        let is_one_batch = matches!(&stretches[..], [stretch] if stretch.is_one_batch());
        let turn = if is_one_batch { None } else { self.copies().acquire().await.ok() };
        let reader = Reader::of_stretches(self.clone(), stretches);
        let (size, mut source) = (reader.remaining_bytes(), Copied::new(reader));
        let writer = self.receive(group, size, &mut source, &mut Hashers::new(Hashing::default())).await?;
        drop((source, turn));
        writer.finish().await
    }

    async fn receive_inline<S: Source>(&self, size: usize, source: &mut S) -> Result<Bytes, S::Error> {
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            source.ready().await?;
            let window = source.fill(self.pools().plain_window(size - bytes.len()).await?).await?;
            window.into_pieces().iter().for_each(|piece| bytes.extend_from_slice(piece));
        }
        Ok(bytes.into())
    }

    async fn receive<S: Source>(
        &self,
        group: GroupId,
        size: u64,
        source: &mut S,
        hashers: &mut Hashers,
    ) -> Result<Writer, S::Error> {
        let mut writer = Writer::new(self.placer(group)?.clone(), size);
        let pool = &self.pools().write;
        while writer.remaining_bytes() > 0 {
            let write_next = async {
                source.ready().await?;
                if source.has_ended() {
                    return Ok::<_, S::Error>(None);
                }
                let window = source.fill(writer.window().await?).await?;
                Ok(Some(writer.write(window).await?))
            };
            // What the hashers have kept goes back as soon as any upload, this one included, waits for memory.
            let give_back = async {
                pool.wanted().await;
                hashers.catch_up().await;
                std::future::pending().await
            };
            let written = tokio::select! {
                biased;
                written = write_next => written?,
                never = give_back => never,
            };
            let Some(pieces) = written else { break };
            let may_keep = writer.remaining_bytes() > 0 && pool.free_bytes() >= WINDOW_BYTES_MAX;
            hashers.update(pieces, may_keep).await;
        }
        hashers.catch_up().await;
        Ok(writer)
    }
}

/// Another object's bytes as a source.
struct Copied {
    reader: Reader,
    pieces: VecDeque<Bytes>,
}

impl Copied {
    fn new(reader: Reader) -> Self {
        Self { reader, pieces: VecDeque::new() }
    }
}

impl Source for Copied {
    type Error = Error;

    async fn ready(&mut self) -> Result<()> {
        if self.pieces.is_empty() {
            self.pieces = self.reader.next().await?.ok_or(Error::Malformed("object"))?.into();
        }
        Ok(())
    }

    async fn fill(&mut self, mut window: Window) -> Result<Window> {
        while !window.is_full() {
            self.ready().await?;
            self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(window.write(piece)));
            self.pieces.pop_front_if(|piece| piece.is_empty());
        }
        Ok(window)
    }
}
