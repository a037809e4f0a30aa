//! A request's query.

use std::borrow::Cow;
use std::str::FromStr;

use crate::error::{Code, Error, Result};

/// Decoded names and values, in the order given.
#[derive(Default)]
pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let pairs = lazuli_sigv4::query_pairs(text).map(|(name, value)| Ok((utf8(name)?, utf8(value)?)));
        pairs.collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Some clients send an empty value for a parameter that they do not use.
    pub(crate) fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |_| Error::invalid_argument(format!("{name} is not a whole number in its range."));
        self.non_empty(name).map(|value| value.parse().map_err(invalid)).transpose()
    }

    /// A name that occurs twice. A signature does not cover the order of values, so the order must not matter.
    pub(crate) fn repeated_name(&self) -> Option<&str> {
        if self.0.len() < 2 {
            return None;
        }
        let mut names: Vec<&str> = self.iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        names.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
    }
}

/// Percent-decodes part of a path.
pub(crate) fn decode_path(text: &str) -> Result<Cow<'_, str>> {
    if text.contains('%') { utf8(percent_encoding::percent_decode_str(text).into()) } else { Ok(text.into()) }
}

fn utf8(bytes: Cow<'_, [u8]>) -> Result<Cow<'_, str>> {
    let text = match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| Code::InvalidURI.because("The URI does not decode to UTF-8."))
}
