//! The server's certificates, in MinIO's folder layout.
//!
//! `public.crt` and `private.key` are the default pair. A subfolder may hold another, which serves the names in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use arc_swap::ArcSwap;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;

const CHAIN_FILE: &str = "public.crt";
const KEY_FILE: &str = "private.key";
const AUTHORITIES_FOLDER: &str = "CAs";
/// Polling, unlike inotify, sees through the links that Kubernetes and certbot swap.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct CertificateError {
    path: PathBuf,
    cause: String,
}

#[derive(Debug)]
pub struct Certificates {
    folder: PathBuf,
    /// The default one comes first.
    pairs: ArcSwap<Vec<Arc<CertifiedKey>>>,
}

#[derive(PartialEq)]
struct PemPair {
    folder: PathBuf,
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Certificates {
    /// Whether `folder` has any part of a default pair.
    pub fn exist_in(folder: &Path) -> bool {
        [CHAIN_FILE, KEY_FILE].iter().any(|name| folder.join(name).symlink_metadata().is_ok())
    }

    pub fn load(folder: &Path) -> Result<Self, CertificateError> {
        Ok(Self { folder: folder.into(), pairs: ArcSwap::from_pointee(parse(&read(folder)?)?) })
    }

    /// What a node believes of its peers: its own certificates, and all that are in the authorities' subfolder.
    pub fn trusted_in(folder: &Path) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
        let mut trusted = Vec::from_iter(parse(&read(folder)?)?.iter().flat_map(|pair| pair.cert.clone()));
        let authorities = folder.join(AUTHORITIES_FOLDER);
        let entries = match fs::read_dir(&authorities) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(trusted),
            entries => entries.and_then(|entries| entries.collect::<io::Result<Vec<_>>>()),
        };
        for path in entries.map_err(|error| fault(authorities, error))?.iter().map(fs::DirEntry::path) {
            if path.is_file() {
                let found = CertificateDer::pem_file_iter(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                trusted.extend(found.map_err(|error| fault(path, error))?);
            }
        }
        Ok(trusted)
    }

    /// Takes up changed files for ever. Files that are unfit, as they are halfway through a renewal, change nothing.
    pub(crate) fn watch(&self) -> ! {
        let mut seen = Ok(Vec::new());
        loop {
            let found = read(&self.folder);
            if found != seen {
                match found
                    .as_ref()
                    .map_err(ToString::to_string)
                    .and_then(|files| parse(files).map_err(|error| error.to_string()))
                {
                    Ok(pairs) => {
                        tracing::info!(folder = ?self.folder, count = pairs.len(), "loaded certificates");
                        self.pairs.store(Arc::new(pairs));
                    }
                    Err(error) => tracing::warn!(error, "keeping the certificates in use"),
                }
                seen = found;
            }
            std::thread::sleep(RELOAD_INTERVAL);
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let pairs = self.pairs.load();
        let name = hello.server_name().filter(|_| pairs.len() > 1).and_then(|name| ServerName::try_from(name).ok());
        let serves = |pair: &CertifiedKey, name| {
            verify_server_name(&ParsedCertificate::try_from(pair.end_entity_cert()?)?, name)
        };
        let named = name.as_ref().and_then(|name| pairs.iter().find(|pair| serves(pair, name).is_ok()));
        named.or(pairs.first()).cloned()
    }
}

fn fault(path: PathBuf, cause: impl ToString) -> CertificateError {
    CertificateError { path, cause: cause.to_string() }
}

fn read(folder: &Path) -> Result<Vec<PemPair>, CertificateError> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let entries = entries.map_err(|error| fault(folder.into(), error))?;
    let is_reserved = |entry: &fs::DirEntry| {
        entry.file_name() == AUTHORITIES_FOLDER || entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut folders = Vec::from_iter(entries.iter().filter(|entry| !is_reserved(entry)).map(fs::DirEntry::path));
    folders.retain(|folder| Certificates::exist_in(folder));
    folders.sort();
    let read_pair = |folder: PathBuf| {
        let file = |name| fs::read(folder.join(name)).map_err(|error| fault(folder.join(name), error));
        Ok(PemPair { chain: file(CHAIN_FILE)?, key: file(KEY_FILE)?, folder })
    };
    [folder.to_owned()].into_iter().chain(folders).map(read_pair).collect()
}

fn parse(files: &[PemPair]) -> Result<Vec<Arc<CertifiedKey>>, CertificateError> {
    let parse_pair = |PemPair { folder, chain, key }: &PemPair| {
        let chain =
            CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| fault(folder.join(CHAIN_FILE), "it holds no certificate in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| fault(folder.join(KEY_FILE), "it holds no unencrypted private key in PEM form"))?;
        CertifiedKey::from_der(chain, key, &super::default_provider()).map(Arc::new).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                fault(folder.join(KEY_FILE), format!("it is not the key of {CHAIN_FILE}"))
            }
            error => fault(
                folder.clone(),
                format!("{error}; use an X.509 v3 certificate with an RSA, P-256, P-384 or Ed25519 key"),
            ),
        })
    };
    files.iter().map(parse_pair).collect()
}
