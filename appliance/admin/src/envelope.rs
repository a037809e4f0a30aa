//! MinIO's encryption of admin bodies that hold secrets. The password is the caller's secret key.
//!
//! A message is a 32-byte salt, a scheme byte, an 8-byte nonce, and sealed fragments of up to 16 KiB each.

use std::num::NonZeroU32;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::pbkdf2;

const FRAGMENT_BYTES: usize = 16 << 10;
const TAG_BYTES: usize = 16;
const PBKDF2_ROUNDS: NonZeroU32 = NonZeroU32::new(8192).unwrap();
const ARGON2_AES: u8 = 0;
const ARGON2_CHACHA: u8 = 1;
const PBKDF2_AES: u8 = 2;

pub type Key = [u8; 32];

#[derive(Debug, thiserror::Error)]
#[error("the body is not encrypted with the caller's secret key")]
pub struct Undecipherable;

pub struct Envelope<'a> {
    pub salt: [u8; 32],
    scheme: u8,
    nonce: [u8; 8],
    fragments: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, Undecipherable> {
        let (salt, rest) = message.split_first_chunk().ok_or(Undecipherable)?;
        let [scheme @ (ARGON2_AES | ARGON2_CHACHA | PBKDF2_AES), rest @ ..] = rest else { return Err(Undecipherable) };
        let (nonce, fragments) = rest.split_first_chunk().filter(|(_, rest)| !rest.is_empty()).ok_or(Undecipherable)?;
        Ok(Self { salt: *salt, scheme: *scheme, nonce: *nonce, fragments })
    }

    /// If not, the key comes from [`pbkdf2_key`].
    pub fn needs_argon2(&self) -> bool {
        self.scheme != PBKDF2_AES
    }

    pub fn open(&self, key: &Key) -> Result<Vec<u8>, Undecipherable> {
        let cipher = Cipher::new(self.scheme, key, self.nonce);
        let mut text = Vec::with_capacity(self.fragments.len());
        let fragments = self.fragments.chunks(FRAGMENT_BYTES + TAG_BYTES);
        let count = fragments.len();
        for (fragment, number) in fragments.zip(1..) {
            let start = text.len();
            text.extend_from_slice(fragment);
            let (nonce, header) = cipher.fragment(number, count);
            let opened = cipher.key.open_in_place(nonce, header, &mut text[start..]).map_err(|_| Undecipherable)?.len();
            text.truncate(start + opened);
        }
        Ok(text)
    }
}

pub fn pbkdf2_key(password: &str, salt: &[u8]) -> Key {
    let mut key = Key::default();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, PBKDF2_ROUNDS, salt, password.as_bytes(), &mut key);
    key
}

/// Always with PBKDF2, which every client reads, and which needs none of Argon2's 64 MiB.
pub fn seal(password: &str, text: &[u8]) -> Vec<u8> {
    let (salt, nonce): ([u8; 32], [u8; 8]) = rand::random();
    let cipher = Cipher::new(PBKDF2_AES, &pbkdf2_key(password, &salt), nonce);
    let mut message = [&salt[..], &[PBKDF2_AES], &nonce].concat();
    let count = text.len().div_ceil(FRAGMENT_BYTES).max(1);
    for number in 1..=count {
        let start = message.len();
        message.extend_from_slice(&text[(number - 1) * FRAGMENT_BYTES..text.len().min(number * FRAGMENT_BYTES)]);
        let (nonce, header) = cipher.fragment(number, count);
        let tag = cipher.key.seal_in_place_separate_tag(nonce, header, &mut message[start..]);
        message.extend_from_slice(tag.expect("a fragment is small").as_ref());
    }
    message
}

struct Cipher {
    key: LessSafeKey,
    nonce: [u8; 8],
    /// The tag of an empty fragment number 0, which every other fragment authenticates.
    opening_tag: [u8; TAG_BYTES],
}

impl Cipher {
    fn new(scheme: u8, key: &Key, nonce: [u8; 8]) -> Self {
        let algorithm = if scheme == ARGON2_CHACHA { &aead::CHACHA20_POLY1305 } else { &aead::AES_256_GCM };
        let key = LessSafeKey::new(UnboundKey::new(algorithm, key).expect("both take 32-byte keys"));
        let mut cipher = Self { key, nonce, opening_tag: [0; TAG_BYTES] };
        let tag = cipher.key.seal_in_place_separate_tag(cipher.numbered_nonce(0), Aad::empty(), &mut []);
        cipher.opening_tag.copy_from_slice(tag.expect("a fragment is small").as_ref());
        cipher
    }

    fn numbered_nonce(&self, number: usize) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.nonce);
        nonce[8..].copy_from_slice(&(number as u32).to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    /// The last fragment is marked, so that a message cannot be cut short.
    fn fragment(&self, number: usize, count: usize) -> (Nonce, Aad<[u8; 1 + TAG_BYTES]>) {
        let mut header = [if number == count { 0x80 } else { 0 }; 1 + TAG_BYTES];
        header[1..].copy_from_slice(&self.opening_tag);
        (self.numbered_nonce(number), Aad::from(header))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(password: &str, message: &[u8]) -> Result<Vec<u8>, Undecipherable> {
        let envelope = Envelope::parse(message)?;
        envelope.open(&pbkdf2_key(password, &envelope.salt))
    }

    #[test]
    fn only_a_whole_message_opens_and_only_with_its_password() {
        for length in [0, 1, FRAGMENT_BYTES, FRAGMENT_BYTES + 1] {
            let text = vec![7; length];
            let message = seal("password", &text);
            assert_eq!(open("password", &message).unwrap(), text);
            assert!(open("another", &message).is_err());
            for cut in [1, TAG_BYTES, TAG_BYTES + 1, message.len()] {
                assert!(open("password", &message[..message.len() - cut]).is_err());
            }
        }
    }
}
