//! Random sequences of valid definitions, edits by people, and writes by controllers that own fields.
//! `SVCOPS_TEST_SEED` picks another sequence.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use svcops::pb::{self, Outcome::*, service_port::Target};

use crate::support::{
    front::{Front, PASS},
    *,
};

on_both!(after_each_ensure_the_service_matches_and_a_repeat_writes_nothing);
on_real!(so_it_does_through_two_replicas_whose_indexes_are_held_back);

const SERVICES: usize = 8;
const STEPS: usize = 30;

fn pick(rng: &mut Rng, options: &[&str]) -> String {
    (*rng.choice(options).unwrap()).into()
}

fn some_pairs(rng: &mut Rng, keys: &[&str]) -> BTreeMap<String, String> {
    let pairs = keys.iter().map(|&key| (key.into(), pick(rng, &["x", "y", "", "absent", "absent", "absent"])));
    pairs.filter(|(_, value)| value != "absent").collect()
}

fn random_definition(rng: &mut Rng, name: &str, pin: i32) -> pb::ServiceDefinition {
    let kind = pick(
        rng,
        &["ClusterIP", "", "headless", "NodePort", "NodePort", "LoadBalancer", "LoadBalancer", "ExternalName"],
    );
    let (labels, annotations) = (some_pairs(rng, &["a", "b", "example.com/c"]), some_pairs(rng, &["a", "b"]));
    let (external, balancer) = (kind == "NodePort" || kind == "LoadBalancer", kind == "LoadBalancer");
    pb::ServiceDefinition { labels, annotations, ..service(name, &kind) }.with(|spec| {
        let (mut names, mut numbers) =
            (["a", "b", "c", "d"], [(53, "TCP"), (53, "UDP"), (80, ""), (443, "TCP"), (9, "SCTP")]);
        rng.shuffle(&mut names);
        rng.shuffle(&mut numbers);
        let count = rng.usize(usize::from(kind != "headless" && kind != "ExternalName")..=3);
        let port = |(name, (number, protocol)): (&str, (i32, &str))| pb::ServicePort {
            protocol: protocol.into(),
            target: [None, Some(Target::TargetPort(8080)), Some(Target::TargetPortName("web".into()))][rng.usize(..3)]
                .clone(),
            app_protocol: pick(rng, &["", "", "http"]),
            ..port(if count == 1 && rng.bool() { "" } else { name }, number)
        };
        spec.ports = names.into_iter().zip(numbers).take(count).map(port).collect();
        spec.selector = some_pairs(rng, &["app", "tier"]);
        spec.publish_not_ready_addresses = rng.bool();
        spec.session_affinity = pick(rng, &["", "None", "ClientIP"]);
        spec.session_affinity_timeout_seconds =
            if spec.session_affinity == "ClientIP" { 60 * rng.i32(0..3) } else { 0 };
        if kind == "ExternalName" {
            return;
        }
        spec.internal_traffic_policy = pick(rng, &["", "Cluster", "Local"]);
        spec.traffic_distribution = pick(rng, &["", "PreferClose"]);
        spec.ip_family_policy = pick(rng, &["", "", "SingleStack", "PreferDualStack", "RequireDualStack"]);
        spec.ip_families =
            [&[][..], &[], &[], &["IPv4"], &["IPv6"]][rng.usize(..5)].iter().map(|&family| family.into()).collect();
        if spec.ip_family_policy.ends_with("DualStack") && rng.u8(..4) == 0 {
            spec.ip_families = vec!["IPv6".into(), "IPv4".into()];
        }
        if kind != "headless" && rng.u8(..4) == 0 {
            spec.external_ips = vec!["198.51.100.7".into()];
        }
        if external || !spec.external_ips.is_empty() {
            spec.external_traffic_policy = pick(rng, &["", "Cluster", "Local"]);
        }
        if external && rng.u8(..4) == 0 {
            spec.ports[rng.usize(..count)].node_port = pin;
        }
        if balancer {
            spec.allocate_load_balancer_node_ports = [None, Some(true), Some(false)][rng.usize(..3)];
            spec.load_balancer_class = pick(rng, &["", "", "", "example.com/a", "example.com/b"]);
            spec.load_balancer_ip = pick(rng, &["", "203.0.113.9"]);
            spec.load_balancer_source_ranges = rng.bool().then(|| "192.0.2.0/24".into()).into_iter().collect();
        }
    })
}

fn random_edit(rng: &mut Rng) -> Value {
    match rng.u8(..7) {
        0 => json!({"spec": {"ports": [{"name": "a", "port": 81}, {"name": "theirs", "port": 82}]}}),
        1 => json!({"spec": {"selector": {"theirs": "1", "app": null}}}),
        2 => json!({"spec": {"sessionAffinity": "ClientIP", "publishNotReadyAddresses": true}}),
        3 => json!({"spec": {"type": "NodePort"}}),
        4 => json!({"spec": {"externalIPs": ["198.51.100.8"], "internalTrafficPolicy": "Local"}}),
        5 => json!({"metadata": {"labels": {"svcops/generation": null}}}),
        _ => {
            json!({"metadata": {"labels": {"theirs": rng.u8(..).to_string()}, "annotations": {"theirs": rng.u8(..).to_string()}}})
        }
    }
}

