//! The digests that clients ask for, computed as bytes pass through, whatever carried them.

use arrayvec::ArrayVec;
use bytes::Bytes;
use lazuli_hal::kernels::crc::{Crc, Polynomial};
use lazuli_hal::kernels::md5::Md5Stream;
use serde::{Deserialize, Serialize};
use sha2::digest::{Digest, DynDigest};
use xxhash_rust::{xxh3::Xxh3Default, xxh64::Xxh64};

/// The `x-amz-checksum-*` family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    Crc32,
    Crc32c,
    Crc64Nvme,
    Sha1,
    Sha256,
    Sha512,
    Md5,
    Xxhash64,
    Xxhash3,
    Xxhash128,
}

impl Algorithm {
    pub fn digest_bytes(self) -> usize {
        match self {
            Self::Crc32 | Self::Crc32c => 4,
            Self::Crc64Nvme | Self::Xxhash64 | Self::Xxhash3 => 8,
            Self::Md5 | Self::Xxhash128 => 16,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha512 => 64,
        }
    }

    /// Only CRCs can be joined into the checksum of a whole object.
    pub fn is_crc(self) -> bool {
        self.crc().is_some()
    }

    fn crc(self) -> Option<Polynomial> {
        match self {
            Self::Crc32 => Some(Polynomial::Crc32),
            Self::Crc32c => Some(Polynomial::Crc32c),
            Self::Crc64Nvme => Some(Polynomial::Crc64Nvme),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub algorithm: Algorithm,
    /// Big-endian, as clients send it in base64.
    pub digest: ArrayVec<u8, 64>,
    /// If not zero, this is the checksum of that many parts' checksums, and not of the bytes.
    pub composite_parts: u16,
}

impl Checksum {
    /// `None` if `digest` has the wrong length.
    pub fn new(algorithm: Algorithm, digest: &[u8]) -> Option<Self> {
        let digest = ArrayVec::try_from(digest).ok().filter(|digest| digest.len() == algorithm.digest_bytes())?;
        Some(Self { algorithm, digest, composite_parts: 0 })
    }

    pub fn of(algorithm: Algorithm, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new(algorithm);
        hasher.update(bytes);
        hasher.finish(algorithm)
    }

    /// The checksum of this one's bytes followed by the `next_bytes` that `next` covers, if both are the same CRC.
    pub(super) fn join(&self, next: &Self, next_bytes: u64) -> Option<Self> {
        let crc = self.algorithm.crc().filter(|_| next.algorithm == self.algorithm && self.composite_parts == 0)?;
        let number = |checksum: &Self| checksum.digest.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        Some(Self::from_crc(self.algorithm, crc.join(number(self), number(next), next_bytes)))
    }

    fn from_crc(algorithm: Algorithm, crc: u64) -> Self {
        Self::from_digest(algorithm, &crc.to_be_bytes()[8 - algorithm.digest_bytes()..])
    }

    fn from_digest(algorithm: Algorithm, digest: &[u8]) -> Self {
        Self::new(algorithm, digest).expect("a hasher gives its algorithm's length")
    }
}

enum Hasher {
    Crc(Box<Crc>),
    Cryptographic(Box<dyn DynDigest + Send>),
    Xxh64(Xxh64),
    Xxh3(Box<Xxh3Default>),
}

impl Hasher {
    fn new(algorithm: Algorithm) -> Self {
        match (algorithm.crc(), algorithm) {
            (Some(crc), _) => Self::Crc(Box::new(Crc::new(crc))),
            (_, Algorithm::Sha1) => Self::Cryptographic(Box::new(sha1::Sha1::new())),
            (_, Algorithm::Sha256) => Self::Cryptographic(Box::new(sha2::Sha256::new())),
            (_, Algorithm::Sha512) => Self::Cryptographic(Box::new(sha2::Sha512::new())),
            (_, Algorithm::Md5) => Self::Cryptographic(Box::new(md5::Md5::new())),
            (_, Algorithm::Xxhash64) => Self::Xxh64(Xxh64::new(0)),
            _ => Self::Xxh3(Box::default()),
        }
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Crc(hasher) => hasher.update(bytes),
            Self::Cryptographic(hasher) => hasher.update(bytes),
            Self::Xxh64(hasher) => hasher.update(bytes),
            Self::Xxh3(hasher) => hasher.update(bytes),
        }
    }

    fn finish(self, algorithm: Algorithm) -> Checksum {
        let done = |digest: &[u8]| Checksum::from_digest(algorithm, digest);
        match self {
            Self::Crc(hasher) => Checksum::from_crc(algorithm, hasher.finish()),
            Self::Cryptographic(hasher) => done(&hasher.finalize()),
            Self::Xxh64(hasher) => done(&hasher.digest().to_be_bytes()),
            Self::Xxh3(hasher) if algorithm == Algorithm::Xxhash128 => done(&hasher.digest128().to_be_bytes()),
            Self::Xxh3(hasher) => done(&hasher.digest().to_be_bytes()),
        }
    }
}

/// Which digests to compute of a body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hashing {
    /// Without it the ETag is random and ends in `-1`, which tells clients that it is no MD5.
    pub md5: bool,
    /// For `x-amz-content-sha256`.
    pub sha256: bool,
    /// Stored with the object or part.
    pub checksum: Option<Algorithm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    pub md5: Option<[u8; 16]>,
    pub sha256: Option<[u8; 32]>,
    pub checksum: Option<Checksum>,
}

