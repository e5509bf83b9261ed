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

mod access;
mod addresses;
mod admission;
mod adoption;
mod api_server_trouble;
mod apps;
mod batch;
mod benchmark;
mod catalogue;
mod causes;
mod chaos;
mod chart;
mod cli;
mod cli_connecting;
mod cli_manners;
mod co_owners;
mod connecting;
mod connections;
mod cutover;
mod cutover_races;
mod delete;
mod diagnosis;
mod ensure;
mod export;
mod export_apis;
mod export_cache;
mod export_controllers;
mod faults;
mod few_rights;
mod framing;
mod from_index;
mod grpcurl;
mod intercept;
#[cfg(unix)]
mod interrupted;
#[cfg(unix)]
mod interrupted_recreation;
mod json;
mod large;
mod layout;
mod limits;
mod load_balancer;
mod load_balancer_risks;
mod lost_replies;
mod manifest_scalars;
mod manifest_sets;
mod manifests;
mod members;
mod namespaces;
mod node_addresses;
mod nodes;
mod observability;
mod older_server;
mod outages;
mod own_endpoints;
#[cfg(target_os = "linux")]
mod own_user;
mod ownership;
mod probes;
mod property;
mod pruning;
mod races;
mod readiness;
mod recreate;
mod releases;
mod revoked;
mod risks;
mod sets;
mod shutdown;
mod simulator;
mod stored_format;
mod streams;
mod support;
mod tenants;
mod tls;
mod token_file;
mod traces;
mod traffic_risks;
mod validation;
mod wait_costs;
mod warnings;
mod watches;
