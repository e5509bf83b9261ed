//! The recipes' requests.

use super::{
    given, optional_app,
    service::{owners, port, word},
};
use crate::{
    model::{
        app::{App, Scheme},
        ensure::{plan::Intent, risks::Protection},
        error::{Error, Result},
        names::Namespace,
        recipes::{
            load_balancer,
            members::{self, Member, Role},
        },
    },
    ops::writes::{LoadBalancerRequest, MembersRequest},
    pb::{self, MemberState},
};

pub fn members(request: pb::SyncMemberServicesRequest) -> Result<MembersRequest> {
    let expansion = members::expand(members::Request {
        namespace: Namespace::new(request.namespace)?,
        app: App::new(request.app, Scheme::Svcops)?,
        headless_name: given(request.headless_name),
        selector: request.selector,
        roles: request.roles.into_iter().enumerate().map(role).collect::<Result<_>>()?,
        labels: request.labels,
        annotations: request.annotations,
        owners: owners(request.owner_references),
        prune: request.prune,
    })?;
    let app = Some(expansion.app.clone());
    let protection = Protection::new(request.protect, &request.allow)?;
    let intent = Intent { app, dry_run: request.dry_run, adopt: request.adopt, protection, ..Intent::default() };
    Ok(MembersRequest { expansion, intent })
}

fn role((r, role): (usize, pb::Role)) -> Result<Role> {
    let member = |(m, member): (usize, pb::Member)| {
        let unknown = |_| {
            Error::invalid(format!("roles[{r}].members[{m}].state"), format!("{} is not a known state", member.state))
        };
        let leaving = matches!(
            MemberState::try_from(member.state).map_err(unknown)?,
            MemberState::DeletePending | MemberState::Deleting
        );
        Ok(Member { pod: member.pod, leaving, service: given(member.service) })
    };
    Ok(Role {
        name: role.name,
        service_type: word(role.service_type).unwrap_or_default(),
        ports: role.ports.into_iter().map(port).collect(),
        labels: role.labels,
        annotations: role.annotations,
        members: role.members.into_iter().enumerate().map(member).collect::<Result<_>>()?,
    })
}

pub fn load_balancer(request: pb::SyncLoadBalancerRequest) -> Result<LoadBalancerRequest> {
    let key = load_balancer::key(Namespace::new(request.namespace)?, &request.address)?;
    let app = optional_app(request.app, pb::LabelScheme::Unspecified.into())?;
    let protection = Protection::new(request.protect, &request.allow)?;
    let intent = Intent { app, dry_run: request.dry_run, adopt: request.adopt, protection, ..Intent::default() };
    let recipe = load_balancer::Request {
        selector: request.selector,
        public_ports: request.public_ports,
        mesh_ports: request.mesh_ports,
        owners: owners(request.owner_references),
    };
    let definition = if request.destroy { None } else { Some(load_balancer::expand(&key, recipe)?) };
    Ok(LoadBalancerRequest { key, definition, intent })
}