const ROLLOUTS_KEY: &str = "rollouts-pod-template-hash";
/// Named in every request's `keep`.
const KEPT_KEY: &str = "colour";
const ASSIGNED_EXTERNAL_IP: &str = "198.51.100.99";
const ASSIGNED_IP: &str = "203.0.113.99";

/// Values that only the controller writes, so that a spec shows whose they are.
fn controllers_write(rng: &mut Rng) -> Value {
    match rng.u8(..4) {
        0 => json!({"spec": {"selector": {ROLLOUTS_KEY: rng.u8(..).to_string()}}}),
        1 => json!({"spec": {"selector": {KEPT_KEY: rng.bool().then(|| rng.u8(..).to_string())}}}),
        2 => json!({"spec": {"externalIPs": [ASSIGNED_EXTERNAL_IP]}}),
        _ => json!({"spec": {"loadBalancerIP": ASSIGNED_IP}}),
    }
}

/// `sent`, with the controller's fields of the spec `before`.
fn with_co_owned(mut sent: pb::ServiceSpec, before: &Value, recreated: bool) -> pb::ServiceSpec {
    let held = |key: &str| before["selector"][key].as_str().map(|value| (key.to_owned(), value.to_owned()));
    if !sent.selector.is_empty() {
        sent.selector.extend(held(ROLLOUTS_KEY));
    }
    sent.selector.extend(held(KEPT_KEY));
    if sent.r#type == "LoadBalancer" && before["type"] == "LoadBalancer" && !recreated {
        if sent.external_ips.is_empty() && before["externalIPs"][0] == ASSIGNED_EXTERNAL_IP {
            sent.external_ips = vec![ASSIGNED_EXTERNAL_IP.into()];
        }
        if sent.load_balancer_ip.is_empty() && before["loadBalancerIP"] == ASSIGNED_IP {
            sent.load_balancer_ip = ASSIGNED_IP.into();
        }
    }
    sent
}

