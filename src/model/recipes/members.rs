//! The recipe for a stateful cluster: one headless Service, and one Service for each member.

use std::collections::HashSet;

use serde_json::json;

use crate::model::{
    app::{App, ownership, record::RECIPE_LABEL},
    ensure::{
        batch::check_clashes,
        definition::{Definition, Origin},
    },
    error::{Error, Result},
    limits::{self, Budget},
    names::{self, Labels, Namespace, ServiceKey},
    phrases::quoted,
    service::{HEADLESS, Metadata, Owner, Port, Service, ServiceType, Spec, Vocabulary, validate},
};

const POD_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const HEADLESS_RECIPE: &str = "headless";
const MEMBER_RECIPE: &str = "member";

pub struct Request {
    pub namespace: Namespace,
    pub app: App,
    pub headless_name: Option<String>,
    pub selector: Labels,
    pub roles: Vec<Role>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owners: Vec<Owner>,
    pub prune: bool,
}

pub struct Role {
    pub name: String,
    pub service_type: ServiceType,
    pub ports: Vec<Port>,
    pub labels: Labels,
    pub annotations: Labels,
    pub members: Vec<Member>,
}

pub struct Member {
    pub pod: String,
    /// It is being deleted, or about to be.
    pub leaving: bool,
    pub service: Option<String>,
}

pub struct Expansion {
    pub namespace: Namespace,
    pub app: App,
    pub headless: Definition,
    pub members: Vec<MemberService>,
    /// `None` unless pruning is asked for.
    prune_except: Option<Spared>,
}

/// What pruning spares, by name.
#[derive(Default)]
struct Spared {
    pods: HashSet<String>,
    services: HashSet<String>,
}

pub struct MemberService {
    pub pod: String,
    pub key: ServiceKey,
    /// `Err` says why the member is skipped.
    pub definition: Result<Definition, String>,
    /// The caller knew the Service, so if it has to be created, it had gone missing.
    pub known: bool,
}

/// `s-<pod>`. Where that must be altered to be a valid name, a hash of the Pod's name keeps it unique.
///
/// Users' Services carry these names, so this must never change.
pub fn service_name(pod: &str) -> String {
    let plain = format!("s-{pod}");
    if names::dns_label(&plain).is_ok() {
        return plain;
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, pod.as_bytes());
    let hash: String = digest.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect();
    let stem: String = plain.replace('.', "-").chars().take(54).collect();
    format!("{}-{hash}", stem.trim_end_matches('-'))
}

pub fn expand(request: Request) -> Result<Expansion> {
    if request.selector.is_empty() {
        return Err(Error::invalid("selector", "is required"));
    }
    if request.prune && request.roles.iter().all(|role| role.members.is_empty()) {
        return Err(Error::invalid(
            "prune",
            "would delete every member's Service, as no member is listed; use DeleteAppServices for that",
        ));
    }
    check_size(&request)?;
    let name = request.headless_name.clone().unwrap_or_else(|| request.app.headless_name());
    let spec = Spec { cluster_ip: Some(HEADLESS.into()), selector: request.selector.clone(), ..Spec::default() };
    let sources = vec![("metadata.name", "headless_name".into()), ("spec.selector", "selector".into())];
    let headless = request.define(name, None, spec, sources)?;

    let mut members = Vec::new();
    let mut listed = HashSet::new();
    let mut spared = Spared::default();
    for (r, role) in request.roles.iter().enumerate() {
        let field = |name: &str| format!("roles[{r}].{name}");
        let with_an_ip = names::one_of(role.service_type.as_str(), &["ClusterIP", "NodePort", "LoadBalancer"]);
        names::field(&field("service_type"), with_an_ip)?;
        validate::labels(&field("labels"), &role.labels)?;
        validate::annotations(&field("annotations"), &role.annotations)?;
        for (m, Member { pod, leaving, service }) in role.members.iter().enumerate() {
            let member = |name: &str| field(&format!("members[{m}].{name}"));
            let selectable = || {
                names::label_value(pod)
                    .map_err(|_| "is longer than 63 characters, so no label can select the Pod".into())
            };
            names::field(&member("pod"), names::dns_name(pod).and_then(|()| selectable()))?;
            if !listed.insert(pod) {
                return Err(Error::invalid(member("pod"), format!("{pod:?} is listed twice")));
            }
            let name = service.clone().unwrap_or_else(|| service_name(pod));
            names::field(&member("service"), names::dns_label(&name))?;

            let definition = if *leaving {
                Err("the member is being deleted".into())
            } else if role.ports.is_empty() {
                Err(format!("the role {} has no ports", quoted(&role.name)))
            } else {
                let spec = Spec {
                    kind: role.service_type.clone(),
                    ports: role.ports.clone(),
                    selector: [(POD_LABEL.into(), pod.clone())].into(),
                    ..Spec::default()
                };
                let sources = vec![("metadata.name", member("service")), ("spec.ports", field("ports"))];
                Ok(request.define(name.clone(), Some(role), spec, sources)?)
            };
            if *leaving || definition.is_ok() {
                spared.pods.insert(pod.clone());
                spared.services.insert(name.clone());
            }
            members.push(MemberService {
                pod: pod.clone(),
                key: ServiceKey::new(request.namespace.clone(), name)?,
                definition,
                known: service.is_some(),
            });
        }
    }
    check_clashes([&headless].into_iter().chain(members.iter().filter_map(|member| member.definition.as_ref().ok())))?;
    spared.services.insert(headless.key.name().into());
    let prune_except = request.prune.then_some(spared);
    Ok(Expansion { namespace: request.namespace, app: request.app, headless, members, prune_except })
}

