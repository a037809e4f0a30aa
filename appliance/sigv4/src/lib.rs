//! AWS Signature Version 4, as S3 uses it.
//!
//! A client calls [`Signer`]. A server rebuilds the [`CanonicalRequest`] and compares what its
//! [`SigningKey`] makes of it with the [`Signature`] that it was sent.

mod canonical;
mod key;
mod signer;

pub use canonical::{CanonicalRequest, encode_component, encode_path, header_values, query_pairs};
pub use key::{Scope, Signature, SigningKey};
pub use signer::{Payload, Seed, Signer};

pub const ALGORITHM: &str = "AWS4-HMAC-SHA256";
pub const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
pub const STREAMING_SIGNED: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD";
pub const STREAMING_SIGNED_TRAILER: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER";
pub const STREAMING_UNSIGNED_TRAILER: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
/// The SHA-256 of no bytes, in hex.
pub const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
