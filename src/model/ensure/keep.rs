//! Fields that are someone else's keep their live values: those that well-known controllers own, and those that the caller
//! names in `keep`.

use serde_json::json;

use super::carry_over::fill;
use crate::model::{
    error::{Error, Reason, Result},
    limits, names,
    phrases::{quoted, some_of},
    service::{Service, ServiceType, Spec, defaults, managers::SVCOPS},
};

/// Argo Rollouts adds this to a selector, to keep traffic from Pods that it has not promoted. `managedFields` records only
/// who last changed a selector as a whole, so the key is known by its name.
const ROLLOUTS_KEY: &str = "rollouts-pod-template-hash";

/// One entry of a request's `keep`.
#[derive(Clone, Debug, PartialEq)]
pub enum Keep {
    /// By its name in the API.
    Field(&'static str),
    SelectorKey(String),
}

impl Keep {
    pub fn parse_all(paths: &[String]) -> Result<Vec<Self>> {
        if paths.len() > limits::KEPT_PATHS {
            return Err(limits::exceeded(format_args!("keep may hold at most {} paths", limits::KEPT_PATHS)));
        }
        let parse = |(i, path): (usize, &String)| {
            Self::parse(path).map_err(|problem| Error::invalid(format!("keep[{i}]"), problem))
        };
        paths.iter().enumerate().map(parse).collect()
    }

    fn parse(path: &str) -> Result<Self, String> {
        if let Some(key) = path.strip_prefix("spec.selector[").and_then(|rest| rest.strip_suffix(']')) {
            names::qualified_name(key).map_err(|problem| format!("the key {problem}"))?;
            return Ok(Self::SelectorKey(key.into()));
        }
        let field = path.strip_prefix("spec.");
        if let Some(known) = Spec::FIELDS.iter().find(|known| Some(**known) == field) {
            return Ok(Self::Field(known));
        }
        let hint = match names::nearest(field.unwrap_or(path), Spec::FIELDS.iter().copied()) {
            Some(known) => format!("did you mean spec.{known}?"),
            None if path.starts_with("metadata.") => "metadata that svcops did not set is always kept".into(),
            None => "write spec.FIELD, such as spec.externalIPs, or spec.selector[KEY]".into(),
        };
        Err(format!("{} is not a field of the spec or a key of the selector; {hint}", quoted(path)))
    }
}

/// Gives each path in `keep` its live value, or its absence, whatever the definition says.
pub fn named_by_caller(spec: &mut Spec, live: &Spec, keep: &[Keep]) -> Result<()> {
    if keep.is_empty() {
        return Ok(());
    }
    let (mut wanted, held) = (json!(spec), json!(live));
    let mut fields: Vec<&str> =
        keep.iter().filter_map(|path| if let Keep::Field(field) = path { Some(*field) } else { None }).collect();
    // Each of these two implies the other.
    let pair = ["clusterIP", "clusterIPs"];
    if pair.iter().any(|field| fields.contains(field)) {
        fields.extend(pair);
    }
    if let Some(wanted) = wanted.as_object_mut() {
        for field in fields {
            match held.get(field) {
                Some(value) => wanted.insert(field.into(), value.clone()),
                None => wanted.remove(field),
            };
        }
    }
    *spec = serde_json::from_value(wanted).map_err(|error| Error::new(Reason::Unexpected, error.to_string()))?;
    for path in keep {
        let Keep::SelectorKey(key) = path else { continue };
        match live.selector.get(key) {
            Some(value) => spec.selector.insert(key.clone(), value.clone()),
            None => spec.selector.remove(key),
        };
    }
    make_coherent(spec, live);
    Ok(())
}

/// A spec that is part definition and part live Service may have fields that its type rules out. The API server would
/// drop them without a word, and every ensure would then be a write.
fn make_coherent(spec: &mut Spec, live: &Spec) {
    if spec.is_external_name() {
        fill(&mut spec.external_name, &live.external_name);
        spec.cluster_ip = None;
        spec.cluster_ips.clear();
        spec.ip_families.clear();
        spec.ip_family_policy = None;
    }
    if !spec.is_load_balancer() {
        spec.load_balancer_class = None;
        spec.load_balancer_source_ranges.clear();
        spec.allocate_load_balancer_node_ports = None;
    }
    if !spec.is_externally_accessible() {
        spec.external_traffic_policy = None;
    }
    if !spec.needs_health_check_port() {
        spec.health_check_node_port = None;
    }
    if !matches!(spec.kind, ServiceType::NodePort | ServiceType::LoadBalancer) {
        spec.ports.iter_mut().for_each(|port| port.node_port = None);
    }
    defaults::fill(spec);
}

pub fn rollouts_key(spec: &mut Spec, live: &Spec) {
    if let Some(hash) = live.selector.get(ROLLOUTS_KEY)
        && !spec.selector.is_empty()
    {
        spec.selector.entry(ROLLOUTS_KEY.into()).or_insert_with(|| hash.clone());
    }
}

pub fn may_have_assigned_addresses(live: &Spec) -> bool {
    live.is_load_balancer() && (!live.external_ips.is_empty() || live.load_balancer_ip.is_some())
}

/// Keeps the addresses that a controller, such as OpenShift's or kube-vip, has given a LoadBalancer. Anyone who may patch
/// a Service could divert traffic in the same way, so each one that is kept is named in a warning.
pub fn assigned_addresses(spec: &mut Spec, live: &Service) -> Vec<String> {
    let mut warnings = Vec::new();
    if !spec.is_load_balancer() || !may_have_assigned_addresses(&live.spec) {
        return warnings;
    }
    let mut is_assigned = |field: &str, value: String| {
        let managers = live.metadata.managed_fields.spec_fields();
        let setters: Vec<&String> = managers
            .iter()
            .filter(|(_, fields)| fields.iter().any(|set| set == field))
            .map(|(manager, _)| manager)
            .collect();
        let by_controller = !setters.is_empty() && !setters.iter().any(|manager| acts_for_a_person(manager));
        if by_controller {
            let setters = some_of(setters.into_iter().map(|manager| quoted(manager)), 3);
            warnings.push(format!("kept spec.{field} ({value}), which the field manager {setters} set"));
        }
        by_controller
    };
    let held = &live.spec;
    if spec.external_ips.is_empty()
        && !held.external_ips.is_empty()
        && is_assigned("externalIPs", some_of(&held.external_ips, 10))
    {
        spec.external_ips.clone_from(&held.external_ips);
    }
    if let (None, Some(ip)) = (&spec.load_balancer_ip, &held.load_balancer_ip)
        && is_assigned("loadBalancerIP", ip.escape_debug().to_string())
    {
        spec.load_balancer_ip = Some(ip.clone());
    }
    warnings
}

/// What these managers set is a definition or drift, and not a controller's decision.
fn acts_for_a_person(manager: &str) -> bool {
    manager == SVCOPS || manager == "helm" || manager.starts_with("kubectl")
}
