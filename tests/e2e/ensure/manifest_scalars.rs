//! Gives svcops and kubectl the same generated YAML scalars, and compares what the API server makes of each.
//!
//! Both make dry runs. One kubectl reads a folder with a file for each scalar, as it gives up on a file at its first error.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};
use svcops::pb::{self, ensure_service_request::Source};

use crate::support::*;

on_real!(svcops_stores_what_kubectl_stores_or_refuses_with_the_cause);

const SEED: u64 = 10;
const GENERATED: usize = 120;

/// Where a scalar goes, as the text around it, and the field that a refusal must name.
const PLACES: [(&str, &str); 8] = [
    ("  labels:\n    a: @\nspec:\n  ports:\n  - port: 80", "metadata.labels"),
    ("  labels:\n    @: a\nspec:\n  ports:\n  - port: 80", "metadata.labels"),
    ("  annotations:\n    a: @\nspec:\n  ports:\n  - port: 80", "metadata.annotations"),
    ("  annotations:\n    @: a\nspec:\n  ports:\n  - port: 80", "metadata.annotations"),
    ("spec:\n  selector:\n    a: @\n  ports:\n  - port: 80", "spec.selector"),
    ("spec:\n  selector:\n    @: a\n  ports:\n  - port: 80", "spec.selector"),
    ("spec:\n  ports:\n  - port: @", "spec.ports[0].port"),
    ("spec:\n  ports:\n  - port: 80\n    targetPort: @", "spec.ports[0].targetPort"),
];

/// Each is tried as it is, and is a starting point for generated ones.
const KNOWN: &str = "12e45678 80 80.0 80.5 8e1 0120 080 0o120 0x50 0X5_0 0b101 0b+1 8_0 +80 -0 1:20 1.10 .5 .5_0 0.00001 \
    1234567.0 3.14159265358979 y N yes oN off True null nULL ~ 2001-12-14 2001-12-14T21:59:43Z 9223372036854775807 \
    9223372036854775808 99999999999999999999 0xFFFFFFFFFFFFFFFFF .inf -.Inf .nan inf http a\u{a0}b a\u{200b} a\u{2028}b a\u{85}";

fn generate(rng: &mut fastrand::Rng) -> String {
    let known: Vec<&str> = KNOWN.split(' ').collect();
    let mut letters: Vec<char> = rng.choice(known).unwrap().chars().collect();
    for _ in 0..rng.usize(..3) {
        letters
            .insert(rng.usize(..=letters.len()), rng.choice(b"0011789__..eE+-xob").map(|&byte| byte.into()).unwrap());
    }
    let text: String = letters.into_iter().collect();
    match rng.u8(..10) {
        0 => format!("\"{text}\""),
        1 => format!("'{text}'"),
        2 | 3 => {
            format!("{} {text}", rng.choice(["!!str", "!!int", "!!float", "!!bool", "!!null", "!", "!x"]).unwrap())
        }
        _ => text,
    }
}

struct Case {
    name: String,
    scalar: String,
    field: &'static str,
    manifest: String,
}

fn cases() -> Vec<Case> {
    let mut rng = fastrand::Rng::with_seed(SEED);
    let mut scalars: BTreeSet<String> = KNOWN.split(' ').map(String::from).collect();
    scalars.extend((0..GENERATED).map(|_| generate(&mut rng)));
    let mut cases = Vec::new();
    for scalar in scalars {
        for (place, field) in PLACES {
            let name = format!("s{}", cases.len());
            let rest = place.replace('@', &scalar);
            // Headless, so that no IP is allocated.
            let manifest =
                format!("apiVersion: v1\nkind: Service\nmetadata:\n  name: {name}\n{rest}\n  clusterIP: None\n");
            cases.push(Case { name, scalar: scalar.clone(), field, manifest });
        }
    }
    cases
}

/// The fields that are compared, of each Service that kubectl and the API server accepted, by its name.
async fn stored_by_kubectl(w: &World, cases: &[Case]) -> HashMap<String, Value> {
    let folder = tempfile::tempdir().unwrap();
    for case in cases {
        std::fs::write(folder.path().join(format!("{}.yaml", case.name)), &case.manifest).unwrap();
    }
    let mut kubectl = tokio::process::Command::new("kubectl");
    kubectl.args(["--kubeconfig", &w.plane().kubeconfig("admin"), "--namespace", &w.ns]);
    kubectl.arg("--cache-dir").arg(folder.path().join("cache"));
    kubectl.args(["create", "--dry-run=server", "--validate=false", "--output=json", "--filename"]).arg(folder.path());
    let output = kubectl.output().await.expect("kubectl is not on PATH");
    assert!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));

    let compared = |service: Value| {
        let map = |map: &Value| if map.is_null() { json!({}) } else { map.clone() };
        let (metadata, port) = (&service["metadata"], &service["spec"]["ports"][0]);
        let fields = json!({
            "labels": map(&metadata["labels"]),
            "annotations": map(&metadata["annotations"]),
            "selector": map(&service["spec"]["selector"]),
            "port": port["port"],
            "targetPort": port["targetPort"],
        });
        (metadata["name"].as_str().unwrap().to_owned(), fields)
    };
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(|service| compared(service.unwrap())).collect()
}

async fn stored_by_svcops(w: &World, case: &Case) -> Result<Value, tonic::Status> {
    let request = |r: &mut pb::EnsureServiceRequest| {
        r.source = Some(Source::Manifest(case.manifest.clone()));
        r.dry_run = true;
    };
    let result = w.try_ensure(Default::default(), request).await?;
    let mut service = result.live().clone();
    service.labels.retain(|key, _| !key.starts_with("svcops/") && !key.starts_with("app.kubernetes.io/"));
    service.annotations.retain(|key, _| !key.starts_with("svcops/"));
    let port = &result.spec().ports[0];
    let target = match port.target.clone().unwrap() {
        pb::service_port::Target::TargetPort(number) => json!(number),
        pb::service_port::Target::TargetPortName(name) => json!(name),
    };
    Ok(json!({
        "labels": service.labels,
        "annotations": service.annotations,
        "selector": result.spec().selector,
        "port": port.port,
        "targetPort": target,
    }))
}

async fn svcops_stores_what_kubectl_stores_or_refuses_with_the_cause(w: World) {
    let cases = cases();
    let by_kubectl = stored_by_kubectl(&w, &cases).await;
    let mut differences = Vec::new();
    for case in &cases {
        let expected = by_kubectl.get(&case.name);
        let actual = stored_by_svcops(&w, case).await;
        let agrees = match &actual {
            Ok(stored) => Some(stored) == expected,
            Err(status) => {
                let names_the_place = status.message().contains(case.field) || status.message().contains("line ");
                // These are the only scalars that kubectl takes and svcops does not: kubectl changes them.
                let is_justified = expected.is_none() || status.message().contains("a Unicode line break");
                reason(status) == "INVALID_MANIFEST" && names_the_place && is_justified
            }
        };
        if !agrees {
            let actual = actual.map_or_else(|status| status.message().to_owned(), |stored| stored.to_string());
            differences.push(format!(
                "{:?} in {}: kubectl {}, svcops {actual}",
                case.scalar,
                case.field,
                json!(expected)
            ));
        }
    }
    assert!(differences.is_empty(), "{} of {} differ:\n{}", differences.len(), cases.len(), differences.join("\n"));
    let accepted = by_kubectl.len();
    println!("kubectl accepted {accepted} of {}", cases.len());
    assert!((cases.len() / 4..cases.len() * 3 / 4).contains(&accepted), "the scalars are too mild or too wild");
}
