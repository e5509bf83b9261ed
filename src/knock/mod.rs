//! Connections to a Service's own address, for `reach`. Where svcops may connect has been decided before it gets here.

mod tcp;

use std::{net::SocketAddr, time::Duration};

use async_trait::async_trait;

pub use self::tcp::TcpKnocker;
use crate::model::{reach::HttpPath, service::addresses::Address};

/// One connection, and perhaps one request.
pub struct Knock<'a> {
    pub to: SocketAddr,
    /// What `to` stands for.
    pub address: &'a Address,
    pub path: Option<&'a HttpPath>,
    /// How long connecting may take.
    pub patience: Duration,
}

/// What happened in place of an answer. None holds anything that the other side wrote.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("refuses connections")]
    Refused,
    #[error("is silent")]
    Silent,
    #[error("cannot be connected to: {0}")]
    Unroutable(std::io::ErrorKind),
    #[error("takes a connection, but gives no HTTP answer")]
    NoHttp,
    #[error("answers {0}")]
    Status(u16),
}

#[async_trait]
pub trait Knocker: Send + Sync {
    async fn knock(&self, knock: Knock<'_>) -> Result<(), Miss>;
}
