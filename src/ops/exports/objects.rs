//! Makes a Service's ServiceExport, whatever an earlier one has left behind.

use crate::{
    call::Call,
    cluster::{Fault, Fence},
    model::{
        error::{Error, Reason, Result},
        export::ServiceExport,
        service::Service,
    },
    ops::base::{Backoff, Base},
};

/// Returns the export of `service`, or a terminating one that is in its way. A new one takes over the settings of
/// `earlier`.
pub async fn ensure_export(
    base: &Base,
    call: &Call,
    service: &Service,
    earlier: Option<&ServiceExport>,
) -> Result<ServiceExport> {
    let key = service.key();
    let mut backoff = Backoff::default();
    loop {
        let attempt = match base.cluster.get_export(call, &key).await? {
            None => base.cluster.create_export(call, &ServiceExport::owned_by(service, earlier)).await,
            Some(export) if export.is_left_over(service) && !export.metadata.is_terminating() => {
                // Unless it is our read of the Service that is out of date.
                if base.existing(call, &key).await?.metadata.uid != service.metadata.uid {
                    return Err(Fault::Conflict.into());
                }
                base.cluster.delete_export(call, Fence(&export.metadata)).await.and(Err(Fault::Gone))
            }
            Some(export) => Ok(export),
        };
        match attempt {
            Ok(export) => return Ok(export),
            Err(Fault::Failed(error)) => return Err(error),
            Err(_look_again) => backoff.pause(call, &key).await?,
        }
    }
}

pub fn held(export: &ServiceExport) -> Error {
    let key = export.metadata.key();
    let finalizers = export.metadata.finalizers.join(", ");
    let message = format!("an earlier export of {key} is being deleted, and is held by the finalizers {finalizers}");
    Error::new(Reason::ExportPending, message)
}
