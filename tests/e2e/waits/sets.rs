//! Waiting for, watching and checking many Services at once, and finding Services by their labels.

use std::collections::BTreeMap;

use svcops::pb::{self, ReadinessPolicy, ReadinessState, ServiceSet};
use tonic::{Code, Status};

use crate::{
    support::{
        kubelet::{CRASHES, HOW_IT_EXITS},
        table::causes,
        workloads::{Kind, Workload},
        *,
    },
    waits::warnings::blocking_on,
};

on_both!(
    a_set_is_chosen_by_names_app_or_labels,
    named_services_that_do_not_exist_yet_are_waited_for,
    a_set_that_matches_nothing_is_not_ready,
    an_app_that_gains_a_service_waits_for_it_too,
    a_set_is_ready_only_when_all_are_at_the_same_moment,
    a_stream_sends_all_verdicts_and_then_those_that_change,
    a_bad_set_is_refused_before_any_request,
    services_are_found_and_listed_by_their_labels,
);
on_real!(a_release_fails_fast_and_names_only_its_laggards);

pub fn named(names: &[&str]) -> ServiceSet {
    ServiceSet { names: strings(names), ..Default::default() }
}

fn of_app(app: &str) -> ServiceSet {
    ServiceSet { app: app.into(), ..Default::default() }
}

fn labelled(pairs: &str) -> ServiceSet {
    ServiceSet { selector: map(pairs), ..Default::default() }
}

/// Ready as soon as it exists, on both backends.
fn ready(name: &str) -> pb::ServiceDefinition {
    service(name, "ExternalName")
}

/// Never ready, on both backends.
fn unready(name: &str) -> pb::ServiceDefinition {
    service(name, "ClusterIP").annotated("simulator.svcops/state=no-endpoints").with(|s| s.selector = map("app=absent"))
}

fn names(verdicts: &[pb::Readiness]) -> Vec<&str> {
    verdicts.iter().map(|verdict| verdict.name.as_str()).collect()
}

fn laggards(status: &Status) -> Vec<pb::Readiness> {
    detail::<pb::UnreadyServices>(status).services
}

impl World {
    pub async fn wait_all(
        &self,
        set: ServiceSet,
        timeout: f64,
        policy: ReadinessPolicy,
    ) -> Result<Vec<pb::Readiness>, Status> {
        let request = pb::AwaitAllReadyRequest {
            namespace: self.ns.clone(),
            services: Some(set),
            timeout: seconds(timeout),
            policy: Some(policy),
        };
        Ok(self.client().await_all_ready(request).await?.into_inner().services)
    }

    pub async fn check_all(&self, set: ServiceSet) -> Result<Vec<pb::Readiness>, Status> {
        let request =
            pb::CheckAllReadinessRequest { namespace: self.ns.clone(), services: Some(set), ..Default::default() };
        Ok(self.client().check_all_readiness(request).await?.into_inner().services)
    }

    async fn watch_all(&self, set: ServiceSet) -> Changes {
        let request =
            pb::WatchAllReadinessRequest { namespace: self.ns.clone(), services: Some(set), ..Default::default() };
        Changes(self.client().watch_all_readiness(request).await.unwrap().into_inner())
    }
}

/// A WatchAllReadiness stream.
struct Changes(tonic::Streaming<pb::WatchAllReadinessResponse>);

impl Changes {
    async fn next(&mut self) -> Option<Vec<pb::Readiness>> {
        let message = tokio::time::timeout(PATIENCE, self.0.message()).await.expect("the stream is silent");
        message.unwrap().map(|message| message.services)
    }

    /// Reads until `name` is in `state`, and returns every verdict on the way.
    async fn until(&mut self, name: &str, state: ReadinessState) -> Vec<pb::Readiness> {
        let mut seen: Vec<pb::Readiness> = Vec::new();
        while !seen.iter().any(|verdict| verdict.name == name && verdict.state() == state) {
            seen.extend(self.next().await.unwrap_or_else(|| panic!("the stream ended before {name} was {state:?}")));
        }
        seen
    }
}

