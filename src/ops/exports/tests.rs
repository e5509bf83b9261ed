//! On a paused clock, with the simulator as the controller.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    polls::{Pace, Polls, Window},
    wait::ExportRequest,
};
use crate::{
    call::{Call, Token},
    cluster::{
        Cluster,
        memory::{MemoryCluster, intercept::Verb, simulator},
    },
    dns::Resolver,
    model::{
        ensure::outcome::Outcome,
        error::Reason,
        export::{ExportState, Proof, ServiceExport},
        names::ServiceKey,
        service::{Metadata, Service},
    },
    ops::Ops,
};

#[derive(Default)]
struct CountingDns {
    queries: AtomicUsize,
    has_record: AtomicBool,
}

#[async_trait::async_trait]
impl Resolver for CountingDns {
    async fn resolve(&self, _: &str) -> super::polls::Resolved {
        self.queries.fetch_add(1, Relaxed);
        if self.has_record.load(Relaxed) { Ok(vec![IpAddr::from([192, 0, 2, 1])]) } else { Err("NXDOMAIN".into()) }
    }
}

struct Rig {
    ops: Arc<Ops>,
    cluster: MemoryCluster,
    dns: Arc<CountingDns>,
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn key(name: &str) -> ServiceKey {
    ServiceKey::stored("shop", name)
}

fn call() -> Call {
    Call::own(seconds(3600.0))
}

fn request(name: &str, timeout: f64) -> ExportRequest {
    let timeout = Some(seconds(timeout));
    ExportRequest { key: key(name), cluster_id: None, timeout, skip_dns: false, proof: Proof::None }
}

fn service(name: &str, state: &str) -> Service {
    let metadata = json!({"namespace": "shop", "name": name, "annotations": {"simulator.svcops/state": state}});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}})).unwrap()
}

impl Rig {
    /// With the Service "web" in the simulator's `state`.
    fn new(state: &str) -> Self {
        let cluster = MemoryCluster::default();
        tokio::spawn(simulator::attach(&cluster));
        cluster.insert(service("web", state).to_json()).unwrap();
        let dns = Arc::new(CountingDns::default());
        let ops = Ops::resolving(&cluster, dns.clone());
        Self { ops, cluster, dns }
    }

    /// The DNS queries and the requests to the cluster of the next `time` seconds.
    async fn polls_in(&self, time: f64) -> (usize, usize) {
        let queries = self.dns.queries.load(Relaxed);
        let requests = self.cluster.requests_and_writes().0;
        sleep(seconds(time)).await;
        (self.dns.queries.load(Relaxed) - queries, self.cluster.requests_and_writes().0 - requests)
    }

    /// Starts a wait that nothing ends.
    fn start_wait(&self, name: &str, token: &str) {
        let ops = self.ops.clone();
        let call = Call { token: Token::new(token), ..call() };
        let request = request(name, 3600.0);
        tokio::spawn(async move { ops.exports.export(&call, request).await.map(drop) });
    }

    async fn web(&self) -> Service {
        self.ops.finds.get(&call(), &key("web")).await.unwrap().value
    }

    /// Exports "web", and waits until its controller has answered.
    async fn export_web(&self) {
        let request = ExportRequest { skip_dns: true, proof: Proof::Confirmation, ..request("web", 60.0) };
        self.ops.exports.export(&call(), request).await.unwrap();
    }

    /// Re-creates "web" in a call that has `time` seconds, and returns its warnings.
    async fn recreate_web(&self, time: f64) -> Vec<String> {
        let live = self.web().await;
        let target = Service::new(live.metadata.portable(), live.spec.clone());
        let result = self.ops.writes.recreate(&Call::own(seconds(time)), live, target, false).await.unwrap();
        result.warnings.into_iter().filter(|warning| warning.contains("export")).collect()
    }

    async fn web_is_exported(&self) -> bool {
        let web = self.web().await;
        let export = self.cluster.get_export(&call(), &key("web")).await.unwrap();
        export.is_some_and(|export| !export.metadata.is_terminating() && !export.is_left_over(&web))
    }

