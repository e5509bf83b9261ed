//! Where requests for a route come in: the schemes, hosts and ports of its URLs.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::model::{
    names::dns_name,
    phrases::words,
    service::Scheme,
    verdict::snapshot::{Backend, Front, Listener, Parent, Reader, Route},
};

const NOT_IN_A_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'?').add(b'`').add(b'\\');

/// What is wrong with a route.
pub struct Break {
    pub statement: String,
    /// If not, it names something that may be about to be created.
    pub needs_a_person: bool,
}

pub enum Entrances<'a> {
    /// Each of its rules has its own host.
    Ingress {
        tls_hosts: &'a [String],
        address: Option<&'a str>,
    },
    Listeners(Origins),
}

#[derive(Default)]
pub struct Origins {
    /// Each is a URL with no path.
    urls: Vec<String>,
    /// There would be more if its Gateway had an address.
    lack_an_address: bool,
}

impl<'a> Entrances<'a> {
    /// Fails if the route has Gateways, and none of them takes it.
    pub fn of(route: &'a Route, reader: &mut Reader) -> Result<Self, Break> {
        let (parents, hostnames) = match &route.front {
            Front::Ingress { tls_hosts, address } => {
                return Ok(Self::Ingress { tls_hosts, address: address.as_deref() });
            }
            Front::Gateways { parents, hostnames } => (parents, hostnames),
        };
        let (mut origins, mut breaks) = (Origins::default(), Vec::new());
        for parent in parents {
            match through(parent, hostnames, reader) {
                Ok(more) => {
                    origins.urls.extend(more.urls);
                    origins.lack_an_address |= more.lack_an_address;
                }
                Err(fault) => breaks.push(fault),
            }
        }
        match breaks.len() == parents.len() {
            true => breaks.into_iter().next().map_or(Ok(Self::Listeners(origins)), Err),
            false => Ok(Self::Listeners(origins)),
        }
    }

    /// Whether the backend has no URL only because the route names no host, and no controller has given it an address.
    pub fn lack_an_address(&self, backend: &Backend) -> bool {
        match self {
            Self::Ingress { address, .. } => address.is_none() && backend.host.is_empty(),
            Self::Listeners(origins) => origins.lack_an_address && origins.urls.is_empty(),
        }
    }

    /// At least one, which is empty if there is none to give.
    pub fn urls(&self, backend: &Backend) -> Vec<String> {
        let origins = match self {
            Self::Listeners(origins) => origins.urls.clone(),
            Self::Ingress { tls_hosts, address } => {
                let has_tls = tls_hosts.iter().any(|pattern| covers(pattern, &backend.host));
                let scheme = if has_tls { Scheme::Https } else { Scheme::Http };
                let host = if backend.host.is_empty() { *address } else { Some(backend.host.as_str()) };
                Vec::from_iter(host.and_then(|host| origin(scheme, host, scheme.usual_port())))
            }
        };
        match &backend.path {
            Some(path) if !origins.is_empty() => {
                let path = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), NOT_IN_A_PATH);
                origins.iter().map(|origin| format!("{origin}/{path}")).collect()
            }
            _ => vec![String::new()],
        }
    }
}

/// The origins that one parent gives. There are none if its Gateway cannot be read.
fn through(parent: &Parent, hostnames: &[String], reader: &mut Reader) -> Result<Origins, Break> {
    let is_local = parent.gateway.namespace == reader.namespace();
    let name = if is_local {
        parent.gateway.name.clone()
    } else {
        format!("{}/{}", parent.gateway.namespace, parent.gateway.name)
    };
    let gateway = match ((parent.kind == "Gateway").then(|| reader.gateway(&parent.gateway)).flatten(), &parent.refusal)
    {
        (Some(None), _) => {
            return Err(Break { statement: format!("its Gateway {name} does not exist"), needs_a_person: false });
        }
        (_, Some(why)) => {
            return Err(Break {
                statement: format!("its {} {name} refuses it ({why})", parent.kind),
                needs_a_person: true,
            });
        }
        (None, None) => return Ok(Origins::default()),
        (Some(Some(gateway)), None) => gateway,
    };
    let is_meant = |listener: &&Listener| {
        parent.section.as_ref().is_none_or(|section| *section == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
            && (is_local || listener.admits_other_namespaces)
    };
    let (sound, faulty): (Vec<_>, Vec<_>) =
        gateway.listeners.iter().filter(is_meant).partition(|listener| listener.fault.is_none());
    if let ([], [Listener { name: listener, fault: Some(why), .. }, ..]) = (&sound[..], &faulty[..]) {
        // A certificate may be about to be issued.
        let statement = format!("the listener {} of its Gateway {name} does not work ({why})", words(listener, 253));
        return Err(Break { statement, needs_a_person: false });
    }
    let mut origins = Origins::default();
    for listener in sound {
        origins.lack_an_address |= listener.hostname.is_empty() && hostnames.is_empty() && gateway.address.is_none();
        let hosts: Vec<&str> = match listener.hostname.as_str() {
            "" if hostnames.is_empty() => Vec::from_iter(gateway.address.as_deref()),
            own if hostnames.is_empty() => vec![own],
            own => hostnames.iter().filter_map(|host| narrower(own, host)).collect(),
        };
        origins.urls.extend(hosts.into_iter().filter_map(|host| origin(listener.scheme, host, listener.port)));
    }
    Ok(origins)
}

/// An empty pattern covers every host.
fn covers(pattern: &str, host: &str) -> bool {
    pattern.is_empty() || pattern == host || pattern.strip_prefix('*').is_some_and(|end| host.ends_with(end))
}

fn narrower<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    covers(one, other).then_some(other).or(covers(other, one).then_some(one))
}

/// `None` for a wildcard, or anything else that a client cannot connect to.
fn origin(scheme: Scheme, host: &str, port: i32) -> Option<String> {
    let host = match host.parse::<std::net::Ipv6Addr>() {
        Ok(ip) => format!("[{ip}]"),
        Err(_) => dns_name(host).ok().map(|()| host.to_owned())?,
    };
    let port = if port == scheme.usual_port() { String::new() } else { format!(":{port}") };
    Some(format!("{}://{host}{port}", scheme.name()))
}
