//! The verdict and its explanation, for a table of Services, slices and Pods.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    explain::{Event, Evidence, Pods, explain},
    pods::{Pod, Trouble},
};
use crate::model::{
    ensure::diff::apply_patch,
    readiness::{Policy, verdict},
    service::Object,
};

/// Each case patches this Service, and each of its slices patches this slice.
const SERVICE: &str = r#"{
    "metadata": {"namespace": "shop", "name": "web", "uid": "u1", "labels": {"svcops/generation": "2"}},
    "spec": {"type": "ClusterIP", "selector": {"app": "wbe"}, "ports": [{"name": "http", "port": 80, "protocol": "TCP", "targetPort": "web"}]}
}"#;
const SLICE: &str = r#"{
    "metadata": {
        "labels": {"svcops/generation": "2", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"},
        "ownerReferences": [{"kind": "Service", "uid": "u1"}]
    },
    "ports": [{"name": "http"}],
    "endpoints": [{"targetRef": {"name": "a"}, "conditions": {"ready": true, "serving": true}}]
}"#;

const CASES: &str = r#"
- {case: a ready Pod, slices: [{}], counts: [1, 1]}
- {case: no slices yet, slices: [], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- {case: an older generation, slices: [{metadata: {labels: {svcops/generation: "1"}}}], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- {case: an earlier Service's slice, slices: [{metadata: {ownerReferences: [{kind: Service, uid: u0}]}}], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- case: a Service that svcops never wrote
  service: {metadata: {labels: null}}
  slices: [{metadata: {labels: {svcops/generation: null}}}]
  counts: [1, 1]
- {case: no endpoints, slices: [{endpoints: null, ports: null}], blockers: [NO_ENDPOINTS], counts: [0, 0], says: 0 ready endpoints of 1 wanted}
- {case: none wanted, slices: [], min: 0, counts: [0, 0]}
- {case: too few, slices: [{}], min: 2, pods: [ready], blockers: [NO_ENDPOINTS], counts: [1, 1], says: matches only 1 Pod}
- {case: a typo, slices: [{endpoints: []}], pods: [], blockers: [NO_MATCHING_PODS], counts: [0, 0], says: app=wbe matches no Pods; 3 Pods have app=web}
- case: published but not serving
  slices: [{endpoints: [{targetRef: {name: a}, conditions: {ready: true, serving: false}}]}]
  blockers: [PODS_NOT_READY]
  counts: [0, 1]
- case: Pods that have no IP yet
  slices: [{endpoints: []}]
  pods: [Unschedulable, ImagePullBackOff, Unschedulable]
  blockers: [PODS_NOT_READY]
  counts: [0, 0]
  says: "p0, p2: Unschedulable (why); p1: ImagePullBackOff (why)"
- case: serving but terminating
  slices: [{endpoints: [{targetRef: {name: a}, conditions: {serving: true, terminating: true}}]}]
  blockers: [NO_ENDPOINTS]
  counts: [0, 1]
- {case: only ready is given, slices: [{endpoints: [{addresses: [a], conditions: {ready: false}}]}], blockers: [PODS_NOT_READY], counts: [0, 1]}
- {case: no conditions, slices: [{endpoints: [{addresses: [a], conditions: {}}, {addresses: [b]}]}], counts: [2, 2]}
- {case: one Pod in two slices, slices: [{}, {}], min: 2, blockers: [NO_ENDPOINTS], counts: [1, 1]}
- {case: a named port that no container has, slices: [{ports: []}], pods: [ready], blockers: [TARGET_PORT_UNRESOLVED], counts: [1, 1], says: 'have "metrics" (TCP)'}
- case: a port that one Pod of two lacks
  slices: [{}, {ports: [], endpoints: [{targetRef: {name: b}}]}]
  min: 2
  blockers: [TARGET_PORT_UNRESOLVED]
  counts: [2, 2]
- case: an unserved port that the policy leaves out
  service: {spec: {ports: [{name: http, port: 80}, {name: admin, port: 81, targetPort: admin}]}}
  slices: [{}]
  ports: [http]
  counts: [1, 1]
- {case: a port that the Service lacks, slices: [{}], ports: [htp], blockers: [PORT_NOT_FOUND], counts: [1, 1], says: no port named htp; it has http}
- {case: no selector, service: {spec: {selector: null}}, slices: [], counts: [0, 0]}
- {case: left over from a selector, service: {spec: {selector: null}}, slices: [{}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0]}
- case: left over from no selector
  slices: [{metadata: {labels: {endpointslice.kubernetes.io/managed-by: endpointslicemirroring-controller.k8s.io}}}]
  blockers: [ENDPOINTS_PENDING]
  counts: [0, 0]
- case: a hand-made slice with another port name
  service: {spec: {selector: null}}
  slices: [{metadata: null, ports: [{name: www}]}]
  min: 1
  blockers: [NO_ENDPOINTS]
  counts: [1, 1]
  says: under the name "http"
- {case: an ExternalName with a selector, service: {spec: {type: ExternalName}}, slices: [], counts: [0, 0]}
- {case: terminating, service: {metadata: {deletionTimestamp: now, finalizers: [a/b]}}, slices: [{}], blockers: [SERVICE_TERMINATING], counts: [1, 1], says: a/b}
- {case: no ingress, service: {spec: {type: LoadBalancer}}, slices: [{}], blockers: [LOAD_BALANCER_PENDING], counts: [1, 1], says: "Failed: no pool"}
- {case: an empty ingress, service: {spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{}]}}}, slices: [{}], blockers: [LOAD_BALANCER_PENDING], counts: [1, 1]}
- {case: a hostname, service: {spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: h}]}}}, slices: [{}], counts: [1, 1]}
- {case: external IPs, service: {spec: {type: LoadBalancer, externalIPs: [198.51.100.1]}}, slices: [{}], counts: [1, 1]}
- {case: the load balancer is skipped, service: {spec: {type: LoadBalancer}}, slices: [{}], skip: true, counts: [1, 1]}
- {case: neither, service: {spec: {type: LoadBalancer}}, slices: [{endpoints: []}], blockers: [NO_ENDPOINTS, LOAD_BALANCER_PENDING], counts: [0, 0]}
"#;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    case: String,
    service: Object,
    slices: Vec<Value>,
    min: Option<usize>,
    skip: bool,
    ports: Vec<String>,
    /// Each Pod's trouble. If this is left out, the Pods are not looked up.
    pods: Option<Vec<String>>,
    blockers: Vec<String>,
    counts: (usize, usize),
    says: String,
}

