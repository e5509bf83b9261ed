//! From what a caller asks for to what happened:
//!
//! 1. `definition` validates the Service that is asked for, and `batch` several against each other.
//! 2. `plan` compares it with the live Service. What is not the caller's to change stays: `carry_over` has what the
//!    cluster allocated, `keep` what other controllers own, and `metadata` what others put there.
//! 3. `risks` says what the write may break, with what `providers` knows of load balancers, and `diff` turns it into
//!    a patch.
//! 4. `outcome` judges the cluster's reply.
//!
//! The patch is a JSON merge patch that carries the UID and resourceVersion, because each other way has a fault:
//!
//! | Way | What goes wrong |
//! |---|---|
//! | Server-side apply | Leaves ports that others added, and fails once someone renumbers a named port. |
//! | PUT | Wipes other controllers' annotations and finalizers; a renamed port gets a new node port. |
//! | Create, then update on 409 | A pinned node port or a full quota gives 422 or 403, so the update never happens. |
//! | Strategic merge patch | Confuses 53/TCP with 53/UDP. |
//! | Trusting a cache that nothing differs | Ensuring A, B, A through two replicas can end on B. |

pub mod batch;
pub mod carry_over;
pub mod definition;
pub mod diff;
pub mod keep;
mod metadata;
pub mod outcome;
mod own_endpoints;
pub mod plan;
mod providers;
pub mod risks;
