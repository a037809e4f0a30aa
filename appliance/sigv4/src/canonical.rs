//! The canonical form of a request: the text that both ends hash.

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode, percent_encode};
use sha2::{Digest, Sha256};

const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &COMPONENT.remove(b'/');

/// Percent-encodes a bucket and key for a URL, leaving `/` as it is.
pub fn encode_path(path: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(path.as_ref(), PATH)
}

/// Percent-encodes one name or value of a query.
pub fn encode_component(text: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(text.as_ref(), COMPONENT)
}

/// The decoded names and values of a query. A server must act on the very pairs that it verified, so it reads them here.
pub fn query_pairs(query: &str) -> impl Iterator<Item = (Cow<'_, [u8]>, Cow<'_, [u8]>)> {
    query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (decode_component(name), decode_component(value))
    })
}

fn decode_component(text: &str) -> Cow<'_, [u8]> {
    if text.contains('+') {
        percent_decode(text.replace('+', " ").as_bytes()).collect()
    } else {
        percent_decode(text.as_bytes()).into()
    }
}

/// A request has so few headers that a pass over them is cheaper than parsing and hashing `name`.
pub fn header_values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a HeaderValue> {
    headers.iter().filter(move |(found, _)| found.as_str().eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// The parts of a request that a signature covers.
pub struct CanonicalRequest<'a> {
    pub method: &'a str,
    /// As on the wire, percent-encoded.
    pub path: &'a str,
    /// As on the wire, without the `?`. `X-Amz-Signature` is left out of the canonical form.
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    /// Sorted lower-case names, joined by `;`.
    pub signed_headers: &'a str,
    /// The value of `x-amz-content-sha256`.
    pub payload: &'a str,
}

impl CanonicalRequest<'_> {
    /// The SHA-256 of the canonical text.
    pub fn digest(&self) -> [u8; 32] {
        let mut text = Vec::with_capacity(512);
        text.extend_from_slice(self.method.as_bytes());
        text.push(b'\n');
        let path: Cow<[u8]> = percent_decode(self.path.as_bytes()).into();
        encode_path(&path).for_each(|piece| text.extend_from_slice(piece.as_bytes()));
        text.push(b'\n');
        self.write_query(&mut text);
        text.push(b'\n');
        self.signed_headers.split([';']).for_each(|name| self.write_header(name, &mut text));
        for line in [self.signed_headers, self.payload] {
            text.push(b'\n');
            text.extend_from_slice(line.as_bytes());
        }
        Sha256::digest(&text).into()
    }

    fn write_query(&self, text: &mut Vec<u8>) {
        let mut pairs: Vec<(String, String)> = query_pairs(self.query)
            .filter(|(name, _)| **name != *b"X-Amz-Signature")
            .map(|(name, value)| (encode_component(&name).collect(), encode_component(&value).collect()))
            .collect();
        pairs.sort_unstable();
        for (index, (name, value)) in pairs.iter().enumerate() {
            let separator = if index == 0 { "" } else { "&" };
            [separator, name, "=", value].iter().for_each(|piece| text.extend_from_slice(piece.as_bytes()));
        }
    }

    fn write_header(&self, name: &str, text: &mut Vec<u8>) {
        text.extend_from_slice(name.as_bytes());
        text.push(b':');
        for (index, value) in header_values(self.headers, name).enumerate() {
            if index > 0 {
                text.push(b',');
            }
            let words = value.as_bytes().split(|byte| matches!(byte, b' ' | b'\t')).filter(|word| !word.is_empty());
            for (index, word) in words.enumerate() {
                if index > 0 {
                    text.push(b' ');
                }
                text.extend_from_slice(word);
            }
        }
        text.push(b'\n');
    }
}
