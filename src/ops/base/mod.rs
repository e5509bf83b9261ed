//! What every operation is made with: the cluster and its index, answers and their addresses, and ways to repeat, share and
//! outlive work.

mod addresses;
mod answer;
mod backend;
mod concurrency;
mod endpoints;
mod expiring;
mod flights;
mod follow;
mod lifecycle;
mod manifests;
mod nodes;
mod recreations;
mod retry;

pub use self::{
    answer::{Addressed, Answer, CallError, Detail, all_or_error},
    backend::{Base, Settings},
    concurrency::concurrently,
    expiring::Expiring,
    flights::Flights,
    follow::{Follower, Seen},
    lifecycle::{Lifecycle, WaitSlot, shutting_down},
    manifests::{ManifestText, Source},
    recreations::{Journal, Missing, Recreation, Recreations},
    retry::{Backoff, persistently, through_outages},
};
