//! The requests. An object's key and bytes follow from its number, so nothing is kept for each.

use std::io;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use lazuli_tests::{Client, Response, random_bytes};
use md5::{Digest, Md5};

use crate::load::{Work, expecting};

pub const BUCKET: &str = "/bench";
pub const CRC32_HEADER: &str = "x-amz-checksum-crc32";
pub const RANGE_BYTES: usize = 64 << 10;
pub const PAGE_KEYS: u64 = 1000;
/// Bodies start anywhere in this many random bytes, so no server can store two as one.
const SPREAD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Put,
    Overwrite,
    Get,
    GetEach,
    GetRange,
    Head,
    List,
    Delete,
}

pub struct Objects {
    prefix: &'static str,
    pub size: usize,
    source: Vec<u8>,
}

impl Objects {
    pub fn new(prefix: &'static str, size: usize) -> Self {
        Self { prefix, size, source: random_bytes(size as u64, size + SPREAD_BYTES) }
    }

    /// `Put`, `GetEach` and `Delete` go through the objects in turn. The others pick at random among the `stored`.
    pub fn work(&self, verb: Verb, stored: u64) -> impl Work {
        Requests { objects: self, verb, stored }
    }

    pub fn key(&self, object: u64) -> String {
        format!("{}/{:016x}", self.prefix, scramble(object))
    }

    pub fn path(&self, object: u64) -> String {
        format!("{BUCKET}/{}", self.key(object))
    }

    pub fn body(&self, object: u64) -> &[u8] {
        &self.source[scramble(object) as usize % SPREAD_BYTES..][..self.size]
    }
}

/// Each request is a DeleteObjects of the next [`PAGE_KEYS`] keys.
pub fn delete_pages(bucket: &str, key: impl Fn(u64) -> String + Sync) -> impl Work {
    expecting(("<Deleted>", PAGE_KEYS as usize), move |client, page| {
        let keys = (page * PAGE_KEYS..(page + 1) * PAGE_KEYS).map(&key);
        let keys: String = keys.map(|key| format!("<Object><Key>{key}</Key></Object>")).collect();
        let document = format!("<Delete>{keys}</Delete>");
        let request = client.request("POST", &format!("{bucket}?delete")).body(document.as_bytes());
        request.header("content-md5", BASE64_STANDARD.encode(Md5::digest(&document))).try_send()
    })
}

pub fn crc32(body: &[u8]) -> String {
    BASE64_STANDARD.encode(crc_fast::crc32_iso_hdlc(body).to_be_bytes())
}

/// SplitMix64's output function: no two numbers collide, and neighbours land far apart.
pub fn scramble(mut number: u64) -> u64 {
    number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

struct Requests<'a> {
    objects: &'a Objects,
    verb: Verb,
    stored: u64,
}

impl Requests<'_> {
    fn object(&self, number: u64) -> u64 {
        match self.verb {
            Verb::Put | Verb::GetEach | Verb::Delete => number,
            _ => scramble(!number) % self.stored,
        }
    }

    fn range(&self, number: u64) -> Range<usize> {
        let start = scramble(number) as usize % (self.objects.size - RANGE_BYTES);
        start..start + RANGE_BYTES
    }
}

impl Work for Requests<'_> {
    fn send(&self, client: &mut Client, number: u64, buffer: Vec<u8>) -> io::Result<Response> {
        let (prefix, object) = (self.objects.prefix, self.object(number));
        let key = self.objects.path(object);
        match self.verb {
            Verb::Put | Verb::Overwrite => {
                // Current SDKs send this checksum by default.
                let body = self.objects.body(object);
                client.request("PUT", &key).header(CRC32_HEADER, crc32(body)).body(body)
            }
            Verb::Get | Verb::GetEach => client.request("GET", &key),
            Verb::GetRange => {
                let range = self.range(number);
                client.request("GET", &key).header("range", format!("bytes={}-{}", range.start, range.end - 1))
            }
            Verb::Head => client.request("HEAD", &key),
            Verb::List => {
                client.request("GET", &format!("{BUCKET}?list-type=2&max-keys={PAGE_KEYS}&prefix={prefix}%2F"))
            }
            Verb::Delete => client.request("DELETE", &key),
        }
        .try_send_reusing(buffer)
    }

    fn is_right(&self, number: u64, response: &Response) -> bool {
        let body = self.objects.body(self.object(number));
        (200..300).contains(&response.status)
            && match self.verb {
                Verb::Put | Verb::Overwrite | Verb::Delete => true,
                Verb::Get | Verb::GetEach => response.body == body,
                Verb::GetRange => response.body == body[self.range(number)],
                Verb::Head => response.header("content-length") == Some(&body.len().to_string()),
                Verb::List => response.text().contains(&format!("<KeyCount>{}<", self.stored.min(PAGE_KEYS))),
            }
    }
}
