//! Name resolution, for the addresses of exports and for `reach`.

mod hickory;

use std::net::IpAddr;

use async_trait::async_trait;

pub use self::hickory::HickoryResolver;

#[async_trait]
pub trait Resolver: Send + Sync {
    /// The addresses of an absolute name: at least one, or why there are none.
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String>;
}
