//! Signing keys, and the signatures that they make.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::{ALGORITHM, EMPTY_SHA256};

/// The day, region and service for which a key is good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope<'a> {
    /// `YYYYMMDD`.
    pub date: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/aws4_request", self.date, self.region, self.service)
    }
}

/// Compares in constant time, and prints as hex.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Signature([u8; 32]);

impl Signature {
    pub fn from_hex(text: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self(bytes))
    }
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        // By words, since each comparison passes through a barrier to the optimiser.
        let words = |Self(bytes): &Self| [0, 1, 2, 3].map(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
        words(self).ct_eq(&words(other)).into()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A secret narrowed to one scope. Deriving it costs more than signing with it, so keep it.
#[derive(Clone)]
pub struct SigningKey {
    mac: Hmac<Sha256>,
    scope: String,
}

impl SigningKey {
    pub fn derive(secret_key: &str, scope: Scope<'_>) -> Self {
        let mut mac = keyed(&[b"AWS4", secret_key.as_bytes()].concat());
        for part in [scope.date, scope.region, scope.service, "aws4_request"] {
            mac = keyed(&mac.chain_update(part).finalize().into_bytes());
        }
        Self { mac, scope: scope.to_string() }
    }

    /// `date/region/service/aws4_request`.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// Signs a canonical request's digest. `time` is the value of `x-amz-date`.
    pub fn sign_request(&self, time: &str, digest: &[u8; 32]) -> Signature {
        self.sign_lines(ALGORITHM, time, &[&to_hex(digest)])
    }

    /// Signs one chunk of an `aws-chunked` body, given the SHA-256 of its data.
    pub fn sign_chunk(&self, time: &str, previous: &Signature, digest: &[u8; 32]) -> Signature {
        let lines: [&[u8]; 3] = [&to_hex(&previous.0), EMPTY_SHA256.as_bytes(), &to_hex(digest)];
        self.sign_lines("AWS4-HMAC-SHA256-PAYLOAD", time, &lines)
    }

    /// Signs the trailers of an `aws-chunked` body, given the SHA-256 of their `name:value\n` lines.
    pub fn sign_trailer(&self, time: &str, previous: &Signature, digest: &[u8; 32]) -> Signature {
        self.sign_lines("AWS4-HMAC-SHA256-TRAILER", time, &[&to_hex(&previous.0), &to_hex(digest)])
    }

    /// Signs text as it stands, such as a POST form's policy.
    pub fn sign_text(&self, text: &[u8]) -> Signature {
        Signature(self.mac.clone().chain_update(text).finalize().into_bytes().into())
    }

    fn sign_lines(&self, algorithm: &str, time: &str, lines: &[&[u8]]) -> Signature {
        let mut mac = self.mac.clone().chain_update(algorithm);
        for line in [time.as_bytes(), self.scope.as_bytes()].iter().chain(lines) {
            mac.update(b"\n");
            mac.update(line);
        }
        Signature(mac.finalize().into_bytes().into())
    }
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes keys of any length")
}

fn to_hex(bytes: &[u8; 32]) -> [u8; 64] {
    let mut text = [0; 64];
    hex::encode_to_slice(bytes, &mut text).expect("two digits a byte");
    text
}
