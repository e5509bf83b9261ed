//! Requests about an app's Services.

use super::{app, cutover::cutover, deletion, group, manifest, service::definition};
use crate::{
    model::{
        ensure::{batch::BatchOptions, keep::Keep, plan::Intent, risks::Protection},
        error::{Error, Result},
        manifest::Manifest,
        names::Namespace,
    },
    ops::{
        base::Source,
        finds::{FindRequest, ListRequest},
        writes::{DeleteAppRequest, EnsureAppRequest},
    },
    pb,
};

const PAGE_TOKEN_BYTES: usize = 2_048;

pub fn ensure(request: pb::EnsureAppServicesRequest) -> Result<EnsureAppRequest> {
    let app = app(request.app, request.label_scheme)?;
    let source = if request.manifest.is_empty() {
        let namespace = Namespace::new(request.namespace)?;
        let each = |(i, service)| definition(&namespace, service, format!("services[{i}]"));
        let definitions = request.services.into_iter().enumerate().map(each).collect::<Result<_>>()?;
        Source::Typed(Manifest::of_definitions(namespace, definitions))
    } else if request.services.is_empty() {
        Source::Manifest(manifest(request.manifest, request.namespace, request.all_namespaces)?)
    } else {
        return Err(Error::invalid("manifest", "cannot be given together with services"));
    };
    let intent = Intent {
        dry_run: request.dry_run,
        adopt: request.adopt,
        recreate: request.recreate,
        keep: Keep::parse_all(&request.keep)?,
        protection: Protection::new(request.protect, &request.allow)?,
        is_cutover: request.cutover.is_some(),
        ..Intent::default()
    };
    let options = BatchOptions {
        annotations: request.annotations,
        reserved: request.reserved_names,
        prune: request.prune,
        intent,
    };
    Ok(EnsureAppRequest { app, source, options, cutover: request.cutover.map(cutover).transpose()? })
}

pub fn find(request: pb::FindAppServiceRequest) -> Result<FindRequest> {
    Ok(FindRequest {
        namespace: Namespace::new(request.namespace)?,
        group: group("", request.app, request.label_scheme, request.selector)?,
        allow_stale: request.allow_stale,
        routes: request.routes,
    })
}

pub fn list(request: pb::ListAppServicesRequest) -> Result<ListRequest> {
    let namespace = Namespace::new(request.namespace)?;
    let group = group("", request.app, request.label_scheme, request.selector)?;
    let page_size =
        usize::try_from(request.page_size).map_err(|_| Error::invalid("page_size", "must not be negative"))?;
    if request.page_token.len() > PAGE_TOKEN_BYTES {
        return Err(Error::invalid("page_token", "is not one that svcops gave out"));
    }
    Ok(ListRequest {
        namespace,
        group,
        page_size: (page_size > 0).then_some(page_size),
        page_token: request.page_token,
    })
}

pub fn delete(request: pb::DeleteAppServicesRequest) -> Result<DeleteAppRequest> {
    Ok(DeleteAppRequest {
        namespace: Namespace::new(request.namespace)?,
        app: app(request.app, request.label_scheme)?,
        how: deletion(request.dry_run, request.wait, &request.propagation_policy)?,
    })
}
