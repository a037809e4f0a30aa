//! Names that clients see and send back.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Displays, and parses, without quotes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ETag {
    pub digest: [u8; 16],
    /// Shown as `-N` unless zero. Zero means that `digest` is the MD5 of the bytes.
    pub suffix: u16,
}

impl ETag {
    /// One that is no MD5, for an object of so many parts.
    pub(super) fn opaque(random: impl Fn() -> u64, suffix: u16) -> Self {
        Self { digest: (u128::from(random()) << 64 | u128::from(random())).to_be_bytes(), suffix }
    }
}

impl fmt::Display for ETag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.digest))?;
        if self.suffix == 0 { Ok(()) } else { write!(formatter, "-{}", self.suffix) }
    }
}

impl FromStr for ETag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (digits, suffix) = text.split_once('-').unwrap_or((text, "0"));
        Ok(Self { digest: from_hex(digits).ok_or(())?, suffix: suffix.parse().map_err(drop)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionId {
    /// Written while versioning was off or suspended.
    Null,
    Numbered(u64),
}

impl fmt::Display for VersionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Numbered(sequence) => write!(formatter, "{sequence:016x}"),
        }
    }
}

impl FromStr for VersionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "null" => Ok(Self::Null),
            // Policies compare the text, so a version must have only one spelling.
            _ if text.bytes().any(|byte| byte.is_ascii_uppercase()) => Err(Error::NoSuchVersion),
            _ => from_hex(text).map(u64::from_be_bytes).map(Self::Numbered).ok_or(Error::NoSuchVersion),
        }
    }
}

/// The time of creation in microseconds, then 64 random bits. It also names the blob that holds the upload's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UploadId(pub(super) [u8; 16]);

pub(crate) type BlobId = UploadId;

impl UploadId {
    pub(super) fn new(unix_micros: u64, random: u64) -> Self {
        Self((u128::from(unix_micros) << 64 | u128::from(random)).to_be_bytes())
    }

    pub fn created_millis(&self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64 / 1000
    }
}

impl fmt::Display for UploadId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for UploadId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        from_hex(text).map(Self).ok_or(Error::NoSuchUpload)
    }
}

fn from_hex<const BYTES: usize>(text: &str) -> Option<[u8; BYTES]> {
    // The decoder would skip a `0x`.
    hex::decode_to_array(text).ok().filter(|_| text.len() == 2 * BYTES)
}
