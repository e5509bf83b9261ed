//! EnsureAppServices.

use futures::StreamExt;
use serde_json::json;
use svcops::pb::{self, LabelScheme, Outcome::*};
use tonic::{Code, Status};

use crate::{ensure::manifests::WEB, support::*};

on_both!(
    an_unchanged_batch_costs_one_list,
    app_wide_annotations_yield_to_a_services_own,
    every_check_comes_before_the_first_write,
    prune_spares_helpers_reserved_names_and_other_tools_services,
    a_near_miss_in_a_manifest_prunes_nothing,
    a_batch_that_fails_midway_deletes_nothing_and_names_its_creations,
    a_failing_batch_leaves_the_service_that_another_call_has_labelled,
    a_batch_is_finished_even_if_the_caller_hangs_up,
    the_command_lines_json_has_the_uids_of_a_failed_batchs_creations,
);
on_real!(no_service_is_lost_in_200_races_of_a_failing_batch_against_another_call);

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

async fn a_batch_that_fails_midway_deletes_nothing_and_names_its_creations(w: World) {
    w.batch(plain(&["updated", "surplus"]), |_| ()).await.unwrap();
    w.set_quota(4).await;
    let services = [vec![service("updated", "ClusterIP").annotated("a=1")], plain(&["a", "b", "c"])].concat();
    let result = w.batch(services.clone(), |r| r.prune = true).await;
    let status = refused(result, Code::ResourceExhausted, "QUOTA_EXCEEDED", "what was written stays");

    let mut results = detail::<pb::PartialResults>(&status).results;
    assert_eq!(results.iter().map(|result| result.name.as_str()).collect::<Vec<_>>(), ["updated", "a", "b", "c"]);
    results.sort_by_key(|result| result.outcome);
    assert_eq!(results.iter().map(pb::ServiceResult::outcome).collect::<Vec<_>>(), [Created, Created, Updated, Failed]);
    assert_eq!(results[3].error.as_ref().unwrap().reason, "QUOTA_EXCEEDED");
    for created in &results[..2] {
        assert_eq!(w.read(&created.name).await.unwrap()["metadata"]["uid"], created.live().uid);
    }
    assert_eq!(w.names().await.len(), 4);

    w.remove("surplus").await;
    eventually("repeating it finishes the work", async || w.batch(services.clone(), |_| ()).await.ok()).await;
    assert_eq!(w.names().await, ["a", "b", "c", "updated"]);
}

fn labelled(name: &str) -> pb::ServiceDefinition {
    pb::ServiceDefinition { labels: map("tier=front"), ..service(name, "ClusterIP") }
}

async fn a_failing_batch_leaves_the_service_that_another_call_has_labelled(w: World) {
    w.set_quota(1).await;
    let over_quota = w.hold_creation("next").await;
    let other = async {
        over_quota.reached().await;
        eventually("web exists", async || w.read("web").await).await;
        assert_eq!(w.ensure(labelled("web")).await.outcome(), Updated);
        over_quota.release();
    };
    let (result, ()) = tokio::join!(w.batch(plain(&["web", "next"]), |_| ()), other);
    refused(result, Code::ResourceExhausted, "QUOTA_EXCEEDED", "next");
    assert_eq!(w.read("web").await.expect("web was deleted")["metadata"]["labels"]["tier"], "front");
}

/// Each race has a namespace with room for one Service, and a batch of two.
async fn no_service_is_lost_in_200_races_of_a_failing_batch_against_another_call(w: World) {
    let other = w.replica(&[]).await;
    let race = async |_| {
        let (plane, namespace) = (w.plane(), w.other_namespace().await);
        let path = |rest: &str| format!("/api/v1/namespaces/{namespace}/{rest}");
        let quota = json!({"metadata": {"name": "quota"}, "spec": {"hard": {"services": "1"}}});
        plane.post(&path("resourcequotas"), quota).await;
        let quota = path("resourcequotas/quota");
        until("the quota is in force", async || plane.get(&quota).await.unwrap()["status"]["used"].is_object()).await;

        let batch = w.batch(plain(&["a", "b"]), |r| r.namespace.clone_from(&namespace));
        let label = eventually("the other call has labelled what the batch created", async || {
            let update =
                |name| other.try_ensure(labelled(name), |r| (r.namespace, r.update_only) = (namespace.clone(), true));
            let (a, b) = tokio::join!(update("a"), update("b"));
            a.or(b).ok()
        });
        let (failed, told) = tokio::join!(batch, label);
        refused(failed, Code::ResourceExhausted, "QUOTA_EXCEEDED", "");
        let stored = plane.get(&path(&format!("services/{}", told.name))).await.expect("a Service was lost");
        assert_eq!((told.outcome(), &stored["metadata"]["uid"]), (Updated, &json!(told.live().uid)));
        plane.delete(&format!("/api/v1/namespaces/{namespace}")).await;
    };
    futures::stream::iter(0..200).for_each_concurrent(8, race).await;
}

async fn a_batch_is_finished_even_if_the_caller_hangs_up(w: World) {
    let last = w.hold_creation("c").await;
    w.hang_up("EnsureAppServices", w.batch(plain(&["a", "b", "c"]), |_| ()), last.reached()).await;
    last.release();
    // A shutdown waits for the work that goes on without its caller.
    let observer = w.replica(&[]).await;
    w.server.shutdown().await.unwrap();
    assert_eq!(observer.names().await, ["a", "b", "c"]);
}

async fn the_command_lines_json_has_the_uids_of_a_failed_batchs_creations(w: World) {
    w.set_quota(1).await;
    let cli = w.cli();
    cli.write("two.yaml", format!("{WEB}---\n{}", WEB.replace("web", "db")));
    let ran = cli.run("apply -f two.yaml --app web -o json").await;
    let output: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let created = output["results"].as_array().unwrap().iter().find(|result| result["outcome"] == "OUTCOME_CREATED");
    let created = created.unwrap_or_else(|| panic!("{ran:?}"));
    let stored = w.read(created["name"].as_str().unwrap()).await.unwrap();
    assert_eq!((ran.exit, &created["service"]["uid"]), (1, &stored["metadata"]["uid"]));
}
