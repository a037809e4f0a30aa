//! The bearer token of `mc admin prometheus generate`: a JWT that names an access key and is signed with its secret.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lazuli_identity::{Caller, Identity};
use serde::Deserialize;

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    exp: u64,
}

/// The algorithm is always HS512, whatever the token's header says.
pub(super) fn bearer(token: &str, identity: &Identity, now: SystemTime) -> Option<Caller> {
    let (signed, signature) = token.rsplit_once('.')?;
    let claims: Claims = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()?;
    let caller = identity.lookup(&claims.sub, None, now).ok()?;
    let key = hmac::Key::new(hmac::HMAC_SHA512, caller.secret().as_bytes());
    hmac::verify(&key, signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    (claims.iss == "prometheus" && now.duration_since(UNIX_EPOCH).ok()?.as_secs() < claims.exp).then_some(caller)
}
