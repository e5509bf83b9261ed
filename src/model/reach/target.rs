//! What a caller asks to have tried, and which of a Service's addresses that is.

use crate::model::{
    limits::HTTP_PATH_BYTES,
    service::{
        Port, Protocol, Service,
        addresses::{Address, AddressKind, most_useful},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// `None`: the kind of the preferred address.
    pub kind: Option<AddressKind>,
    /// `None`: a connection is enough.
    pub http_path: Option<HttpPath>,
}

/// A path, and perhaps a query, that can only be read as such in a request's first line.
#[derive(Clone, Debug)]
pub struct HttpPath(String);

#[derive(Debug, PartialEq)]
pub enum Targets {
    /// Each must answer.
    Some(Vec<Address>),
    /// A connection says nothing about UDP.
    NoTcpPort,
    /// It has no such address, or not yet.
    Missing(String),
}

impl HttpPath {
    pub fn new(text: &str) -> Result<Self, String> {
        let is_plain = |character: char| character.is_ascii_graphic() && !"#\"<>\\`".contains(character);
        match text.chars().find(|&character| !is_plain(character)) {
            _ if !text.starts_with('/') => Err("must begin with /".into()),
            _ if text.len() > HTTP_PATH_BYTES => Err(format!("must have at most {HTTP_PATH_BYTES} bytes")),
            Some(other) => Err(format!("has {other:?}, which must be percent-encoded")),
            None => Ok(Self(text.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Reach {
    /// The most useful address of one of `ports`, or if `each_port` is set, that of each. For a request, a port
    /// that speaks HTTP comes first.
    pub fn targets(&self, service: &Service, addresses: &[Address], ports: &[&Port], each_port: bool) -> Targets {
        let takes_requests = |port: &Port| port.scheme().is_some() && !port.is_on_the_side();
        let only_those = self.http_path.is_some() && !each_port && ports.iter().any(|port| takes_requests(port));
        let is_candidate = |port: &Port| if only_those { takes_requests(port) } else { port.protocol == Protocol::Tcp };
        let tcp: Vec<&str> = ports.iter().filter(|port| is_candidate(port)).map(|port| &*port.name).collect();
        if tcp.is_empty() {
            return Targets::NoTcpPort;
        }
        let best_of = |names: &[&str]| {
            let fits = |address: &&Address| {
                names.contains(&&*address.port_name) && self.kind.is_none_or(|kind| kind == address.kind)
            };
            let fitting: Vec<&Address> = addresses.iter().filter(fits).collect();
            match most_useful(&service.spec, fitting.iter().copied(), &[]).map(|place| fitting[place]) {
                Some(address) if address.port.is_some() => Ok(address.clone()),
                Some(address) => Err(format!("its Pods agree on no one number for the port {}", address.port_name)),
                None => Err(format!("it has no {} to try", self.kind.map_or("address", AddressKind::noun))),
            }
        };
        let found = tcp.chunks(if each_port { 1 } else { tcp.len() }).map(best_of).collect::<Result<_, _>>();
        found.map_or_else(Targets::Missing, Targets::Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_refused_unless_it_can_only_be_a_path() {
        for good in ["/", "/healthz?full=1", "/a%20b", "/../x", "//other.example/x", "/@other.example"] {
            assert_eq!(HttpPath::new(good).unwrap().as_str(), good);
        }
        for bad in ["healthz", "http://other.example/", "/a b", "/a\r\nHost: x", "/a\n", "/a#b", "/é", "/\0", "@x/"] {
            assert!(HttpPath::new(bad).is_err(), "{bad:?}");
        }
    }
}
