//! The risks that depend on Pods, routes and slices, and each outcome of a cutover, as the memory backend plays them.

use svcops::pb::{self, Outcome::*, ReadinessPolicy, ReadinessState};
use tonic::{Code, Status};

use crate::{
    changes::risks::DISRUPTIVE,
    support::{cli::Ran, *},
};

pub fn on_track(track: &str) -> pb::ServiceDefinition {
    web("").with(|s| s.selector = map(&format!("app=web,track={track}")))
}

fn green(state: &str) -> pb::ServiceDefinition {
    on_track("green").annotated(&format!("simulator.svcops/state={state}"))
}

pub fn within(timeout: f64) -> pb::Cutover {
    pb::Cutover { timeout: seconds(timeout), ..Default::default() }
}

pub fn reverting(watch: f64) -> pb::Cutover {
    pb::Cutover { revert_within: seconds(watch), ..within(60.0) }
}

impl World {
    pub async fn cut_over(
        &self,
        service: pb::ServiceDefinition,
        how: pb::Cutover,
    ) -> Result<pb::ServiceResult, Status> {
        self.try_ensure(service, |r| r.cutover = Some(how)).await
    }

    /// The value of the label `track` in the selector of "web".
    pub async fn track(&self) -> String {
        self.read("web").await.unwrap()["spec"]["selector"]["track"].as_str().unwrap().into()
    }

    pub async fn serving_blue() -> Self {
        let w = Self::memory().await;
        assert_eq!(w.cut_over(on_track("blue"), within(60.0)).await.unwrap().outcome(), Created);
        w
    }
}

#[tokio::test]
async fn a_cutover_answers_with_the_verdict_on_the_new_pods_and_is_safe_to_repeat() {
    let w = World::serving_blue().await;
    let ips = |verdict: &pb::Readiness| Vec::from_iter(verdict.endpoints.iter().map(|endpoint| endpoint.ip.clone()));
    let blue = ips(&w.ready("web").await);
    for (outcome, writes) in [(Updated, 1), (Unchanged, 0)] {
        w.count().await;
        let result = w.cut_over(on_track("green"), Default::default()).await.unwrap();
        assert_eq!((result.outcome(), w.count().await.1), (outcome, writes));
        let verdict = result.readiness.unwrap();
        assert_eq!((verdict.state(), verdict.endpoints.len()), (ReadinessState::Ready, 3));
        assert!(ips(&verdict).iter().all(|ip| !blue.contains(ip)), "{verdict:?}");
        let first = &verdict.endpoints[0];
        assert_eq!((&*first.pod, &*first.node, first.ready), ("web-0", "node", true));
    }
}

#[tokio::test]
async fn bad_targets_are_a_risk_and_a_cutover_waits_for_them_with_nothing_written() {
    let w = World::serving_blue().await;
    let by_name = |state| green(state).with(|s| s.ports = vec![named_target("http", 80, "web")]);
    for (state, risk, words, blocker) in [
        ("crashing", "NO_READY_PODS", "crashes", "PODS_NOT_READY"),
        ("not-listening", "NO_READY_PODS", "nothing listens on port 8080", "NOT_LISTENING"),
        ("target-port-unresolved", "NO_READY_PODS", "that ready Pods lack", "TARGET_PORT_UNRESOLVED"),
        ("capacity-lost", "CAPACITY_LOST", "from 3 endpoints to 1", "ROLLOUT_INCOMPLETE"),
    ] {
        w.refuses(by_name(state), &[risk], words).await;
        let failed = w.cut_over(by_name(state), within(0.3)).await;
        let status = refused(failed, Code::DeadlineExceeded, "NOT_READY", "nothing was written");
        assert_eq!((reasons(&detail(&status)), w.count().await.1), (vec![blocker], 0));

        let dry = w.try_ensure(by_name(state), |r| (r.dry_run, r.cutover) = (true, Some(within(60.0)))).await.unwrap();
        assert_eq!((found(&dry.risks), reasons(dry.readiness.as_ref().unwrap())), (vec![risk], vec![blocker]));
    }
    let policy = Some(ReadinessPolicy { fail_fast: seconds(0.1), ..Default::default() });
    refused(
        w.cut_over(green("crashing"), pb::Cutover { policy, ..within(60.0) }).await,
        DISRUPTIVE.0,
        "STUCK",
        "crashes",
    );
    // Waiting cures no other risk.
    let moved = green("crashing").with(|s| s.ports[0].port = 81);
    refused(w.cut_over(moved, within(60.0)).await, DISRUPTIVE.0, DISRUPTIVE.1, "PORT_REMOVED");
    assert_eq!(w.track().await, "blue");
}

