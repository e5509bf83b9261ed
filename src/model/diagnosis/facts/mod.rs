//! What has been read about a namespace, and what a diagnosis would still like to read.
//!
//! A rule asks its `reader`, which looks in the `store`. What is not there yet becomes a `need`, and `merge` makes few
//! requests out of many needs. A Kubernetes object is reduced to the few fields that matter as soon as it is read, so that
//! thousands of Pods take little memory.

mod apps;
mod argo;
mod container;
mod crash;
mod events;
pub mod gateway_api;
mod jobs;
mod merge;
mod need;
mod network;
mod object;
mod pods;
mod probe;
mod reader;
mod route;
mod runtime_error;
mod services;
mod storage;
mod store;
mod trouble;
mod weight;
mod workload;

pub use self::{
    argo::Rollout,
    container::{Container, Role},
    crash::{Afterwards, Crash, LONGEST_SHORT_RUN, PROOF, RECENT},
    events::{Event, Events},
    need::{Fact, List, Need, Read},
    network::NetworkPolicy,
    object::ObjectName,
    pods::{Pod, PodLabels},
    probe::{Probe, Probed},
    reader::{Depth, Gap, Reader, Selected, Target},
    route::{Backend, BackendPort, Front, Gateway, GatewayName, Listener, Parent, Route, RouteKind},
    runtime_error::gist,
    services::OtherService,
    storage::Claim,
    store::Facts,
    trouble::{Trouble, is_ready, is_refusal},
    weight::Weight,
    workload::{Ending, Workload, WorkloadKind},
};
