//! One handler for each RPC.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Handlers, decode, encode, generated::service_ops_server::ServiceOps, recipes};
use crate::{
    cluster::Paging,
    model::{
        batch::{Batch, BatchOptions},
        error::{Error, Result},
        limits, load_balancer,
        manifest::Manifest,
        members,
        names::{self, Namespace},
        plan::Intent,
    },
    ops::{DeleteOne, Deletion, ExportOptions},
    pb::{self, ensure_service_request::Source},
};

type Answer<T> = Result<Response<T>, Status>;

const NO_WAIT: Duration = Duration::ZERO;
const EXPORT_TIMEOUT: Duration = Duration::from_secs(100);
const PAGE_SIZE: usize = 100;
const LARGEST_PAGE: usize = 1_000;
const PAGE_TOKEN_BYTES: usize = 2_048;

/// How long a request asks to wait. A bad value is reported later, with the request's other fields.
fn waits(duration: Option<prost_types::Duration>, default: Duration) -> Duration {
    decode::duration("", duration, default).unwrap_or_default()
}

#[tonic::async_trait]
impl ServiceOps for Handlers {
    async fn ensure_service(&self, request: Request<pb::EnsureServiceRequest>) -> Answer<pb::EnsureServiceResponse> {
        self.unary("EnsureService", request, NO_WAIT, async |cx, r| {
            let app = decode::optional_app(r.app, r.label_scheme)?;
            let intent =
                Intent { app, dry_run: r.dry_run, update_only: r.update_only, adopt: r.adopt, recreate: r.recreate };
            let definition = match r.source {
                Some(Source::Service(service)) => {
                    decode::definition(&Namespace::new(r.namespace)?, service, "service".into())?
                }
                Some(Source::Manifest(text)) => {
                    cx.ops.read_manifest(text, decode::optional_namespace(r.namespace)?).await?.only_service()?
                }
                None => return Err(Error::invalid("service", "is required, or else manifest").into()),
            };
            let result = cx.ops.ensure(&cx.call, &definition, &intent).await?;
            Ok(pb::EnsureServiceResponse { result: cx.result(result, r.dry_run).await })
        })
        .await
    }

