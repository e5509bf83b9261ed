//! Requests about one Service.

use super::{cutover::cutover, deletion, given, key, manifest, optional_app, service::definition};
use crate::{
    model::{
        ensure::{keep::Keep, plan::Intent, risks::Protection},
        error::{Error, Result},
        names::Namespace,
    },
    ops::{
        base::Source,
        writes::{DeleteRequest, EnsureRequest, Force},
    },
    pb::{self, ensure_service_request},
};

pub fn ensure(request: pb::EnsureServiceRequest) -> Result<EnsureRequest> {
    let intent = Intent {
        app: optional_app(request.app, request.label_scheme)?,
        dry_run: request.dry_run,
        update_only: request.update_only,
        adopt: request.adopt,
        recreate: request.recreate,
        keep: Keep::parse_all(&request.keep)?,
        protection: Protection::new(request.protect, &request.allow)?,
        expected_version: given(request.expected_version),
        known_version: given(request.known_version).map(|text| known_version(&text)).transpose()?,
        is_cutover: request.cutover.is_some(),
    };
    let source = match request.source {
        Some(ensure_service_request::Source::Service(service)) => {
            Source::Typed(definition(&Namespace::new(request.namespace)?, service, "service".into())?.into())
        }
        Some(ensure_service_request::Source::Manifest(text)) => {
            Source::Manifest(manifest(text, request.namespace, false)?)
        }
        None => return Err(Error::invalid("service", "is required, or else manifest")),
    };
    Ok(EnsureRequest { source, intent, cutover: request.cutover.map(cutover).transpose()? })
}

fn known_version(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Error::invalid("known_version", "must be the resource_version of an earlier result"))
}

pub fn delete(request: pb::DeleteServiceRequest) -> Result<DeleteRequest> {
    Ok(DeleteRequest {
        key: key(request.namespace, request.name)?,
        uid: given(request.uid),
        app: optional_app(request.app, request.label_scheme)?,
        force: Force { is_set: request.force, flag: "force" },
        how: deletion(request.dry_run, request.wait, &request.propagation_policy)?,
    })
}
