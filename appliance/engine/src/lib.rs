//! Lazuli's storage engine. It knows objects and drives, and no HTTP.
//!
//! Imports point one way: `cluster` -> `repair` -> `objects` -> `space` -> `index` -> `volumes` -> `drives` -> `peers`.
//!
//! [`Engine::open`] recovers an appliance from its drives, or [`Node::join`] does so as one of a cluster. Then each
//! worker thread serves requests through a [`Store`].

mod budget;
mod clock;
mod cluster;
mod config;
mod drives;
mod engine;
mod error;
mod index;
pub mod limits;
mod node;
mod objects;
mod peers;
mod pins;
mod read_mostly;
mod record;
mod repair;
mod space;
mod status;
mod tasks;
mod volumes;

pub use budget::Budget;
pub use clock::Clock;
pub use config::Config;
pub use drives::quorum;
pub use engine::Engine;
pub use error::{Error, OpenError, Result};
pub use node::Node;
pub use objects::*;
pub use peers::{
    Lane, MESSAGE_BYTES_MAX, Network, NetworkError, NodeSpec, Place, Service, TRANSFER_BYTES_MAX, Topology,
};
pub use repair::CheckReport;
pub use status::{DriveState, DriveStatus, LinkStatus, NodeStatus, PoolStatus, Progress, Status};
pub use volumes::Window;
