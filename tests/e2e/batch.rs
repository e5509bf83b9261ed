//! EnsureAppServices.

use svcops::pb::{self, LabelScheme, Outcome::*};
use tonic::{Code, Status};

use crate::{manifests::WEB, support::*};

on_both!(
    an_unchanged_batch_costs_one_list,
    app_wide_annotations_yield_to_a_services_own,
    every_check_comes_before_the_first_write,
    prune_spares_helpers_reserved_names_and_other_tools_services,
    a_near_miss_in_a_manifest_prunes_nothing,
    a_batch_that_fails_midway_leaves_no_creation_behind,
    a_batch_is_rolled_back_even_if_the_caller_hangs_up,
);

fn plain(names: &[&str]) -> Vec<pb::ServiceDefinition> {
    names.iter().map(|name| service(name, "ClusterIP")).collect()
}

impl World {
    pub async fn batch(
        &self,
        services: Vec<pb::ServiceDefinition>,
        edit: impl FnOnce(&mut pb::EnsureAppServicesRequest),
    ) -> Result<Vec<pb::ServiceResult>, Status> {
        let mut request = pb::EnsureAppServicesRequest {
            namespace: self.ns.clone(),
            app: "web".into(),
            services,
            ..Default::default()
        };
        edit(&mut request);
        Ok(self.client().ensure_app_services(request).await?.into_inner().results)
    }
}

async fn an_unchanged_batch_costs_one_list(w: World) {
    let names: Vec<String> = (0..100).rev().map(|n| format!("s{n}")).collect();
    let services: Vec<_> = names.iter().map(|name| service(name, "ClusterIP")).collect();
    for (outcome, dry_run, writes) in [(Created, true, 0), (Created, false, 100)] {
        let results = w.batch(services.clone(), |r| r.dry_run = dry_run).await.unwrap();
        assert_eq!(outcomes(&results), names.iter().map(|name| (name.as_str(), outcome)).collect::<Vec<_>>());
        assert_eq!(w.count().await.1, writes);
    }
    assert!(w.batch(services, |r| r.prune = true).await.unwrap().iter().all(|result| result.outcome() == Unchanged));
    assert_eq!(w.count().await, (1, 0));
}

async fn app_wide_annotations_yield_to_a_services_own(w: World) {
    let services = || vec![service("a", "ClusterIP"), service("b", "ClusterIP").annotated("team=own")];
    let results = w.batch(services(), |r| r.annotations = map("team=shared")).await.unwrap();
    assert_eq!([&results[0].live().annotations["team"], &results[1].live().annotations["team"]], ["shared", "own"]);
    assert_eq!(outcomes(&w.batch(services(), |_| ()).await.unwrap()), [("a", Updated), ("b", Unchanged)]);
    bad_field(w.batch(services(), |r| r.annotations = map("a b=1")).await, "annotations[a b]");
}

async fn every_check_comes_before_the_first_write(w: World) {
    w.insert("theirs", "svcops/app=db").await;
    let with = |last| [plain(&["a", "b"]), vec![last]].concat();
    let reserved = w.batch(plain(&["a", "b"]), |r| r.reserved_names = vec!["b".into()]).await;
    refused(reserved, Code::InvalidArgument, "RESERVED_NAME", "services[1].name");
    bad_field(w.batch(plain(&["a", "b", "a"]), |_| ()).await, "services[2].name");
    let pinned = |name| service(name, "NodePort").with(|s| s.ports[0].node_port = 30_001);
    bad_field(w.batch(vec![pinned("a"), pinned("b")], |_| ()).await, "services[1].spec.ports");
    refused(
        w.batch(with(service("theirs", "ClusterIP")), |_| ()).await,
        Code::FailedPrecondition,
        "NOT_OWNED",
        "nothing was written",
    );
    let only_the_cluster_refuses = web("ClusterIP").with(|s| s.traffic_distribution = "Sideways".into());
    bad_field(w.batch(with(only_the_cluster_refuses), |_| ()).await, "services[2].spec.trafficDistribution");
    bad_field(w.batch(plain(&["a"]), |r| r.manifest = WEB.into()).await, "manifest");
    bad_field(w.batch(Vec::new(), |r| r.prune = true).await, "prune");
    let empty = pb::EnsureAppServicesRequest { namespace: w.ns.clone(), app: "web".into(), ..Default::default() };
    assert!(w.client().ensure_app_services(empty).await.unwrap().into_inner().warnings[0].contains("are empty"));
    assert_eq!(w.count().await.1, 0);

    let adopted = w.batch(plain(&["theirs"]), |r| r.adopt = true).await.unwrap();
    let recreated = w.batch(vec![service("theirs", "headless")], |r| r.recreate = true).await.unwrap();
    assert_eq!((adopted[0].outcome(), recreated[0].outcome()), (Updated, Recreated));
}