async fn a_set_is_chosen_by_names_app_or_labels(w: World) {
    w.ensure(ready("b")).await;
    w.ensure(ready("a")).await;
    w.insert("helm", "release=shop,tier=front").await;
    w.insert("other", "release=blog,tier=front").await;
    w.try_ensure(ready("juju"), |r| r.set_label_scheme(pb::LabelScheme::Juju)).await.unwrap();
    for (set, expected) in [
        (named(&["other", "a", "other"]), vec!["a", "other"]),
        (of_app("web"), vec!["a", "b"]),
        (ServiceSet { label_scheme: pb::LabelScheme::Juju.into(), ..of_app("web") }, vec!["juju"]),
        (labelled("tier=front"), vec!["helm", "other"]),
        (labelled("tier=front,release=shop"), vec!["helm"]),
        (ServiceSet::default(), vec!["a", "b", "helm", "juju", "other"]),
    ] {
        assert_eq!(names(&w.check_all(set.clone()).await.unwrap()), expected);
        let policy = pb::ReadinessPolicy { min_ready_endpoints: Some(0), ..Default::default() };
        let verdicts = w.wait_all(set, 60.0, policy).await.unwrap();
        assert_eq!(names(&verdicts), expected);
        assert!(verdicts.iter().all(|v| v.state() == ReadinessState::Ready && v.live().name == v.name));
    }
}

async fn named_services_that_do_not_exist_yet_are_waited_for(w: World) {
    w.ensure(ready("early")).await;
    let set = named(&["early", "late"]);
    let checked = w.check_all(set.clone()).await.unwrap();
    assert_eq!(checked.iter().map(reasons).collect::<Vec<_>>(), [vec![], vec!["SERVICE_NOT_FOUND"]]);

    let status =
        refused(w.wait_all(set.clone(), 0.2, Default::default()).await, Code::DeadlineExceeded, "NOT_READY", "late");
    assert_eq!(names(&laggards(&status)), ["late"]);
    assert!(!status.message().contains("early"), "{status:?}");

    let create = async {
        w.until_waiting(1).await;
        w.ensure(ready("late")).await;
    };
    assert_eq!(names(&tokio::join!(w.wait_all(set, 60.0, Default::default()), create).0.unwrap()), ["early", "late"]);
}

async fn a_set_that_matches_nothing_is_not_ready(w: World) {
    for (set, words) in
        [(of_app("web"), "web"), (labelled("release=shop"), "release=shop"), (ServiceSet::default(), &w.ns)]
    {
        let status =
            refused(w.wait_all(set.clone(), 0.1, Default::default()).await, Code::DeadlineExceeded, "NOT_READY", words);
        for verdicts in [laggards(&status), w.check_all(set).await.unwrap()] {
            assert_eq!((names(&verdicts), reasons(&verdicts[0])), (vec![""], vec!["SERVICE_NOT_FOUND"]));
        }
    }
    let create = async {
        w.until_waiting(1).await;
        w.ensure(ready("first")).await;
    };
    assert_eq!(names(&tokio::join!(w.wait_all(of_app("web"), 60.0, Default::default()), create).0.unwrap()), ["first"]);
}

async fn an_app_that_gains_a_service_waits_for_it_too(w: World) {
    w.ensure(unready("first")).await;
    w.ensure(ready("dropped")).await;
    let mut changes = w.watch_all(of_app("web")).await;
    changes.until("first", ReadinessState::NotReady).await;
    w.ensure(unready("second")).await;
    changes.until("second", ReadinessState::NotReady).await;
    w.remove("dropped").await;
    w.force(ready("first")).await;
    changes.until("first", ReadinessState::Ready).await;
    w.force(ready("second")).await;
    changes.until("second", ReadinessState::Ready).await;
    assert_eq!(changes.next().await, None);
}

async fn a_set_is_ready_only_when_all_are_at_the_same_moment(w: World) {
    w.ensure(ready("a")).await;
    let take_turns = async {
        w.until_waiting(1).await;
        w.remove("a").await;
        w.ensure(ready("b")).await;
        refused(w.wait("a", 0.5, Default::default()).await, Code::DeadlineExceeded, "NOT_READY", "a");
        w.ensure(ready("a")).await
    };
    let (verdicts, second_a) = tokio::join!(w.wait_all(named(&["a", "b"]), 60.0, Default::default()), take_turns);
    assert_eq!(verdicts.unwrap()[0].live().uid, second_a.live().uid);
}

