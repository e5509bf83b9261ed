//! Requests about exports.

use super::{duration, given, key};
use crate::{
    model::{error::Result, export::Proof, names},
    ops::exports::ExportRequest,
    pb,
};

pub fn export(request: pb::ExportServiceRequest) -> Result<ExportRequest> {
    let key = key(request.namespace, request.name)?;
    let cluster_id = given(request.cluster_id);
    if let Some(id) = &cluster_id {
        names::field("cluster_id", names::dns_label(id))?;
    }
    Ok(ExportRequest {
        key,
        cluster_id,
        timeout: duration("timeout", request.timeout)?,
        skip_dns: request.skip_dns,
        proof: match request.require_confirmed {
            None => Proof::AnySign,
            Some(true) => Proof::Confirmation,
            Some(false) => Proof::None,
        },
    })
}
