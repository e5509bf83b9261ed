//! About how much memory each fact takes, so that a look-up can be charged for what it keeps.

use std::sync::Arc;

use super::{Claim, Event, NetworkPolicy, Pod, Workload};
use crate::model::{
    limits::bytes_of,
    names::{Labels, Namespace},
    service::nodes::Node,
};

/// What is usual for an object's names and short texts.
const OBJECT: usize = 600;

pub trait Weight {
    fn bytes(&self) -> usize {
        OBJECT
    }
}

impl Weight for Labels {
    fn bytes(&self) -> usize {
        // A map's smallest node has room for eleven.
        bytes_of(self) + 64 * self.len().max(11)
    }
}

impl Weight for Arc<Pod> {
    fn bytes(&self) -> usize {
        OBJECT * (1 + self.restarts.len()) + self.labels.bytes() + 80 * (self.ports.len() + self.claims.len())
    }
}

impl Weight for Workload {
    fn bytes(&self) -> usize {
        OBJECT + self.labels.bytes() + self.template.bytes() + self.selector.bytes()
    }
}

impl Weight for Event {
    fn bytes(&self) -> usize {
        OBJECT + self.message.len()
    }
}

impl Weight for NetworkPolicy {
    fn bytes(&self) -> usize {
        OBJECT + 100 * self.size()
    }
}

impl Weight for Claim {}
impl Weight for Namespace {}
impl Weight for Node {}