#[tokio::test]
async fn a_change_whose_risk_is_allowed_is_written_at_once() {
    let w = World::serving_blue().await;
    let policy = Some(ReadinessPolicy { fail_fast: seconds(0.1), ..Default::default() });
    let how = Some(pb::Cutover { policy, ..within(60.0) });
    let failed = w.try_ensure(green("crashing"), |r| (r.cutover, r.allow) = (how, strings(&["NO_READY_PODS"]))).await;
    let status = refused(failed, DISRUPTIVE.0, "STUCK", "the change is written and stays");
    assert_eq!(outcomes(&detail::<pb::PartialResults>(&status).results), [("web", Updated)]);
    assert_eq!((reasons(&detail(&status)), &*w.track().await), (vec!["PODS_NOT_READY"], "green"));
}

#[tokio::test]
async fn a_change_to_a_service_that_serves_nothing_costs_one_request() {
    let w = World::memory().await;
    w.ensure(green("crashing")).await;
    w.blocked("web", Default::default(), &["PODS_NOT_READY"]).await;
    w.count().await;
    let moved =
        green("crashing").with(|s| (s.selector, s.ports) = (map("app=other"), vec![named_target("web", 80, "x")]));
    let result = w.ensure(moved).await;
    assert_eq!((result.outcome(), result.risks, w.count().await), (Updated, vec![], (1, 1)));
}

