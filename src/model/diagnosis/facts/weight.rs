//! About how much memory each fact takes, so that a look-up can be charged for what it keeps.

use std::sync::Arc;

use super::{Claim, Event, Front, Gateway, NetworkPolicy, OtherService, Pod, Route, Trouble, Workload};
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
        let down = match &self.trouble {
            Some(Trouble::Crashing(crash)) => Some(crash),
            Some(Trouble::Finished { crash, .. } | Trouble::Terminating { crash, .. }) => crash.as_ref(),
            _ => None,
        };
        let crashes = self.restarts.iter().chain(down.map(Box::as_ref));
        OBJECT
            + crashes.map(|crash| OBJECT + crash.output.len()).sum::<usize>()
            + self.labels.bytes()
            + 120 * (self.ports.len() + self.claims.len())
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

impl Weight for Route {
    fn bytes(&self) -> usize {
        let paths =
            self.backends.iter().map(|backend| 200 + backend.host.len() + backend.path.as_ref().map_or(0, String::len));
        let front = match &self.front {
            Front::Ingress { tls_hosts, .. } => tls_hosts.len(),
            Front::Gateways { parents, hostnames } => parents.len() + hostnames.len(),
        };
        OBJECT + self.labels.bytes() + paths.sum::<usize>() + 200 * front
    }
}

impl Weight for Gateway {
    fn bytes(&self) -> usize {
        OBJECT + 200 * self.listeners.len()
    }
}

impl Weight for OtherService {
    fn bytes(&self) -> usize {
        OBJECT + 200 * (self.ports.len() + self.external_ips.len())
    }
}

/// For an object that turns out not to matter.
impl<T: Weight> Weight for Option<Box<T>> {
    fn bytes(&self) -> usize {
        self.as_deref().map_or(size_of::<Self>(), T::bytes)
    }
}

impl Weight for Claim {}
impl Weight for Namespace {}
impl Weight for Node {}
