//! The recipe for a cluster with no cloud load balancer: a NodePort Service for an address's public ports.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    addresses::{NodeHosts, host_port},
    definition::{Definition, Origin},
    error::{Error, Result},
    names::{self, Namespace, ServiceKey, port_number},
    service::{Fields, Labels, Metadata, Object, Owner, Service},
};

const PREFIX: &str = "load-balancer-address-";

pub struct Request {
    pub selector: Labels,
    pub public_ports: Vec<i32>,
    /// From container port to mesh port. Empty: no mesh.
    pub mesh_ports: BTreeMap<i32, i32>,
    pub owners: Vec<Owner>,
}

pub fn key(namespace: Namespace, address: &str) -> Result<ServiceKey> {
    if address.is_empty() {
        return Err(Error::invalid("address", "is required"));
    }
    ServiceKey::new(namespace, format!("{PREFIX}{address}")).map_err(|_| {
        let rule = format!(
            "use at most {} lower-case letters, digits and '-', ending in a letter or digit",
            63 - PREFIX.len()
        );
        Error::invalid(
            "address",
            format!("{} cannot be part of a Service's name: {rule}", super::phrases::quoted(address)),
        )
    })
}

pub fn expand(key: &ServiceKey, request: Request) -> Result<Definition> {
    if request.selector.is_empty() {
        return Err(Error::invalid("selector", "is required"));
    }
    if request.public_ports.is_empty() {
        return Err(Error::invalid("public_ports", "at least one is required; set destroy to delete the Service"));
    }
    if request.public_ports.len() > usize::from(u16::MAX) {
        return Err(Error::invalid("public_ports", "has more entries than there are ports"));
    }
    // From the port that the Service listens on to the container port.
    let mut ports = BTreeMap::new();
    for (i, &public) in request.public_ports.iter().enumerate() {
        names::field(&format!("public_ports[{i}]"), port_number(public.into()))?;
        let field = format!("mesh_ports[{public}]");
        let listens =
            if request.mesh_ports.is_empty() { Some(public) } else { request.mesh_ports.get(&public).copied() };
        let listens =
            listens.ok_or_else(|| Error::invalid(&field, format!("is required, as {public} is a public port")))?;
        names::field(&field, port_number(listens.into()))?;
        if let Some(other) = ports.insert(listens, public).filter(|&other| other != public) {
            return Err(Error::invalid(field, format!("{listens} is already the mesh port of {other}")));
        }
    }
    let ports: Value =
        ports.iter().map(|(listens, public)| json!({"name": public.to_string(), "port": listens})).collect();
    let spec = Object::from_iter([
        ("type".into(), "NodePort".into()),
        ("selector".into(), json!(request.selector)),
        ("ports".into(), ports),
    ]);
    let metadata = Metadata { name: key.name().into(), owner_references: request.owners, ..Metadata::default() };
    let sources = vec![("spec.selector", "selector".into()), ("metadata.ownerReferences", "owner_references".into())];
    Ok(Definition::new(key.namespace(), metadata, spec, Origin::Recipe(sources))?.made_by("load-balancer"))
}

/// From each public container port to `node:nodePort`, in the Service's first IP family that has a node address.
pub fn addresses(service: &Service, hosts: &NodeHosts) -> BTreeMap<i32, String> {
    let Some(&node) = hosts.of(service).first() else { return BTreeMap::new() };
    let allocated = service.spec.objects("ports").filter(|port| port.contains_key("nodePort"));
    allocated
        .filter_map(|port| Some((port.text("name").parse().ok()?, host_port(node, port.number("nodePort")))))
        .collect()
}