#[tokio::test]
async fn new_pods_that_fail_are_reverted_only_on_request() {
    let w = World::serving_blue().await;
    let failed = w.cut_over(green("crashes-after-switch"), reverting(30.0)).await;
    let status = refused(failed, Code::FailedPrecondition, "REVERTED", "has its old selector and ports back");
    assert_eq!((found(&table::causes(&detail(&status))), &*w.track().await), (vec!["CRASHING"], "blue"));
    assert!(w.admin("/metrics").await.1.contains(r#"svcops_errors_total{rpc="EnsureService",reason="REVERTED"} 1"#));
    w.ready("web").await;

    let policy = Some(ReadinessPolicy { fail_fast: seconds(0.1), ..Default::default() });
    let failed = w.cut_over(green("crashes-after-switch"), pb::Cutover { policy, ..within(60.0) }).await;
    refused(failed, Code::FailedPrecondition, "STUCK", "written and stays");
    assert_eq!(w.track().await, "green");
}

#[tokio::test]
async fn new_pods_that_last_stay() {
    let w = World::serving_blue().await;
    let result = w.cut_over(on_track("green"), reverting(0.5)).await.unwrap();
    assert_eq!((result.readiness.unwrap().state(), &*w.track().await), (ReadinessState::Ready, "green"));
}

#[tokio::test]
async fn a_batch_waits_for_all_before_its_first_write_and_prunes_last() {
    let w = World::serving_blue().await;
    w.ensure(service("old", "")).await;
    let batch = async |state, how| {
        w.batch(vec![service("new", ""), green(state)], |r| (r.prune, r.cutover) = (true, Some(how))).await
    };
    w.count().await;
    let status =
        refused(batch("crashing", within(0.3)).await, Code::DeadlineExceeded, "NOT_READY", "nothing was written");
    assert_eq!((detail::<pb::UnreadyServices>(&status).services.len(), w.count().await.1), (1, 0));

    refused(batch("crashes-after-switch", reverting(30.0)).await, Code::FailedPrecondition, "REVERTED", "shop/web");
    assert!(w.read("old").await.is_some() && w.track().await == "blue");
    w.ready("web").await;

    let results = batch("ready", within(60.0)).await.unwrap();
    assert_eq!(outcomes(&results), [("new", Unchanged), ("web", Updated), ("old", Deleted)]);
    assert_eq!(Vec::from_iter(results.iter().map(|result| result.readiness.is_some())), [true, true, false]);
}

#[tokio::test]
async fn someone_elses_slice_is_a_risk_and_then_a_warning() {
    let w = World::memory().await;
    let shared = || web("").annotated("simulator.svcops/state=foreign-endpoints");
    w.cut_over(shared().with(|s| s.selector.clear()), within(60.0)).await.unwrap();
    w.refuses(shared(), &["FOREIGN_ENDPOINTS"], "web-someone-else").await;
    let allowed =
        w.try_ensure(shared(), |r| (r.allow, r.cutover) = (strings(&["FOREIGN_ENDPOINTS"]), Some(within(60.0))));
    assert_eq!(found(&allowed.await.unwrap().readiness.unwrap().warnings), ["FOREIGN_ENDPOINTS"]);
}

#[tokio::test]
async fn a_port_or_a_service_that_a_route_names_is_not_removed() {
    let w = World::memory().await;
    let routed = |ports| web("").annotated("simulator.svcops/state=route").with(|s| s.ports = ports);
    w.cut_over(routed(vec![port("http", 80), port("a", 81), port("b", 82)]), within(60.0)).await.unwrap();
    w.refuses(routed(vec![port("http", 80), port("a", 81)]), &["PORT_REMOVED"], "82").await;
    w.refuses(routed(vec![port("a", 81)]), &["PORT_REMOVED", "ROUTE_BROKEN"], "Ingress/web would still name").await;

    let prune =
        async |allow| w.batch(vec![service("other", "")], |r| (r.prune, r.allow) = (true, strings(allow))).await;
    refused(prune(&[]).await, DISRUPTIVE.0, DISRUPTIVE.1, "web is pruned, and Ingress/web");
    assert_eq!(found(&prune(&["ROUTE_BROKEN"]).await.unwrap()[1].risks), ["ROUTE_BROKEN"]);
}

#[tokio::test]
async fn a_cutover_that_makes_no_sense_is_refused_before_it_writes() {
    let w = World::memory().await;
    let negative = Some(prost_types::Duration { seconds: -1, nanos: 0 });
    let policy = Some(ReadinessPolicy { log_lines: -1, ..Default::default() });
    for (how, field) in [
        (pb::Cutover { timeout: negative, ..Default::default() }, "cutover.timeout"),
        (pb::Cutover { policy, ..Default::default() }, "cutover.policy.log_lines"),
        (pb::Cutover { skip: strings(&["no name"]), ..Default::default() }, "cutover.skip[0]"),
    ] {
        bad_field(w.cut_over(web(""), how).await, field);
    }
    let mut hurried =
        tonic::Request::new(pb::EnsureServiceRequest { cutover: Some(reverting(60.0)), ..w.request(web("")) });
    hurried.set_timeout(std::time::Duration::from_secs(30));
    bad_field(w.client().ensure_service(hurried).await, "cutover.revert_within");
    assert_eq!(w.count().await, (0, 0));
}

#[tokio::test]
async fn apply_with_wait_is_a_cutover_and_says_which_step_it_is_in() {
    let w = World::serving_blue().await;
    let cli = w.cli();
    let run = async |state: &str, arguments: &str| -> Ran {
        let metadata = format!("{{name: web, annotations: {{simulator.svcops/state: {state}}}}}");
        let spec = "{selector: {app: web, track: green}, ports: [{name: http, port: 80}]}";
        cli.write("web.yaml", format!("{{apiVersion: v1, kind: Service, metadata: {metadata}, spec: {spec}}}"));
        cli.run(&format!("{arguments} -f web.yaml --app web")).await
    };
    run("capacity-lost", "diff").await.expect(1, &["risk CAPACITY_LOST"]);
    run("crashing", "apply").await.expect(1, &["risk NO_READY_PODS", "--wait waits for the new Pods"]);
    let ran = run("crashing", "apply --wait --timeout 1s").await;
    ran.expect(1, &["nothing is written yet (web: CRASHING)", "✗ web", "nothing was written"]);
    run("crashes-after-switch", "apply --wait --revert-within 30s").await.expect(1, &["CRASHING", "(REVERTED)"]);
    w.ready("web").await;
    let ran = run("slow-switch", "apply --wait --settle 2s --revert-within 6s").await;
    ran.expect(0, &["(web: SETTLING)", "switched web", "watching web for 6s", "updated", "✓ web"]);
}