fn patched<T: serde::de::DeserializeOwned>(base: &str, patch: &Value) -> Arc<T> {
    let mut json: Value = base.parse().unwrap();
    apply_patch(&mut json, patch);
    Arc::new(serde_json::from_value(json).unwrap())
}

fn evidence(troubles: Option<Vec<String>>) -> Evidence {
    let pod = |(i, reason): (usize, String)| Pod {
        name: format!("p{i}"),
        trouble: (reason != "ready").then(|| Trouble { reason, detail: "why".into() }),
        ports: vec![("metrics".into(), "TCP".into())],
        ..Pod::default()
    };
    Evidence {
        pods: troubles.map(|troubles| {
            Arc::new(Pods { items: troubles.into_iter().enumerate().map(pod).collect(), truncated: false })
        }),
        near_miss: Some("3 Pods have app=web".into()),
        events: Some(Arc::new(vec![Event { reason: "Failed".into(), message: "no pool".into() }])),
        pods_error: None,
    }
}

/// SERVICE_NOT_FOUND, SETTLING and CLUSTER_UNREACHABLE come of time and of the watches; `ops::wait` tests those.
#[test]
fn the_verdict_on_each_fixture() {
    for case in serde_saphyr::from_str::<Vec<Case>>(CASES).unwrap() {
        let slices: Vec<_> = case.slices.iter().map(|patch| patched(SLICE, patch)).collect();
        let policy =
            Policy { min_ready: case.min, skip_load_balancer: case.skip, port_names: case.ports, ..Policy::default() };
        let plain = verdict(patched(SERVICE, &json!(case.service)), &slices, &policy);
        let explained = explain(plain.clone(), &policy, &evidence(case.pods));

        let blockers: Vec<_> = explained.blockers.iter().map(|blocker| blocker.reason.name().to_owned()).collect();
        assert_eq!((blockers, (explained.ready, explained.total)), (case.blockers, case.counts), "{}", case.case);
        assert!(explained.summary().contains(&case.says), "{}: {}", case.case, explained.summary());
        assert_eq!(plain.is_ready(), explained.is_ready(), "{}", case.case);
    }
}
