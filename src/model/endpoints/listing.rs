//! Who is behind a Service, as a verdict names them.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub ip: IpAddr,
    /// Empty if it is no Pod.
    pub pod: Box<str>,
    pub node: Box<str>,
    pub is_ready: bool,
}

/// It shares its parts with the slices that they come from, so a verdict costs no copy of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// Those of the Service's primary IP family come first.
    pub parts: Vec<Arc<[Listed]>>,
    /// Changes when the set of ready endpoints does.
    pub fingerprint: u64,
}

impl Listing {
    /// A Pod is listed once, however many slices have it.
    pub fn iter(&self) -> impl Iterator<Item = &Listed> {
        let mut seen = HashSet::new();
        let all = self.parts.iter().flat_map(|part| part.iter());
        all.filter(move |one| seen.insert((&one.pod, one.pod.is_empty().then_some(one.ip))))
    }
}