async fn a_stream_sends_all_verdicts_and_then_those_that_change(w: World) {
    w.ensure(ready("a")).await;
    let mut changes = w.watch_all(named(&["c", "b", "a"])).await;
    let first = changes.next().await.unwrap();
    let states: BTreeMap<_, _> = first.iter().map(|verdict| (verdict.name.as_str(), verdict.state())).collect();
    assert_eq!(names(&first), ["a", "b", "c"]);
    assert_eq!((states["a"], states["b"]), (ReadinessState::Ready, ReadinessState::NotReady));

    for name in ["b", "c"] {
        w.ensure(ready(name)).await;
        assert_eq!(names(&changes.until(name, ReadinessState::Ready).await), [name]);
    }
    assert_eq!(changes.next().await, None);
}

async fn a_bad_set_is_refused_before_any_request(w: World) {
    for set in [
        ServiceSet { app: "web".into(), ..named(&["a"]) },
        ServiceSet { app: "web".into(), ..labelled("a=b") },
        named(&["Not a name"]),
        of_app("a,b"),
        labelled("a!=b"),
        labelled("a=b&limit=1"),
    ] {
        refused(w.check_all(set.clone()).await, Code::InvalidArgument, "INVALID_FIELD", "services");
        refused(w.wait_all(set, 1.0, Default::default()).await, Code::InvalidArgument, "INVALID_FIELD", "services");
    }
    assert_eq!(w.count().await, (0, 0));
}

async fn services_are_found_and_listed_by_their_labels(w: World) {
    w.insert("api", "release=shop,tier=back").await;
    w.insert("front", "release=shop,tier=front").await;
    w.insert("blog", "release=blog,tier=front").await;
    let find = async |app: &str, pairs: &str, allow_stale| {
        let request = pb::FindAppServiceRequest {
            namespace: w.ns.clone(),
            app: app.into(),
            selector: map(pairs),
            allow_stale,
            ..Default::default()
        };
        w.client().find_app_service(request).await.map(|found| found.into_inner().service.unwrap().name)
    };
    until("all are indexed", async || find("", "release=blog", true).await.is_ok()).await;
    for stale in [false, true] {
        assert_eq!(find("", "release=shop,tier=front", stale).await.unwrap(), "front");
        refused(find("", "release=shop", stale).await, Code::FailedPrecondition, "AMBIGUOUS_APP", "api, front");
        refused(find("", "release=wiki", stale).await, Code::NotFound, "SERVICE_NOT_FOUND", "release=wiki");
        refused(find("web", "release=shop", stale).await, Code::InvalidArgument, "INVALID_FIELD", "selector");
        refused(find("", "release!=shop", stale).await, Code::InvalidArgument, "INVALID_FIELD", "selector");
    }

    let request =
        pb::ListAppServicesRequest { namespace: w.ns.clone(), selector: map("tier=front"), ..Default::default() };
    let listed = w.client().list_app_services(request).await.unwrap().into_inner().services;
    assert_eq!(listed.iter().map(|service| &service.name).collect::<Vec<_>>(), ["blog", "front"]);
}

async fn a_release_fails_fast_and_names_only_its_laggards(w: World) {
    let _kubelet = w.run_workloads().await;
    let cart = Workload::new(Kind::Deployment, "cart");
    let db = Workload::new(Kind::StatefulSet, "db");
    for workload in [&cart, &db, &Workload::new(Kind::Deployment, "front")] {
        w.deploy(workload).await;
        w.ensure(service(&workload.name, "ClusterIP")).await;
    }
    let policy = blocking_on("ROLLOUT_INCOMPLETE");
    assert_eq!(names(&w.wait_all(of_app("web"), 60.0, policy.clone()).await.unwrap()), ["cart", "db", "front"]);

    w.redeploy(&db.replicas(0)).await;
    w.verdict_where("db", Default::default(), |verdict| found(&causes(verdict)) == ["SCALED_TO_ZERO"]).await;
    w.redeploy(&cart.image(CRASHES)).await;
    let stuck = w.wait_all(of_app("web"), 60.0, ReadinessPolicy { fail_fast: seconds(0.5), ..policy }).await;
    let status = refused(stuck, Code::FailedPrecondition, "STUCK", HOW_IT_EXITS);
    assert!(status.message().contains("StatefulSet/db") && !status.message().contains("front"), "{status:?}");
    let laggards = laggards(&status);
    assert_eq!(names(&laggards), ["cart", "db"]);
    assert_eq!(found(&causes(&laggards[0])), ["CRASHING"]);
    assert_eq!(found(&causes(&laggards[1])), ["SCALED_TO_ZERO"]);
}
