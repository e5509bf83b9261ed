//! Decodes the recipes' requests.

use serde_json::Value;

use super::decode;
use crate::{
    model::{
        error::{Error, Result},
        members::{Member, Request, Role},
        names::Namespace,
        ownership::{App, Scheme},
    },
    pb::{self, MemberState},
};

pub fn members(request: pb::SyncMemberServicesRequest) -> Result<Request> {
    Ok(Request {
        namespace: Namespace::new(request.namespace)?,
        app: App::new(request.app, Scheme::Svcops)?,
        headless_name: decode::given(request.headless_name),
        selector: request.selector,
        roles: request.roles.into_iter().enumerate().map(role).collect::<Result<_>>()?,
        labels: request.labels,
        annotations: request.annotations,
        owners: decode::owners(request.owner_references),
        prune: request.prune,
    })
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
        Ok(Member { pod: member.pod, leaving, service: decode::given(member.service) })
    };
    Ok(Role {
        name: role.name,
        service_type: role.service_type,
        ports: if let Value::Array(ports) = decode::ports(role.ports) { ports } else { Vec::new() },
        labels: role.labels,
        annotations: role.annotations,
        members: role.members.into_iter().enumerate().map(member).collect::<Result<_>>()?,
    })
}
