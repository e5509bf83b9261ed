//! The recipe for a cluster with no cloud load balancer: a NodePort Service for an address's public ports.

use std::collections::BTreeMap;

use crate::model::{
    app::record::LOAD_BALANCER_RECIPE,
    ensure::definition::{Definition, Origin},
    error::{Error, Result},
    names::{self, Labels, Namespace, ServiceKey, port_number},
    phrases::quoted,
    service::{
        Metadata, Owner, Port, ServiceType, Spec,
        addresses::{Address, AddressKind},
    },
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
        Error::invalid("address", format!("{} cannot be part of a Service's name: {rule}", quoted(address)))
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
        names::field(&format!("public_ports[{i}]"), port_number(public))?;
        let field = format!("mesh_ports[{public}]");
        let listens =
            if request.mesh_ports.is_empty() { Some(public) } else { request.mesh_ports.get(&public).copied() };
        let listens =
            listens.ok_or_else(|| Error::invalid(&field, format!("is required, as {public} is a public port")))?;
        names::field(&field, port_number(listens))?;
        if let Some(other) = ports.insert(listens, public).filter(|&other| other != public) {
            return Err(Error::invalid(field, format!("{listens} is already the mesh port of {other}")));
        }
    }
    let port = |(listens, public): (i32, i32)| Port { name: public.to_string(), port: listens, ..Port::default() };
    let ports = ports.into_iter().map(port).collect();
    let spec = Spec { kind: ServiceType::NodePort, selector: request.selector, ports, ..Spec::default() };
    let metadata = Metadata { name: key.name().into(), owner_references: request.owners, ..Metadata::default() };
    let sources = vec![("spec.selector", "selector".into()), ("metadata.ownerReferences", "owner_references".into())];
    Ok(Definition::new(key.namespace(), metadata, spec, Origin::Recipe(sources))?.made_by(LOAD_BALANCER_RECIPE))
}

/// From each public container port to `node:nodePort`, in the Service's first IP family that has a node address.
pub fn by_public_port(addresses: &[Address]) -> BTreeMap<i32, String> {
    let mut found = BTreeMap::new();
    for address in addresses.iter().filter(|address| address.kind == AddressKind::NodePort) {
        if let Ok(public) = address.port_name.parse() {
            found.entry(public).or_insert_with(|| address.host_port());
        }
    }
    found
}