    async fn get_service(&self, request: Request<pb::GetServiceRequest>) -> Answer<pb::GetServiceResponse> {
        self.unary("GetService", request, NO_WAIT, async |cx, r| {
            let service = cx.ops.get(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            Ok(pb::GetServiceResponse { manifest: service.to_json().to_string(), service: cx.service(service).await })
        })
        .await
    }

    async fn delete_service(&self, request: Request<pb::DeleteServiceRequest>) -> Answer<pb::DeleteServiceResponse> {
        let waits = waits(request.get_ref().wait, NO_WAIT);
        self.unary("DeleteService", request, waits, async |cx, r| {
            let (key, app) = (decode::key(r.namespace, r.name)?, decode::optional_app(r.app, r.label_scheme)?);
            let how = decode::deletion(r.dry_run, r.wait, &r.propagation_policy)?;
            let result = cx
                .ops
                .delete(
                    &cx.call,
                    &DeleteOne { key, uid: decode::given(r.uid), app, force: r.force, force_flag: "force" },
                    how,
                )
                .await?;
            Ok(pb::DeleteServiceResponse { result: cx.result(result, r.dry_run).await })
        })
        .await
    }

    async fn ensure_app_services(
        &self,
        request: Request<pb::EnsureAppServicesRequest>,
    ) -> Answer<pb::EnsureAppServicesResponse> {
        self.unary("EnsureAppServices", request, NO_WAIT, async |cx, r| {
            let app = decode::app(r.app, r.label_scheme)?;
            let Manifest { namespace, definitions, warnings } = match (r.manifest.is_empty(), r.services.is_empty()) {
                (true, _) => decode::definitions(Namespace::new(r.namespace)?, r.services)?,
                (false, true) => cx.ops.read_manifest(r.manifest, decode::optional_namespace(r.namespace)?).await?,
                (false, false) => {
                    return Err(Error::invalid("manifest", "cannot be given together with services").into());
                }
            };
            let intent = Intent { dry_run: r.dry_run, adopt: r.adopt, recreate: r.recreate, ..Intent::default() };
            let options =
                BatchOptions { annotations: r.annotations, reserved: r.reserved_names, prune: r.prune, intent };
            let results = cx.ops.ensure_app(&cx.call, Batch::new(namespace, app, definitions, options)?).await?;
            Ok(pb::EnsureAppServicesResponse { results: cx.results(results, r.dry_run).await, warnings })
        })
        .await
    }

    async fn find_app_service(
        &self,
        request: Request<pb::FindAppServiceRequest>,
    ) -> Answer<pb::FindAppServiceResponse> {
        self.unary("FindAppService", request, NO_WAIT, async |cx, r| {
            let (namespace, app) = (Namespace::new(r.namespace)?, decode::app(r.app, r.label_scheme)?);
            let service = cx.ops.find(&cx.call, &namespace, &app, r.allow_stale).await?;
            Ok(pb::FindAppServiceResponse { service: cx.service(service).await })
        })
        .await
    }

    async fn list_app_services(
        &self,
        request: Request<pb::ListAppServicesRequest>,
    ) -> Answer<pb::ListAppServicesResponse> {
        self.unary("ListAppServices", request, NO_WAIT, async |cx, r| {
            let (namespace, app) = (Namespace::new(r.namespace)?, decode::app(r.app, r.label_scheme)?);
            let size = usize::try_from(r.page_size).map_err(|_| Error::invalid("page_size", "must not be negative"))?;
            if r.page_token.len() > PAGE_TOKEN_BYTES {
                return Err(Error::invalid("page_token", "is not one that svcops gave out").into());
            }
            let paging = Paging {
                limit: Some(if size == 0 { PAGE_SIZE } else { size.min(LARGEST_PAGE) }),
                token: &r.page_token,
            };
            let page = cx.ops.list(&cx.call, &namespace, &app, paging).await?;
            Ok(pb::ListAppServicesResponse { services: cx.services(page.services).await, next_page_token: page.next })
        })
        .await
    }

    async fn delete_app_services(
        &self,
        request: Request<pb::DeleteAppServicesRequest>,
    ) -> Answer<pb::DeleteAppServicesResponse> {
        let waits = waits(request.get_ref().wait, NO_WAIT);
        self.unary("DeleteAppServices", request, waits, async |cx, r| {
            let (namespace, app) = (Namespace::new(r.namespace)?, decode::app(r.app, r.label_scheme)?);
            let how = decode::deletion(r.dry_run, r.wait, &r.propagation_policy)?;
            let results = cx.ops.delete_app(&cx.call, &namespace, &app, how).await?;
            Ok(pb::DeleteAppServicesResponse { results: cx.results(results, r.dry_run).await })
        })
        .await
    }

    async fn await_ready(&self, request: Request<pb::AwaitReadyRequest>) -> Answer<pb::AwaitReadyResponse> {
        self.unary("AwaitReady", request, limits::TIMEOUT, async |cx, r| {
            let options = decode::wait(decode::key(r.namespace, r.name)?, r.timeout, r.policy, false)?;
            let mut wait = Box::pin(cx.ops.wait(&cx.call, options)).await?;
            Ok(pb::AwaitReadyResponse { readiness: cx.step(&mut wait).await?.0 })
        })
        .await
    }

    type WatchReadinessStream = BoxStream<'static, Result<pb::WatchReadinessResponse, Status>>;

    async fn watch_readiness(&self, request: Request<pb::WatchReadinessRequest>) -> Answer<Self::WatchReadinessStream> {
        let verdicts = self.streaming("WatchReadiness", request, |r| {
            decode::wait(decode::key(r.namespace, r.name)?, r.timeout, r.policy, true)
        });
        Ok(Response::new(verdicts.await?.map_ok(|readiness| pb::WatchReadinessResponse { readiness }).boxed()))
    }

    async fn check_readiness(&self, request: Request<pb::CheckReadinessRequest>) -> Answer<pb::CheckReadinessResponse> {
        self.unary("CheckReadiness", request, NO_WAIT, async |cx, r| {
            let readiness =
                cx.ops.check_readiness(&cx.call, decode::key(r.namespace, r.name)?, decode::policy(r.policy)?).await?;
            Ok(pb::CheckReadinessResponse { readiness: cx.readiness(&readiness).await })
        })
        .await
    }

    async fn export_service(&self, request: Request<pb::ExportServiceRequest>) -> Answer<pb::ExportServiceResponse> {
        let waits = waits(request.get_ref().timeout, EXPORT_TIMEOUT);
        self.unary("ExportService", request, waits, async |cx, r| {
            let (key, cluster_id) = (decode::key(r.namespace, r.name)?, decode::given(r.cluster_id));
            cluster_id.iter().try_for_each(|id| names::field("cluster_id", names::dns_label(id)))?;
            let options = ExportOptions {
                key,
                cluster_id,
                timeout: decode::duration("timeout", r.timeout, EXPORT_TIMEOUT)?,
                skip_dns: r.skip_dns,
            };
            let (export, warnings) = cx.ops.export(&cx.call, &options).await?;
            Ok(pb::ExportServiceResponse { export: Some(encode::export(export)), warnings })
        })
        .await
    }

    async fn get_export(&self, request: Request<pb::GetExportRequest>) -> Answer<pb::GetExportResponse> {
        self.unary("GetExport", request, NO_WAIT, async |cx, r| {
            let export = cx.ops.get_export(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            Ok(pb::GetExportResponse { export: Some(encode::export(export)) })
        })
        .await
    }

    async fn unexport_service(
        &self,
        request: Request<pb::UnexportServiceRequest>,
    ) -> Answer<pb::UnexportServiceResponse> {
        self.unary("UnexportService", request, NO_WAIT, async |cx, r| {
            let outcome = cx.ops.unexport(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            Ok(pb::UnexportServiceResponse { outcome: encode::outcome(outcome).into() })
        })
        .await
    }

    async fn sync_member_services(
        &self,
        request: Request<pb::SyncMemberServicesRequest>,
    ) -> Answer<pb::SyncMemberServicesResponse> {
        self.unary("SyncMemberServices", request, NO_WAIT, async |cx, r| {
            let (dry_run, adopt) = (r.dry_run, r.adopt);
            let expansion = members::expand(recipes::members(r)?)?;
            let intent = Intent { app: Some(expansion.app.clone()), dry_run, adopt, ..Intent::default() };
            let results = cx.ops.sync_members(&cx.call, &expansion, &intent).await?;
            let mut results = cx.results(results, dry_run).await.into_iter();
            Ok(pb::SyncMemberServicesResponse {
                headless: results.next(),
                members: expansion.members.into_iter().map(|member| member.pod).zip(results.by_ref()).collect(),
                pruned: results.collect(),
            })
        })
        .await
    }

    async fn sync_load_balancer(
        &self,
        request: Request<pb::SyncLoadBalancerRequest>,
    ) -> Answer<pb::SyncLoadBalancerResponse> {
        self.unary("SyncLoadBalancer", request, NO_WAIT, async |cx, r| {
            let (key, app) =
                (load_balancer::key(Namespace::new(r.namespace)?, &r.address)?, decode::optional_app(r.app, 0)?);
            let result = if r.destroy {
                let how = Deletion { dry_run: r.dry_run, ..Deletion::default() };
                cx.ops
                    .delete(&cx.call, &DeleteOne { key, uid: None, app, force: r.adopt, force_flag: "adopt" }, how)
                    .await?
            } else {
                let owners = decode::owners(r.owner_references);
                let request = load_balancer::Request {
                    selector: r.selector,
                    public_ports: r.public_ports,
                    mesh_ports: r.mesh_ports,
                    owners,
                };
                let intent = Intent { app, dry_run: r.dry_run, adopt: r.adopt, ..Intent::default() };
                cx.ops.ensure(&cx.call, &load_balancer::expand(&key, request)?, &intent).await?
            };
            let serving = result.service.as_ref().filter(|_| !r.destroy);
            let node = cx.ops.site(&cx.call, serving).await.node;
            let addresses = serving.map(|service| load_balancer::addresses(service, &node)).unwrap_or_default();
            Ok(pb::SyncLoadBalancerResponse { result: cx.result(result, r.dry_run).await, addresses })
        })
        .await
    }
}