/// What a role shares is copied into each of its members' Services.
fn check_size(request: &Request) -> Result<()> {
    if request.roles.iter().map(|role| role.members.len()).sum::<usize>() > limits::SERVICES_PER_CALL {
        return Err(limits::too_many_services());
    }
    let mut budget = Budget::default();
    let owner_bytes = json!(request.owners).to_string().len();
    for role in request.roles.iter().filter(|role| !role.members.is_empty()) {
        let maps = [&request.labels, &request.annotations, &role.labels, &role.annotations];
        let values = maps.iter().map(|map| map.len()).sum::<usize>() + 4 * (role.ports.len() + request.owners.len());
        budget.spend(
            role.members.len(),
            values,
            maps.into_iter().map(limits::bytes_of).sum::<usize>() + owner_bytes,
        )?;
    }
    Ok(())
}

impl Request {
    fn define(
        &self,
        name: String,
        role: Option<&Role>,
        mut spec: Spec,
        mut sources: Vec<(&'static str, String)>,
    ) -> Result<Definition> {
        let mut metadata = Metadata {
            name,
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            owner_references: self.owners.clone(),
            ..Metadata::default()
        };
        if let Some(role) = role {
            metadata.labels.extend(role.labels.clone());
            metadata.annotations.extend(role.annotations.clone());
        }
        // Members must find each other in order to become ready.
        spec.publish_not_ready_addresses = true;
        sources.extend([("metadata.ownerReferences", "owner_references".into()), ("metadata.", String::new())]);
        let definition = Definition::new(&self.namespace, metadata, spec, Origin::Recipe(sources))?;
        Ok(definition.made_by(if role.is_some() { MEMBER_RECIPE } else { HEADLESS_RECIPE }))
    }
}

impl Expansion {
    pub fn prunes(&self, live: &Service) -> bool {
        let Some(spared) = &self.prune_except else { return false };
        self.app.owns(&live.metadata)
            && live.metadata.labels.get(RECIPE_LABEL).is_some_and(|recipe| recipe == MEMBER_RECIPE)
            && ownership::foreign_controller(&live.metadata).is_none()
            && !spared.services.contains(&live.metadata.name)
            && live.spec.selector.get(POD_LABEL).is_none_or(|pod| !spared.pods.contains(pod))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn member_names_are_valid_distinct_and_stable() {
        let long = |end: &str| format!("{}-{end}", "a".repeat(61));
        assert_eq!(service_name("db-0"), "s-db-0");
        assert_eq!(service_name("db.east-0"), "s-db-east-0-aa920a98");
        assert_eq!(service_name(&long("0")), format!("s-{}-8b200ff0", "a".repeat(52)));
        assert_ne!(service_name(&long("0")), service_name(&long("1")));
    }
}
