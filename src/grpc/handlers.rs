//! One handler for each RPC: decode the request, call one operation, encode its answer.

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{
    Handlers,
    decode::{self, readiness},
    encode,
    generated::service_ops_server::ServiceOps,
};
use crate::pb;

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ServiceOps for Handlers {
    async fn ensure_service(&self, request: Request<pb::EnsureServiceRequest>) -> Reply<pb::EnsureServiceResponse> {
        self.writing("EnsureService", request, async |cx, r| {
            let ensured = cx.ops.writes.ensure(&cx.call, decode::ensure::ensure(r)?).await?;
            Ok(pb::EnsureServiceResponse { result: encode::ensured(ensured).pop() })
        })
        .await
    }

    async fn get_service(&self, request: Request<pb::GetServiceRequest>) -> Reply<pb::GetServiceResponse> {
        self.unary(request, async |cx, r| {
            let service = cx.ops.finds.get(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            let manifest = service.value.to_json().to_string();
            Ok(pb::GetServiceResponse { manifest, service: Some(encode::service(service)) })
        })
        .await
    }

    async fn delete_service(&self, request: Request<pb::DeleteServiceRequest>) -> Reply<pb::DeleteServiceResponse> {
        self.writing("DeleteService", request, async |cx, r| {
            let result = cx.ops.writes.delete(&cx.call, decode::ensure::delete(r)?).await?;
            Ok(pb::DeleteServiceResponse { result: Some(encode::result(result)) })
        })
        .await
    }

    async fn ensure_app_services(
        &self,
        request: Request<pb::EnsureAppServicesRequest>,
    ) -> Reply<pb::EnsureAppServicesResponse> {
        self.writing("EnsureAppServices", request, async |cx, r| {
            let app = cx.ops.writes.ensure_app(&cx.call, decode::apps::ensure(r)?).await?;
            Ok(pb::EnsureAppServicesResponse { results: encode::ensured(app.ensured), warnings: app.warnings })
        })
        .await
    }

    async fn find_app_service(&self, request: Request<pb::FindAppServiceRequest>) -> Reply<pb::FindAppServiceResponse> {
        self.unary(request, async |cx, r| {
            let found = cx.ops.finds.find(&cx.call, decode::apps::find(r)?).await?;
            Ok(pb::FindAppServiceResponse {
                service: Some(encode::service(found.service)),
                routes: encode::routes(found.routes),
                warnings: encode::findings(found.warnings),
            })
        })
        .await
    }

    async fn list_app_services(
        &self,
        request: Request<pb::ListAppServicesRequest>,
    ) -> Reply<pb::ListAppServicesResponse> {
        self.unary(request, async |cx, r| {
            let page = cx.ops.finds.list(&cx.call, decode::apps::list(r)?).await?;
            let services = page.items.into_iter().map(encode::service).collect();
            Ok(pb::ListAppServicesResponse { services, next_page_token: page.next })
        })
        .await
    }

    type WatchServicesStream = BoxStream<'static, Result<pb::WatchServicesResponse, Status>>;

    async fn watch_services(&self, request: Request<pb::WatchServicesRequest>) -> Reply<Self::WatchServicesStream> {
        let pages = self
            .paging(request, async |cx, r| Ok(cx.ops.catalogues.open(&cx.call, decode::catalogue::watch(r)?).await?));
        Ok(Response::new(pages.await?.map_ok(encode::catalogue_page).boxed()))
    }

    async fn delete_app_services(
        &self,
        request: Request<pb::DeleteAppServicesRequest>,
    ) -> Reply<pb::DeleteAppServicesResponse> {
        self.writing("DeleteAppServices", request, async |cx, r| {
            let results = cx.ops.writes.delete_app(&cx.call, decode::apps::delete(r)?).await?;
            Ok(pb::DeleteAppServicesResponse { results: encode::results(results) })
        })
        .await
    }

    async fn await_ready(&self, request: Request<pb::AwaitReadyRequest>) -> Reply<pb::AwaitReadyResponse> {
        self.unary(request, async |cx, r| {
            let request = readiness::wait(readiness::one(r.namespace, r.name, r.policy)?, r.timeout)?;
            Ok(pb::AwaitReadyResponse {
                readiness: encode::verdicts(cx.ops.waits.await_ready(&cx.call, request).await?).pop(),
            })
        })
        .await
    }

    type WatchReadinessStream = BoxStream<'static, Result<pb::WatchReadinessResponse, Status>>;

    async fn watch_readiness(&self, request: Request<pb::WatchReadinessRequest>) -> Reply<Self::WatchReadinessStream> {
        let verdicts = self.streaming(request, async |cx, r| {
            cx.ops
                .waits
                .watch_readiness(&cx.call, readiness::wait(readiness::one(r.namespace, r.name, r.policy)?, r.timeout)?)
                .await
        });
        let encode = |verdicts| pb::WatchReadinessResponse { readiness: encode::verdicts(verdicts).pop() };
        Ok(Response::new(verdicts.await?.map_ok(encode).boxed()))
    }

    async fn check_readiness(&self, request: Request<pb::CheckReadinessRequest>) -> Reply<pb::CheckReadinessResponse> {
        self.unary(request, async |cx, r| {
            let (scope, policy) = readiness::one(r.namespace, r.name, r.policy)?;
            let verdicts = cx.ops.waits.check_readiness(&cx.call, scope, policy).await?;
            Ok(pb::CheckReadinessResponse { readiness: encode::verdicts(verdicts).pop() })
        })
        .await
    }

    async fn await_all_ready(&self, request: Request<pb::AwaitAllReadyRequest>) -> Reply<pb::AwaitAllReadyResponse> {
        self.unary(request, async |cx, r| {
            let request = readiness::wait(readiness::set(r.namespace, r.services, r.policy)?, r.timeout)?;
            Ok(pb::AwaitAllReadyResponse {
                services: encode::verdicts(cx.ops.waits.await_ready(&cx.call, request).await?),
            })
        })
        .await
    }

    type WatchAllReadinessStream = BoxStream<'static, Result<pb::WatchAllReadinessResponse, Status>>;

    async fn watch_all_readiness(
        &self,
        request: Request<pb::WatchAllReadinessRequest>,
    ) -> Reply<Self::WatchAllReadinessStream> {
        let verdicts = self.streaming(request, async |cx, r| {
            cx.ops
                .waits
                .watch_readiness(
                    &cx.call,
                    readiness::wait(readiness::set(r.namespace, r.services, r.policy)?, r.timeout)?,
                )
                .await
        });
        let encode = |verdicts| pb::WatchAllReadinessResponse { services: encode::verdicts(verdicts) };
        Ok(Response::new(verdicts.await?.map_ok(encode).boxed()))
    }

    async fn check_all_readiness(
        &self,
        request: Request<pb::CheckAllReadinessRequest>,
    ) -> Reply<pb::CheckAllReadinessResponse> {
        self.unary(request, async |cx, r| {
            let verdicts = if r.all_namespaces {
                let (set, policy) = readiness::everywhere(r)?;
                cx.ops.waits.check_everywhere(&cx.call, set, policy).await?
            } else {
                let (scope, policy) = readiness::set(r.namespace, r.services, r.policy)?;
                cx.ops.waits.check_readiness(&cx.call, scope, policy).await?
            };
            Ok(pb::CheckAllReadinessResponse { services: encode::verdicts(verdicts) })
        })
        .await
    }

    async fn export_service(&self, request: Request<pb::ExportServiceRequest>) -> Reply<pb::ExportServiceResponse> {
        self.unary(request, async |cx, r| {
            let exported = cx.ops.exports.export(&cx.call, decode::export::export(r)?).await?;
            Ok(pb::ExportServiceResponse { export: Some(encode::export(exported.export)), warnings: exported.warnings })
        })
        .await
    }

    async fn get_export(&self, request: Request<pb::GetExportRequest>) -> Reply<pb::GetExportResponse> {
        self.unary(request, async |cx, r| {
            let export = cx.ops.exports.get_export(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            Ok(pb::GetExportResponse { export: Some(encode::export(export)) })
        })
        .await
    }

    async fn unexport_service(
        &self,
        request: Request<pb::UnexportServiceRequest>,
    ) -> Reply<pb::UnexportServiceResponse> {
        self.unary(request, async |cx, r| {
            let outcome = cx.ops.exports.unexport(&cx.call, &decode::key(r.namespace, r.name)?).await?;
            Ok(pb::UnexportServiceResponse { outcome: encode::outcome(outcome).into() })
        })
        .await
    }

    async fn sync_member_services(
        &self,
        request: Request<pb::SyncMemberServicesRequest>,
    ) -> Reply<pb::SyncMemberServicesResponse> {
        self.writing("SyncMemberServices", request, async |cx, r| {
            let synced = cx.ops.writes.sync_members(&cx.call, decode::recipes::members(r)?).await?;
            Ok(pb::SyncMemberServicesResponse {
                headless: synced.headless.map(encode::result),
                members: synced.members.into_iter().map(|(pod, result)| (pod, encode::result(result))).collect(),
                pruned: encode::results(synced.pruned),
            })
        })
        .await
    }

    async fn sync_load_balancer(
        &self,
        request: Request<pb::SyncLoadBalancerRequest>,
    ) -> Reply<pb::SyncLoadBalancerResponse> {
        self.writing("SyncLoadBalancer", request, async |cx, r| {
            let synced = cx.ops.writes.sync_load_balancer(&cx.call, decode::recipes::load_balancer(r)?).await?;
            Ok(pb::SyncLoadBalancerResponse {
                result: Some(encode::result(synced.result)),
                addresses: synced.addresses,
            })
        })
        .await
    }
}
