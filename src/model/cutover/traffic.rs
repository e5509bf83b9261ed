//! What a live Service carries, and so what a change of it can lose.

use std::{collections::HashSet, sync::Arc};

use crate::model::{
    endpoints::slice::Slice,
    service::{Port, Service},
    verdict::{Capacity, snapshot::BackendPort},
};

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Those that have an endpoint which gets traffic.
    pub ports: Vec<Port>,
    /// How many endpoints get traffic.
    pub receivers: usize,
}

impl Traffic {
    pub fn of(service: &Service, slices: &[Arc<Slice>]) -> Self {
        let used: Vec<&Arc<Slice>> = slices.iter().filter(|slice| slice.gets_traffic_of(service)).collect();
        let is_served = |port: &&Port| used.iter().any(|slice| slice.serves(port));
        let receivers: HashSet<u64> =
            used.iter().flat_map(|slice| slice.receivers(service)).map(|one| one.id).collect();
        Self { ports: service.spec.ports.iter().filter(is_served).cloned().collect(), receivers: receivers.len() }
    }

    /// For a Service whose slices cannot be read: the most that it could have to lose.
    pub fn assumed(service: &Service) -> Self {
        Self { ports: service.spec.ports.clone(), receivers: usize::MAX }
    }

    /// Slices list a port whether or not anything listens there, so what the Pods themselves show may be less.
    pub fn limited_to(mut self, capacity: &Capacity) -> Self {
        self.ports.retain(|port| capacity.served_ports.contains(port));
        Self { receivers: self.receivers.min(capacity.receivers), ..self }
    }

    /// Whether Pods with this capacity could take it back.
    pub fn fits_in(&self, capacity: &Capacity) -> bool {
        capacity.receivers > 0 && self.ports.iter().all(|port| capacity.served_ports.contains(port))
    }

    pub fn is_none(&self) -> bool {
        self.receivers == 0
    }

    pub fn port_numbers(&self) -> Vec<BackendPort> {
        self.ports.iter().map(|port| BackendPort::Number(port.port)).collect()
    }
}
