//! The EndpointSlices that svcops keeps for a Service whose definition lists endpoints: one for each IP family.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::slice::{MANAGER_LABEL, OWN_MANAGER, SERVICE_LABEL};
use crate::model::{
    app::record::GENERATION_LABEL,
    names::Labels,
    phrases::some_of,
    service::{IpFamily, Metadata, Port, Service},
};

/// DNS and proxies go by this label to tell a headless Service's slices.
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// One of those slices, as the cluster holds it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OwnSlice {
    pub metadata: Metadata,
    ports: Value,
    endpoints: Value,
}

/// One write.
#[derive(Debug)]
pub enum Step<'a> {
    Create(Value),
    /// With a JSON merge patch.
    Patch(&'a OwnSlice, Value),
    Delete(&'a OwnSlice),
}

/// The labels by which the slices of `service` are found.
pub fn labels(service: &Service) -> Labels {
    [(SERVICE_LABEL.into(), service.metadata.name.clone()), (MANAGER_LABEL.into(), OWN_MANAGER.into())].into()
}

/// The IPs that these slices list, in order.
pub fn listed(slices: &[OwnSlice]) -> Vec<IpAddr> {
    let endpoints = slices.iter().filter_map(|slice| slice.endpoints.as_array()).flatten();
    let mut ips: Vec<IpAddr> =
        endpoints.filter_map(|endpoint| endpoint["addresses"][0].as_str()?.parse().ok()).collect();
    ips.sort();
    ips
}

/// What it takes for the `live` slices to be those of `service`. Deletions come last, so that traffic always has somewhere to go.
pub fn plan<'a>(service: &Service, live: &'a [OwnSlice]) -> Vec<Step<'a>> {
    let wanted = Vec::from_iter([IpFamily::V4, IpFamily::V6].into_iter().filter_map(|family| slice(service, family)));
    let is_named_as = |own: &OwnSlice, slice: &Value| slice["metadata"]["name"] == own.metadata.name;
    let step = |slice: &Value| match live.iter().find(|own| is_named_as(own, slice)) {
        None => Some(Step::Create(slice.clone())),
        Some(own) if own.is_as(slice) => None,
        Some(own) => Some(Step::Patch(own, slice.clone())),
    };
    let surplus = live.iter().filter(|own| !wanted.iter().any(|slice| is_named_as(own, slice)));
    wanted.iter().filter_map(step).chain(surplus.map(Step::Delete)).collect()
}

/// The IPs of `service` that can get its traffic, and those of other families, which cannot.
pub fn usable(service: &Service) -> (Vec<IpAddr>, Vec<IpAddr>) {
    let families = &service.spec.ip_families;
    service.metadata.own_endpoints().into_iter().partition(|&ip| families.is_empty() || families.contains(&ip.into()))
}

pub fn warning(service: &Service) -> Option<String> {
    let unused = Some(usable(service).1).filter(|unused| !unused.is_empty())?;
    let families = some_of(&service.spec.ip_families, 2);
    Some(format!("no traffic goes to {}, as the Service is {families} only; set its ipFamilies", some_of(unused, 3)))
}

/// `None` if the Service has no IP of this family.
fn slice(service: &Service, family: IpFamily) -> Option<Value> {
    let Metadata { namespace, name, uid, labels: own_labels, .. } = &service.metadata;
    let ips = service.metadata.own_endpoints().into_iter().filter(|&ip| IpFamily::from(ip) == family);
    let endpoints = Vec::from_iter(ips.map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})));
    let port = |port: &Port| {
        let mut json =
            json!({"name": port.name, "protocol": port.protocol, "port": port.target_number().unwrap_or(port.port)});
        port.app_protocol.iter().for_each(|protocol| json["appProtocol"] = protocol.as_str().into());
        json
    };
    let mut labels = labels(service);
    labels.extend(own_labels.get(GENERATION_LABEL).map(|generation| (GENERATION_LABEL.into(), generation.clone())));
    labels.extend(service.spec.is_headless().then(|| (HEADLESS_LABEL.into(), String::new())));
    // A Service that has yet to be created has no UID, and its slices are only rehearsed.
    let owner = (!uid.is_empty())
        .then(|| json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid, "controller": true}));
    // With a part of the UID, the name is neither that of a hand-written slice nor that of an earlier Service's.
    let suffix = uid.rsplit('-').next().filter(|end| !end.is_empty()).unwrap_or("new");
    (!endpoints.is_empty()).then(|| {
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": namespace,
                "name": format!("{name}-{}-{suffix}", family.to_string().to_lowercase()),
                "labels": labels,
                "ownerReferences": Vec::from_iter(owner),
            },
            "addressType": family,
            "ports": service.spec.ports.iter().map(port).collect::<Value>(),
            "endpoints": endpoints,
        })
    })
}

impl OwnSlice {
    /// Labels that others have added are no difference.
    fn is_as(&self, wanted: &Value) -> bool {
        let mut labels = wanted["metadata"]["labels"].as_object().into_iter().flatten();
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        labels.all(|(key, value)| self.metadata.labels.get(key).is_some_and(|own| value == own))
            && json!(self.metadata.owner_references) == wanted["metadata"]["ownerReferences"]
            && list(&self.ports) == list(&wanted["ports"])
            && self.endpoints == wanted["endpoints"]
    }
}
