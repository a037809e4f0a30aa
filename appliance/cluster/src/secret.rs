//! The cluster's secret, and how two nodes prove it to each other without sending it.
//!
//! Each end contributes a fresh challenge, and each proof covers both, so none can be used twice. The dialler proves
//! first, so a stranger who connects learns nothing to test guesses against.

use std::io;

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const ACCEPTED: u8 = 1;
const REFUSED: u8 = 0;

type Token = [u8; 32];

#[derive(Clone)]
pub struct Secret(Key);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self::derive(&[b"cluster secret", text.as_bytes()])
    }

    pub fn from_root(user: &str, password: &str) -> Self {
        Self::derive(&[b"root credentials", user.as_bytes(), password.as_bytes()])
    }

    fn derive(parts: &[&[u8]]) -> Self {
        Self(Key::new(HMAC_SHA256, hmac::sign(&Key::new(HMAC_SHA256, b"lazuli"), &unambiguous(parts)).as_ref()))
    }

    /// The dialling end's half of the exchange. Both ends must give the same `purpose`, which should name the channel
    /// and the listening node, so that a proof is good for nothing else. Neither half has a timeout.
    pub async fn prove_as_dialler(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        purpose: &str,
    ) -> io::Result<()> {
        let ours: Token = rand::random();
        send(stream, &ours).await?;
        let theirs = receive(stream).await?;
        let statement = |role: &str| unambiguous(&[role.as_bytes(), purpose.as_bytes(), &ours, &theirs]);
        send(stream, hmac::sign(&self.0, &statement("dialler")).as_ref()).await?;
        if stream.read_u8().await? != ACCEPTED {
            return Err(mismatch());
        }
        hmac::verify(&self.0, &statement("listener"), &receive(stream).await?).map_err(|_| mismatch())
    }

    /// The other half.
    pub async fn prove_as_listener(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        purpose: &str,
    ) -> io::Result<()> {
        let (theirs, ours): (Token, Token) = (receive(stream).await?, rand::random());
        send(stream, &ours).await?;
        let statement = |role: &str| unambiguous(&[role.as_bytes(), purpose.as_bytes(), &theirs, &ours]);
        if hmac::verify(&self.0, &statement("dialler"), &receive(stream).await?).is_err() {
            send(stream, &[REFUSED]).await?;
            return Err(mismatch());
        }
        send(stream, &[&[ACCEPTED], hmac::sign(&self.0, &statement("listener")).as_ref()].concat()).await
    }
}

fn unambiguous(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&(part.len() as u64).to_le_bytes(), *part].concat()).collect()
}

fn mismatch() -> io::Error {
    io::Error::new(
        io::ErrorKind::PermissionDenied,
        "the cluster secrets differ; give every node the same root user and password, or the same LAZULI_CLUSTER_SECRET",
    )
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Token> {
    let mut token = Token::default();
    stream.read_exact(&mut token).await?;
    Ok(token)
}

#[cfg(test)]
mod tests {
    use tokio::io::{duplex, join};

    use super::*;

    async fn agree(dialler: (&Secret, &str), listener: (&Secret, &str)) -> [bool; 2] {
        let (mut near, mut far) = duplex(256);
        let (dialled, listened) = tokio::join!(
            dialler.0.prove_as_dialler(&mut near, dialler.1),
            listener.0.prove_as_listener(&mut far, listener.1)
        );
        [dialled.is_ok(), listened.is_ok()]
    }

    #[tokio::test]
    async fn both_ends_need_the_same_secret_and_purpose() {
        let secret = Secret::from_root("ab", "c");
        assert_eq!(agree((&secret, "x"), (&secret, "x")).await, [true; 2]);
        assert_eq!(agree((&secret, "x"), (&secret, "y")).await, [false; 2]);
        assert_eq!(agree((&secret, "x"), (&Secret::from_root("a", "bc"), "x")).await, [false; 2]);
    }

    #[tokio::test]
    async fn a_proof_from_an_earlier_exchange_is_refused() {
        let (secret, old_challenge) = (Secret::new("secret"), [7; 32]);
        let mut said = Vec::new();
        let unfinished = secret.prove_as_dialler(&mut join(&old_challenge[..], &mut said), "x").await;
        assert_eq!((unfinished.unwrap_err().kind(), said.len()), (io::ErrorKind::UnexpectedEof, 64));
        let mut answered = Vec::new();
        let refused = secret.prove_as_listener(&mut join(&said[..], &mut answered), "x").await;
        assert_eq!(refused.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        assert_eq!(answered[32..], [REFUSED]);

        let echoed = [&old_challenge[..], &[ACCEPTED], &said[32..]].concat();
        let refused = secret.prove_as_dialler(&mut join(&echoed[..], Vec::new()), "x").await;
        assert_eq!(refused.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
