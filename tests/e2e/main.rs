//! End-to-end tests, through gRPC. They are one binary because linking is slow.
//!
//! Those that need a real control plane are ignored by `cargo test`; `scripts/test-real` runs them.

/// Runs each `async fn(World)` on the memory backend, over gRPC and as JSON, and on the real control plane.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn memory() {
                super::$name(crate::support::World::memory().await).await;
            }

            #[tokio::test]
            async fn json() {
                crate::support::json::IS_ON.set(true);
                super::$name(crate::support::World::memory().await).await;
            }

            #[tokio::test]
            #[ignore = "needs a control plane: run scripts/test-real"]
            async fn real() {
                let _turn = crate::support::MACHINE.read().await;
                super::$name(crate::support::World::real().await).await;
            }
        }
    )*};
}

/// Runs each `async fn(World)` on the real control plane.
macro_rules! on_real {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            #[ignore = "needs a control plane: run scripts/test-real"]
            async fn real() {
                let _turn = crate::support::MACHINE.read().await;
                super::$name(crate::support::World::real().await).await;
            }
        }
    )*};
}

mod apps;
mod changes;
mod cli;
mod cluster;
mod ensure;
mod exports;
mod memory;
mod nodes;
mod project;
mod security;
mod server;
mod support;
mod waits;