/// What the spec must be, written apart from svcops' own defaulting. What the cluster allocates is taken from `live`.
fn expected(sent: &pb::ServiceSpec, live: &Value) -> Value {
    let or = |text: &str, default: &str| json!(if text.is_empty() { default } else { text });
    let or_live = |text: &str, field: &str| if text.is_empty() { live[field].clone() } else { json!(text) };
    let kind = or(&sent.r#type, "ClusterIP");
    let (balancer, alias) = (kind == "LoadBalancer", kind == "ExternalName");
    let node_ports = kind == "NodePort" || (balancer && sent.allocate_load_balancer_node_ports != Some(false));
    let ports = sent.ports.iter().enumerate().map(|(i, port)| {
        let target = match &port.target {
            None => json!(port.port),
            Some(Target::TargetPort(number)) => json!(number),
            Some(Target::TargetPortName(name)) => json!(name),
        };
        let allocated = || live["ports"][i]["nodePort"].as_i64().expect("a port has no node port");
        let node_port = if port.node_port == 0 && node_ports { allocated() } else { port.node_port.into() };
        json!({"name": port.name, "protocol": or(&port.protocol, "TCP"), "port": port.port, "targetPort": target,
            "nodePort": node_port, "appProtocol": port.app_protocol})
    });
    let seconds =
        if sent.session_affinity_timeout_seconds == 0 { 10_800 } else { sent.session_affinity_timeout_seconds };
    let external = balancer || kind == "NodePort" || !sent.external_ips.is_empty();
    let mut spec = json!({
        "type": kind, "ports": ports.collect::<Value>(), "externalName": sent.external_name, "externalIPs": sent.external_ips,
        "sessionAffinity": or(&sent.session_affinity, "None"),
        "sessionAffinityConfig": (sent.session_affinity == "ClientIP").then(|| json!({"clientIP": {"timeoutSeconds": seconds}})),
        "publishNotReadyAddresses": sent.publish_not_ready_addresses.then_some(true),
        "externalTrafficPolicy": external.then(|| or(&sent.external_traffic_policy, "Cluster")),
        "internalTrafficPolicy": (!alias).then(|| or(&sent.internal_traffic_policy, "Cluster")),
        "trafficDistribution": sent.traffic_distribution,
        "loadBalancerIP": sent.load_balancer_ip, "loadBalancerSourceRanges": sent.load_balancer_source_ranges,
        "loadBalancerClass": balancer.then(|| or_live(&sent.load_balancer_class, "loadBalancerClass")),
        "allocateLoadBalancerNodePorts": balancer.then(|| sent.allocate_load_balancer_node_ports.unwrap_or(true)),
        "healthCheckNodePort": (balancer && sent.external_traffic_policy == "Local").then(|| &live["healthCheckNodePort"]),
    });
    if !alias {
        assert_eq!(live["clusterIP"] == "None", sent.cluster_ip == "None");
        assert!(sent.ip_families.iter().enumerate().all(|(i, family)| live["ipFamilies"][i] == *family));
        for field in ["clusterIP", "clusterIPs", "ipFamilies"] {
            spec[field] = live[field].clone();
        }
        spec["ipFamilyPolicy"] = or_live(&sent.ip_family_policy, "ipFamilyPolicy");
    }
    let unset = |value: &Value| [json!(null), json!(""), json!(0), json!([])].contains(value);
    spec["ports"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|port| port.as_object_mut().unwrap().retain(|_, value| !unset(value)));
    spec.as_object_mut().unwrap().retain(|_, value| !unset(value));
    if !sent.selector.is_empty() {
        spec["selector"] = json!(sent.selector);
    }
    spec
}

async fn after_each_ensure_the_service_matches_and_a_repeat_writes_nothing(w: World) {
    play(&w, &[&w], &[]).await;
}

async fn so_it_does_through_two_replicas_whose_indexes_are_held_back(w: World) {
    let fronts = [Front::start(&w.plane().dir, |_| PASS).await, Front::start(&w.plane().dir, |_| PASS).await];
    play(&w, &[&w.replica(&fronts[0].flags()).await, &w.replica(&fronts[1].flags()).await], &fronts).await;
}

/// The `replicas` take turns. Each of the `fronts` holds back its replica's watches at random.
async fn play(w: &World, replicas: &[&World], fronts: &[Front]) {
    let seed = seed();
    let (mut rng, mut seen, mut edits) = (Rng::with_seed(seed), BTreeMap::<pb::Outcome, usize>::new(), 0);
    let mut co_owned = 0;
    for name in (0..SERVICES).map(|n| format!("s{n}")) {
        let pin = free_node_port();
        let mut sent: Vec<pb::ServiceDefinition> = Vec::new();
        for step in 0..STEPS {
            fronts.iter().for_each(|front| front.hold_watches(rng.u8(..3) > 0));
            let ensure = async |definition: &pb::ServiceDefinition, recreate: bool, known: &Value| {
                let keep = vec![format!("spec.selector[{KEPT_KEY}]")];
                let known = known["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
                let edit = |r: &mut pb::EnsureServiceRequest| {
                    (r.keep, r.recreate, r.known_version, r.protect) = (keep, recreate, known, Some(false));
                };
                replicas[step % replicas.len()].try_ensure(definition.clone(), edit).await
            };
            // Some edits do not suit the Service's type, and the cluster refuses them.
            edits += usize::from(step > 0 && rng.bool() && w.try_edit(&name, random_edit(&mut rng)).await.is_ok());
            if step > 0 && rng.u8(..4) > 0 {
                let _unsuited = w.try_edit_as("some-controller", &name, controllers_write(&mut rng)).await;
            }
            // An old index would find nothing to do for a definition that comes again.
            let again = sent.iter().rev().take(2).nth(rng.usize(..8)).cloned();
            let definition = again.unwrap_or_else(|| random_definition(&mut rng, &name, pin));
            sent.push(definition.clone());
            let before = w.read(&name).await.unwrap_or_default();
            let known = if rng.bool() { &before } else { &Value::Null };
            let context = format!("seed {seed}, {name}, step {step}\nbefore: {}\nsent: {definition:?}", before["spec"]);
            let result = match ensure(&definition, false, known).await {
                Err(status) if reason(&status) == "IMMUTABLE_FIELD" => ensure(&definition, true, known).await,
                other => other,
            };
            let result = result.unwrap_or_else(|status| panic!("{}\n{context}", status.message()));
            *seen.entry(result.outcome()).or_default() += 1;
            assert!(!result.warnings.concat().contains("did not store"), "{:?}\n{context}", result.warnings);

            let live = w.read(&name).await.unwrap();
            let wanted =
                with_co_owned(definition.spec.clone().unwrap(), &before["spec"], result.outcome() == Recreated);
            co_owned += usize::from(Some(&wanted) != definition.spec.as_ref());
            assert_eq!(live["spec"], expected(&wanted, &live["spec"]), "{context}");
            if result.outcome() == Updated
                && before["spec"]["clusterIP"].is_string()
                && live["spec"]["clusterIP"].is_string()
            {
                assert_eq!(live["spec"]["clusterIP"], before["spec"]["clusterIP"], "{context}");
            }
            for (field, sent) in [("labels", &definition.labels), ("annotations", &definition.annotations)] {
                let mut stored = live["metadata"][field].as_object().unwrap().clone();
                assert_eq!(
                    stored.remove("theirs").unwrap_or_default(),
                    before["metadata"][field]["theirs"],
                    "{context}"
                );
                stored.retain(|key, _| !key.starts_with("svcops/"));
                assert_eq!(json!(stored), json!(sent), "{context}");
            }
            w.count().await;
            let repeated = ensure(&definition, false, &Value::Null).await.unwrap();
            assert_eq!((repeated.outcome(), w.count().await), (Unchanged, (1, 0)), "{context}");
        }
    }
    assert!(
        seen[&Created] == SERVICES
            && seen[&Updated] > STEPS
            && seen[&Recreated] > SERVICES
            && edits > STEPS
            && co_owned > STEPS,
        "{seen:?}, {edits} edits, {co_owned} with co-owned fields"
    );
}