    /// Gives "web" an export with a finalizer that nothing removes.
    async fn export_web_for_ever(&self) {
        let mut export = ServiceExport::owned_by(&self.web().await, None);
        export.metadata = Metadata { finalizers: vec!["example.com/stuck".into()], ..export.metadata };
        self.cluster.create_export(&call(), &export).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_pending_exports_are_polled_less_as_they_age() {
    let rig = Rig::new("");
    for name in (0..100).map(|n| format!("s{n}")) {
        rig.cluster.insert(service(&name, "export-pending").to_json()).unwrap();
        rig.start_wait(&name, "");
    }
    // Eight seconds are a whole number of every period.
    sleep(seconds(6.0005)).await;
    assert_eq!(rig.polls_in(8.0).await, (8 * 200, 8 * 50));
    sleep(seconds(26.0)).await;
    assert_eq!(rig.polls_in(8.0).await, (8 * 50, 100));
    sleep(seconds(22.0)).await;
    assert_eq!(rig.polls_in(8.0).await, (8 * 25, 100));
}

#[tokio::test(start_paused = true)]
async fn the_polls_of_different_exports_do_not_come_in_bursts() {
    let no_dns = simulator::SimulatedNetwork::default();
    let polls = Polls::new(Arc::new(MemoryCluster::default()), Arc::new(no_dns));
    let window = Window { start: Instant::now(), end: Instant::now() + seconds(3600.0) };
    sleep(seconds(100.0)).await;
    let slots = (0..100).map(|n| polls.next_slot(&key(&format!("s{n}")), window, Pace::AWAITED));
    let in_first_second = slots.filter(|slot| *slot <= Instant::now() + seconds(1.0)).count();
    assert!((10..=40).contains(&in_first_second), "{in_first_second}");
}

#[tokio::test(start_paused = true)]
async fn waits_for_one_export_share_queries_and_share_reads_only_with_the_same_credentials() {
    for (tokens, callers) in [(["a", "a", "a"], 1), (["a", "b", ""], 3)] {
        let rig = Rig::new("export-pending");
        for token in tokens.iter().cycle().take(30) {
            rig.start_wait("web", token);
            sleep(seconds(0.013)).await;
        }
        sleep(seconds(6.0005)).await;
        assert_eq!(rig.polls_in(8.0).await, (16, 4 * callers), "{tokens:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_noticed_within_a_second_for_thirty_seconds_and_never_missed_at_the_end() {
    let early = (0..=100).map(|n| (f64::from(n) * 0.3, 1.0));
    let cases = early.chain([(45.0, 2.0), (80.0, 4.0), (99.4, 0.6)]);
    join_all(cases.map(async |(appears, within)| {
        let rig = Rig::new("");
        let publish = async {
            sleep(seconds(appears)).await;
            rig.dns.has_record.store(true, Relaxed);
        };
        let start = Instant::now();
        let call = call();
        tokio::join!(rig.ops.exports.export(&call, request("web", 100.0)), publish).0.unwrap();
        assert!(start.elapsed() <= seconds(appears + within), "{appears}: {:?}", start.elapsed());
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_that_is_withdrawn_while_dns_is_awaited_does_not_count() {
    let rig = Rig::new("");
    let withdraw = async {
        sleep(seconds(3.0)).await;
        let patch = json!({"metadata": {"annotations": {"simulator.svcops/state": "export-pending"}}});
        rig.cluster.edit("shop", "web", &patch).unwrap();
        rig.dns.has_record.store(true, Relaxed);
    };
    let call = call();
    let export = rig.ops.exports.export(&call, ExportRequest { proof: Proof::Confirmation, ..request("web", 10.0) });
    let error = tokio::join!(export, withdraw).0.unwrap_err();
    assert!(error.message.contains("is not confirmed after 10.0s"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_export_waits_for_an_earlier_one_to_go_until_its_timeout() {
    let rig = Rig::new("export-slow-finalizer");
    rig.export_web().await;
    assert_eq!(rig.ops.exports.unexport(&call(), &key("web")).await.unwrap(), Outcome::Terminating);
    let error = rig.ops.exports.export(&call(), request("web", 2.0)).await.unwrap_err();
    assert!(error.reason == Reason::ExportPending && error.message.contains("held by the finalizers"), "{error}");
    rig.export_web().await;
    assert!(rig.web_is_exported().await);
}

#[tokio::test(start_paused = true)]
async fn a_recreation_waits_for_a_slow_finalizer_and_exports_again() {
    let rig = Rig::new("export-slow-finalizer");
    rig.export_web().await;
    assert_eq!(rig.recreate_web(30.0).await, [""; 0]);
    assert!(rig.web_is_exported().await);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_outlasts_the_call_is_a_warning_and_the_export_follows() {
    // A second re-creation finds only the export that is on its way out.
    for recreations in [1, 2] {
        let rig = Rig::new("export-slow-finalizer");
        rig.export_web().await;
        for _ in 0..recreations {
            let warnings = rig.recreate_web(3.0).await;
            assert!(warnings[0].contains("not been made again yet, as the old one is held"), "{warnings:?}");
        }
        assert!(!rig.web_is_exported().await);
        sleep(seconds(10.0)).await;
        assert!(rig.web_is_exported().await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_export_that_is_no_longer_wanted_is_not_made_again() {
    for unexport in [true, false] {
        let rig = Rig::new("export-slow-finalizer");
        rig.export_web().await;
        rig.recreate_web(3.0).await;
        if unexport {
            rig.ops.exports.unexport(&call(), &key("web")).await.unwrap();
        } else {
            rig.cluster.remove("shop", "web").unwrap();
            rig.cluster.insert(service("web", "").to_json()).unwrap();
        }
        sleep(seconds(60.0)).await;
        assert_eq!(rig.ops.exports.get_export(&call(), &key("web")).await.unwrap().state, ExportState::NotExported);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recreation_outlasts_an_outage_at_any_of_its_steps() {
    for (verb, is_refused_at_first) in
        [(Verb::Delete, false), (Verb::Create, false), (Verb::Create, true), (Verb::CreateExport, false)]
    {
        let rig = Rig::new("");
        rig.export_web().await;
        let live = rig.web().await;
        let target = Service::new(live.metadata.portable(), live.spec.clone());
        if is_refused_at_first {
            rig.cluster.intercept(Verb::Create).refuse();
        }
        // The outage begins once the deletion has been made, or with this request.
        let step = rig.cluster.intercept(verb).nth(1 + usize::from(is_refused_at_first));
        let first = if verb == Verb::Delete { step.lose_reply() } else { step.fail() };
        let outage = async {
            first.reached().await;
            let failing = rig.cluster.intercept_any().every(1).fail();
            sleep(seconds(3600.0)).await;
            failing.stop();
            failing.count()
        };
        let caller = Call::own(seconds(30.0));
        let (_, requests) = tokio::join!(rig.ops.writes.recreate(&caller, live.clone(), target, false), outage);
        assert!(requests < 3600, "{verb:?}: {requests} requests in an hour");

        sleep(seconds(10.0)).await;
        assert!(rig.cluster.read("shop", "web").is_some(), "{verb:?}: the Service is lost");
        assert!(rig.web().await.metadata.uid != live.metadata.uid && rig.web_is_exported().await, "{verb:?}");
        assert_eq!(rig.ops.lifecycle.work.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_never_goes_is_waited_for_until_the_service_is_deleted_or_a_shutdown() {
    let rig = Rig::new("");
    rig.export_web_for_ever().await;
    assert!(rig.recreate_web(30.0).await[0].contains("example.com/stuck"));
    sleep(seconds(3600.0)).await;
    assert_eq!(rig.ops.lifecycle.work.len(), 1);
    rig.cluster.remove("shop", "web").unwrap();
    sleep(seconds(61.0)).await;
    assert_eq!(rig.ops.lifecycle.work.len(), 0);

    let rig = Rig::new("");
    rig.export_web_for_ever().await;
    let shut_down = async {
        sleep(seconds(1.0)).await;
        rig.ops.lifecycle.stop_writing.cancel();
    };
    let warnings = tokio::join!(rig.recreate_web(30.0), shut_down).0;
    assert!(warnings[0].contains("could not be made again") && warnings[0].contains("shutting down"), "{warnings:?}");
}
