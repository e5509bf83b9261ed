//! The request of WatchServices.

use super::selector;
use crate::{
    model::{
        error::{Error, Result},
        names::Namespace,
    },
    ops::catalogue::CatalogueRequest,
    pb,
};

pub fn watch(request: pb::WatchServicesRequest) -> Result<CatalogueRequest> {
    if request.all_namespaces && !request.namespace.is_empty() {
        return Err(Error::invalid("all_namespaces", "cannot be given together with a namespace"));
    }
    Ok(CatalogueRequest {
        namespace: (!request.all_namespaces).then(|| Namespace::new(request.namespace)).transpose()?,
        labels: selector("selector", request.selector)?,
    })
}
