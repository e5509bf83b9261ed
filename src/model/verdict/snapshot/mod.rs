//! What has been read about the namespaces of a wait.
//!
//! A rule asks its `reader`, which looks in the namespace's `view` and notes each `need` in the `round`. A Kubernetes object
//! is reduced to the few fields that the rules read as soon as it arrives, so that thousands of Pods take little memory.

mod apps;
mod argo;
mod container;
mod crash;
mod events;
pub mod gateway_api;
mod jobs;
mod kept;
mod need;
mod network;
mod object;
mod objects;
mod pods;
mod probe;
mod reader;
mod round;
mod route;
mod runtime_error;
mod services;
mod storage;
mod trouble;
mod view;
mod workload;

pub use self::{
    argo::Rollout,
    container::{Container, Role},
    crash::{Afterwards, Crash, LONGEST_SHORT_RUN, PROOF, RECENT},
    events::Event,
    kept::{DeletedJob, Kept},
    need::Need,
    network::NetworkPolicy,
    object::ObjectName,
    objects::Objects,
    pods::{Pod, PodLabels},
    probe::{Probe, Probed},
    reader::{Gap, Reader, Selected},
    round::{Reliance, Round},
    route::{Backend, BackendPort, Front, Gateway, GatewayName, Listener, Parent, Route, RouteKind, Unresolved},
    runtime_error::gist,
    services::OtherService,
    storage::Claim,
    trouble::{Trouble, is_ready, is_refusal},
    view::{Fact, Reached, Read, SeenService, Snapshot, View},
    workload::{Ending, Workload, WorkloadKind},
};
