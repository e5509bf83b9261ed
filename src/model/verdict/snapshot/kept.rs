//! What is kept of an object, and about how much memory that takes, so that its tenant can be charged for it.

use std::{any::Any, fmt::Debug};

use super::{Claim, Event, Front, Gateway, NetworkPolicy, OtherService, Pod, Route, Trouble, Workload};
use crate::model::{limits::bytes_of, names::Labels, service::nodes::Node};

/// What is usual for an object's names and short texts.
const OBJECT: usize = 600;

pub trait Kept: Any + Debug + Send + Sync {
    fn bytes(&self) -> usize {
        OBJECT
    }
}

impl Kept for Labels {
    fn bytes(&self) -> usize {
        // A map's smallest node has room for eleven.
        bytes_of(self) + 64 * self.len().max(11)
    }
}

impl Kept for Pod {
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
            + 120 * (self.ports.len() + self.claims.len() + self.servers.len())
    }
}

impl Kept for Workload {
    fn bytes(&self) -> usize {
        OBJECT + self.labels.bytes() + self.template.bytes() + self.selector.bytes() + self.images.bytes()
    }
}

impl Kept for Event {
    fn bytes(&self) -> usize {
        OBJECT + self.message.len()
    }
}

impl Kept for NetworkPolicy {
    fn bytes(&self) -> usize {
        OBJECT + 100 * self.size()
    }
}

impl Kept for Route {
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

impl Kept for Gateway {
    fn bytes(&self) -> usize {
        OBJECT + 200 * self.listeners.len()
    }
}

impl Kept for OtherService {
    fn bytes(&self) -> usize {
        OBJECT + 200 * (self.ports.len() + self.external_ips.len())
    }
}

/// The last state of a Job that ended and was deleted.
#[derive(Debug)]
pub struct DeletedJob(pub Workload);

impl Kept for DeletedJob {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl Kept for Claim {}
impl Kept for () {}
impl Kept for Node {}