async fn prune_spares_helpers_reserved_names_and_other_tools_services(w: World) {
    w.insert("helm", "app.kubernetes.io/name=web,app.kubernetes.io/managed-by=Helm").await;
    w.insert("member", "app.kubernetes.io/name=web,app.kubernetes.io/managed-by=juju,svcops/recipe=member").await;
    w.batch(plain(&["kept", "old", "reserved", "web-endpoints"]), |r| r.set_label_scheme(LabelScheme::Juju))
        .await
        .unwrap();
    for dry_run in [true, false] {
        let results = w.batch(plain(&["new", "kept"]), |r| {
            (r.prune, r.dry_run, r.reserved_names) = (true, dry_run, vec!["reserved".into()]);
            r.set_label_scheme(LabelScheme::Juju);
        });
        assert_eq!(outcomes(&results.await.unwrap()), [("new", Created), ("kept", Unchanged), ("old", Deleted)]);
        assert_eq!(w.read("old").await.is_some(), dry_run);
    }
    for name in ["helm", "member", "reserved", "web-endpoints"] {
        assert!(w.read(name).await.is_some(), "{name}");
    }
}

async fn a_near_miss_in_a_manifest_prunes_nothing(w: World) {
    let manifest = |kind: &str| format!("{WEB}---\n{}", WEB.replace("web", "db").replace("Service", kind));
    w.batch(Vec::new(), |r| r.manifest = manifest("Service")).await.unwrap();
    let result = w.batch(Vec::new(), |r| (r.manifest, r.prune) = (manifest("service"), true)).await;
    refused(result, Code::InvalidArgument, "INVALID_MANIFEST", "did you mean Service?");
    assert_eq!(w.names().await, ["db", "web"]);
}

async fn a_batch_that_fails_midway_leaves_no_creation_behind(w: World) {
    w.batch(plain(&["updated", "surplus"]), |_| ()).await.unwrap();
    w.set_quota(4).await;
    let services = [vec![service("updated", "ClusterIP").annotated("a=1")], plain(&["a", "b", "c"])].concat();
    let status = refused(
        w.batch(services, |r| r.prune = true).await,
        Code::ResourceExhausted,
        "QUOTA_EXCEEDED",
        "(2) were rolled back, but its changes to updated stay",
    );

    let mut results = detail::<pb::PartialResults>(&status).results;
    assert_eq!(results.iter().map(|result| result.name.as_str()).collect::<Vec<_>>(), ["updated", "a", "b", "c"]);
    results.sort_by_key(|result| result.outcome);
    assert_eq!(results.iter().map(pb::ServiceResult::outcome).collect::<Vec<_>>(), [Updated, Deleted, Deleted, Failed]);
    assert_eq!(results[3].error.as_ref().unwrap().reason, "QUOTA_EXCEEDED");
    assert_eq!(w.names().await, ["surplus", "updated"]);
}

async fn a_batch_is_rolled_back_even_if_the_caller_hangs_up(w: World) {
    w.set_quota(2).await;
    let over_quota = w.hold_creation("c").await;
    let midway = async {
        over_quota.reached().await;
        until("a and b exist", async || w.read("a").await.is_some() && w.read("b").await.is_some()).await;
    };
    w.hang_up("EnsureAppServices", w.batch(plain(&["a", "b", "c"]), |_| ()), midway).await;
    over_quota.release();
    // A shutdown waits for the work that goes on without its caller.
    let observer = w.replica(&[]).await;
    w.server.shutdown().await.unwrap();
    assert_eq!(observer.names().await, [""; 0]);
}
