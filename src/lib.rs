//! svcops is a gRPC service in front of Kubernetes Services: ensure a Service, wait for it, and get an address or the
//! reason why not.
//!
//! The library has the generated client and messages, in [`pb`], and the [`Server`], to embed or to test against:
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use svcops::{Config, Server, pb};
//!
//! let server = Server::start(Config::from_args(["--backend", "memory", "--listen", "127.0.0.1:0"])?).await?;
//! let mut client = pb::service_ops_client::ServiceOpsClient::connect(format!("http://{}", server.address())).await?;
//!
//! let request = pb::ListAppServicesRequest { namespace: "shop".into(), app: "web".into(), ..Default::default() };
//! assert!(client.list_app_services(request).await?.into_inner().services.is_empty());
//! server.shutdown().await?;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

// These are layers, whose order is in `tests/e2e/project/layout.rs`. Each imports only from those below it.
mod call;
mod cli;
mod cluster;
mod dns;
mod grpc;
mod index;
mod knock;
mod metrics;
mod model;
mod ops;
pub mod pb;
mod server;
mod shares;
mod transport;

pub use server::{Config, Error, Server};

/// For this package's own binary, tests and benchmark. It is not API, and changes without notice.
#[doc(hidden)]
pub mod internal {
    use crate::{Config, Error, Server};
    pub use crate::{
        cli::main,
        cluster::memory::{
            MemoryCluster,
            intercept::{Choice, Hold, Interception, Verb},
        },
    };

    /// A server on `cluster`, which other servers may share. At most one of them should `simulate`.
    pub async fn serve_memory(config: Config, cluster: MemoryCluster, simulate: bool) -> Result<Server, Error> {
        Server::on_memory(config.0, cluster, simulate).await
    }
}