pub(super) struct Hashers {
    wanted: Hashing,
    md5: Option<Md5Stream>,
    sha256: Option<sha2::Sha256>,
    other: Option<(Algorithm, Hasher)>,
}

impl Hashers {
    pub fn new(wanted: Hashing) -> Self {
        let chosen = |algorithm| wanted.checksum == Some(algorithm);
        let other = wanted.checksum.filter(|algorithm| !matches!(algorithm, Algorithm::Md5 | Algorithm::Sha256));
        Self {
            wanted,
            md5: (wanted.md5 || chosen(Algorithm::Md5)).then(Md5Stream::new),
            sha256: (wanted.sha256 || chosen(Algorithm::Sha256)).then(sha2::Sha256::new),
            other: other.map(|algorithm| (algorithm, Hasher::new(algorithm))),
        }
    }

    /// With `may_keep`, the pieces may be held until the next call of this or of [`Self::catch_up`].
    pub async fn update(&mut self, pieces: Vec<Bytes>, may_keep: bool) {
        for piece in &pieces {
            self.other.iter_mut().for_each(|(_, hasher)| hasher.update(piece));
            self.sha256.iter_mut().for_each(|hasher| Digest::update(hasher, piece));
        }
        match &mut self.md5 {
            Some(md5) if may_keep => md5.update_lazily(pieces).await,
            Some(md5) => md5.update(pieces).await,
            None => {}
        }
    }

    pub async fn catch_up(&mut self) {
        self.update(Vec::new(), false).await;
    }

    pub fn finish(self) -> Digests {
        let md5 = self.md5.map(Md5Stream::finish);
        let sha256: Option<[u8; 32]> = self.sha256.map(|hasher| hasher.finalize().into());
        let checksum = match self.wanted.checksum {
            Some(Algorithm::Md5) => md5.map(|digest| Checksum::from_digest(Algorithm::Md5, &digest)),
            Some(Algorithm::Sha256) => sha256.map(|digest| Checksum::from_digest(Algorithm::Sha256, &digest)),
            _ => self.other.map(|(algorithm, hasher)| hasher.finish(algorithm)),
        };
        Digests { md5, sha256, checksum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crcs_match_their_check_values_whole_and_joined() {
        let checks = [
            (Algorithm::Crc32, "cbf43926"),
            (Algorithm::Crc32c, "e3069283"),
            (Algorithm::Crc64Nvme, "ae8b14860a799888"),
        ];
        for (algorithm, check) in checks {
            assert_eq!(hex::encode(Checksum::of(algorithm, b"123456789").digest), check);
            let joined = Checksum::of(algorithm, b"1234").join(&Checksum::of(algorithm, b"56789"), 5).unwrap();
            assert_eq!(hex::encode(joined.digest), check);
        }
    }

    #[test]
    fn xxhashes_are_in_canonical_order() {
        let of_nothing = |algorithm| hex::encode(Checksum::of(algorithm, b"").digest);
        assert_eq!(of_nothing(Algorithm::Xxhash64), "ef46db3751d8e999");
        assert_eq!(of_nothing(Algorithm::Xxhash3), "2d06800538d394c2");
        assert_eq!(of_nothing(Algorithm::Xxhash128), "99aa06d3014798d86001c324468d497f");
    }
}
