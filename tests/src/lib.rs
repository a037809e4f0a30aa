//! Runs a real `lazuli serve` on scratch drives, and talks to it as a client does.
//!
//! ```text
//! let appliance = Appliance::new(6);
//! let server = appliance.start();
//! let mut client = server.client();
//! client.put("/bucket", b"").assert(200);
//! client.put("/bucket/key", b"hello").assert(200);
//! assert_eq!(client.get("/bucket/key").assert(200).body, b"hello");
//! ```

mod appliance;
mod client;
mod response;
mod server;

pub use appliance::{Appliance, binary};
pub use client::{Client, Request};
pub use response::Response;
pub use server::{ROOT_PASSWORD, ROOT_USER, Server, free_address};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

/// A command that fills an existing folder `certs`, for `--certs-dir`.
pub const NEW_CERTIFICATE: &str = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost \
    -addext subjectAltName=IP:127.0.0.1 -keyout certs/private.key -out certs/public.crt";

/// How long anything may take. It is generous because the machine may be busy, or emulated.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(180);

/// The same random bytes for the same seed.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
