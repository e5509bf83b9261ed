//! A NetworkPolicy, as far as it decides whether a Pod's port is open to anyone at all.

use k8s_openapi::{
    api::networking::v1::{self as networking, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::Pod;
use crate::model::{
    names::{Labels, selects},
    service::{Protocol, Vocabulary},
};

#[derive(Clone, Debug)]
pub struct NetworkPolicy {
    pub name: String,
    pod_selector: LabelSelector,
    restricts_ingress: bool,
    /// The ports of each ingress rule. A rule with none admits every port.
    rules: Vec<Vec<NetworkPolicyPort>>,
}

impl From<networking::NetworkPolicy> for NetworkPolicy {
    fn from(policy: networking::NetworkPolicy) -> Self {
        let spec = policy.spec.unwrap_or_default();
        Self {
            name: policy.metadata.name.unwrap_or_default(),
            pod_selector: spec.pod_selector.unwrap_or_default(),
            restricts_ingress: spec.policy_types.is_none_or(|types| types.iter().any(|kind| kind == "Ingress")),
            rules: spec.ingress.into_iter().flatten().map(|rule| rule.ports.unwrap_or_default()).collect(),
        }
    }
}

impl NetworkPolicy {
    /// Whether the Pod accepts only what some policy admits.
    pub fn isolates(&self, pod: &Pod) -> bool {
        self.restricts_ingress && matches(&self.pod_selector, &pod.labels)
    }

    /// How many ports and labels it names.
    pub(super) fn size(&self) -> usize {
        let expressions = self.pod_selector.match_expressions.iter().flatten();
        self.rules.iter().map(|ports| 1 + ports.len()).sum::<usize>()
            + self.pod_selector.match_labels.as_ref().map_or(0, Labels::len)
            + expressions.map(|expression| 1 + expression.values.as_ref().map_or(0, Vec::len)).sum::<usize>()
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether a rule admits some source, whichever it is, to this port of the Pod.
    pub fn admits(&self, pod: &Pod, number: i32, protocol: &Protocol) -> bool {
        let covers = |port: &NetworkPolicyPort| {
            let has_number = match &port.port {
                None => true,
                Some(IntOrString::Int(first)) => (*first..=port.end_port.unwrap_or(*first)).contains(&number),
                Some(IntOrString::String(name)) => {
                    pod.ports.iter().any(|own| own.name.as_ref() == Some(name) && own.number == number)
                }
            };
            has_number && port.protocol.as_deref().unwrap_or("TCP") == protocol.as_str()
        };
        self.rules.iter().any(|ports| ports.is_empty() || ports.iter().any(covers))
    }
}

fn matches(selector: &LabelSelector, labels: &Labels) -> bool {
    let has_labels = selector.match_labels.as_ref().is_none_or(|wanted| selects(wanted, labels));
    has_labels
        && selector.match_expressions.iter().flatten().all(|expression| {
            let value = labels.get(&expression.key);
            let is_listed = value.is_some_and(|value| expression.values.iter().flatten().any(|listed| listed == value));
            match expression.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        })
}
