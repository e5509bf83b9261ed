//! The Helm chart, installed on the real API server. The test plays the kubelet, and runs the binary as the Pod would.

use base64::Engine;
use serde_json::{Value, json};
use svcops::pb;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    security::access::{as_user, every_rpc},
    support::{
        binary::{Process, SVCOPS, http_get},
        certs::{Ca, tls_channel},
        workloads::{Kind, Workload},
        *,
    },
};

on_real!(
    the_default_install_serves_callers_over_tls,
    a_namespaced_gateway_has_just_the_rights_it_needs,
    the_image_the_user_and_more_rights_can_be_chosen,
    unsafe_or_misspelt_values_are_refused,
    a_client_that_has_the_cas_outlasts_new_names_and_the_next_rotation,
);

/// Returns what helm printed to standard error.
pub async fn helm(w: &World, values: &[&str]) -> Result<String, String> {
    let home = TempDir::new().unwrap();
    let mut command = Command::new("helm");
    command.args([
        "upgrade",
        "--install",
        "svcops",
        concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart"),
        "--namespace",
        &w.ns,
    ]);
    command
        .args(["--kubeconfig", &w.plane().kubeconfig("admin")])
        .args(values.iter().map(|value| format!("--set={value}")));
    let output = command.env("HOME", home.path()).output().await.unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

/// Installs the chart into a namespace at the restricted Pod security level, and returns its Deployment.
async fn install(w: &World, values: &[&str]) -> Value {
    let labels = map("pod-security.kubernetes.io/enforce=restricted,pod-security.kubernetes.io/warn=restricted");
    w.plane().patch(&format!("/api/v1/namespaces/{}", w.ns), json!({"metadata": {"labels": labels}})).await;
    let printed = helm(w, values).await.unwrap();
    assert!(!printed.contains("PodSecurity"), "{printed}");

    let deployment = w.plane().get(&format!("/apis/apps/v1/namespaces/{}/deployments/svcops", w.ns)).await.unwrap();
    let mut pod = json!({"metadata": {"name": "svcops"}, "spec": deployment["spec"]["template"]["spec"]});
    let path = w.path("pods?dryRun=All");
    eventually("the Pod is admitted", async || w.plane().send("POST", &path, &pod).await.ok()).await;
    pod["spec"]["securityContext"] = Value::Null;
    assert!(
        w.plane().send("POST", &path, &pod).await.unwrap_err().contains("PodSecurity"),
        "the level is not enforced"
    );
    deployment
}

/// Runs the container: its arguments, its volumes under `root`, and its ServiceAccount's token.
async fn run(w: &World, deployment: &Value, root: &TempDir) -> Process {
    let (pod, root) = (&deployment["spec"]["template"]["spec"], root.path().to_str().unwrap());
    let container = &pod["containers"][0];
    for (mount, volume) in container["volumeMounts"].as_array().unwrap().iter().zip(pod["volumes"].as_array().unwrap())
    {
        let directory = format!("{root}{}", mount["mountPath"].as_str().unwrap());
        std::fs::create_dir_all(&directory).unwrap();
        let secret = w
            .plane()
            .get(&w.path(&format!("secrets/{}", volume["secret"]["secretName"].as_str().unwrap())))
            .await
            .unwrap();
        for (file, data) in secret["data"].as_object().unwrap() {
            std::fs::write(
                format!("{directory}/{file}"),
                base64::prelude::BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
    }
    let account = w.path(&format!("serviceaccounts/{}/token", pod["serviceAccountName"].as_str().unwrap()));
    let token = w.plane().post(&account, json!({"spec": {}})).await["status"]["token"].take();
    std::fs::write(format!("{root}/kubeconfig"), w.plane().kubeconfig_with(token.as_str().unwrap())).unwrap();

    let localize = |argument: &Value| match argument.as_str().unwrap().split_once("=0.0.0.0:") {
        Some((flag, _)) => format!("{flag}=127.0.0.1:0"),
        None => argument.as_str().unwrap().replace("=/", &format!("={root}/")),
    };
    let mut command = Command::new(SVCOPS);
    command.args(container["args"].as_array().unwrap().iter().map(localize));
    command.env("KUBECONFIG", format!("{root}/kubeconfig")).env("SVCOPS_DNS_SERVER", w.dns.address.to_string());
    let svcops = Process::start(command).await;
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(http_get(svcops.admin, container[probe]["httpGet"]["path"].as_str().unwrap()).await.0, 200);
    }
    svcops
}

async fn the_default_install_serves_callers_over_tls(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.grant(&["get", "create"], &["services"]).await;
    let (deployment, root) = (install(&w, &[]).await, TempDir::new().unwrap());
    assert_eq!(deployment["spec"]["replicas"], 2);
    // The pause before SIGTERM, and a re-creation's deletion, creation and putting back, of up to 65 s each.
    assert!(deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"].as_u64() > Some(5 + 3 * 65));
    assert!(w.plane().get(&format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/svcops", w.ns)).await.is_some());
    let svcops = run(&w, &deployment, &root).await;

    let ca = async || {
        w.plane().get(&w.path("configmaps/svcops-ca")).await.unwrap()["data"]["ca.crt"].as_str().unwrap().to_owned()
    };
    let mut client = Client::new(tls_channel(svcops.address, &format!("svcops.{}.svc", w.ns), &ca().await, None));
    refused(
        client.ensure_service(w.request(web("NodePort"))).await,
        tonic::Code::Unauthenticated,
        "BAD_CREDENTIALS",
        "Bearer",
    );
    client.ensure_service(as_user("alice-token", w.request(web("NodePort")))).await.unwrap();
    let ready = client.await_ready(as_user("alice-token", w.wait_request("web", 60.0, by_endpoints()))).await.unwrap();
    assert_eq!(ready.into_inner().readiness.unwrap().addresses(pb::AddressKind::NodePort).len(), 1);

    let account = format!("system:serviceaccount:{}:svcops", w.ns);
    for (verb, resource) in [
        ("create", "services"),
        ("patch", "services"),
        ("delete", "services"),
        ("list", "pods"),
        ("get", "pods/proxy"),
        ("get", "secrets"),
    ] {
        assert!(!w.may(&account, verb, resource).await, "it may {verb} {resource}");
    }
    let before = ca().await;
    assert_eq!(before.matches("BEGIN CERTIFICATE").count(), 2);
    helm(&w, &["replicaCount=3"]).await.unwrap();
    assert_eq!(ca().await, before, "an upgrade replaced the CA");
}

async fn a_namespaced_gateway_has_just_the_rights_it_needs(w: World) {
    w.install_exports().await;
    w.plane().install_crd("monitoring.coreos.com", "v1", "ServiceMonitor").await;
    w.plane().install_crd("monitoring.coreos.com", "v1", "PrometheusRule").await;
    let ca = Ca::new();
    let tenant = World::real().await;
    let (cert, key) = ca.issue();
    let secret =
        json!({"metadata": {"name": "own"}, "stringData": {"tls.crt": cert, "tls.key": key, "ca.crt": ca.pem()}});
    w.plane().post(&w.path("secrets"), secret).await;
    let values = [
        "auth=gateway,tls.existingSecret=own,tls.clientCASecret=own,nodeAddress=edge.example.com",
        "networkPolicy.enabled=true,serviceMonitor.enabled=true,priorityClassName=,nodeSelector.pool=infra",
        "prometheusRule.enabled=true,extraEnv[0].name=SVCOPS_MAX_CONNECTION_AGE,extraEnv[0].value=1h",
        &format!("namespaces={{{}}}", tenant.ns),
    ];
    let (deployment, root) = (install(&w, &values).await, TempDir::new().unwrap());
    for path in [
        "networking.k8s.io/v1/namespaces/NS/networkpolicies",
        "monitoring.coreos.com/v1/namespaces/NS/servicemonitors",
        "monitoring.coreos.com/v1/namespaces/NS/prometheusrules",
    ] {
        assert!(w.plane().get(&format!("/apis/{}/svcops", path.replace("NS", &w.ns))).await.is_some(), "{path}");
    }

    let svcops = run(&w, &deployment, &root).await;
    let mut client = Client::new(tls_channel(svcops.address, "localhost", &ca.pem(), Some(&ca.issue())));
    for (rpc, result) in every_rpc(client.clone(), &tenant.ns, "").await {
        assert!(result.is_ok(), "{rpc}: {result:?}");
    }

    // Explaining these two takes every kind of look-up in a namespace.
    let _kubelet = tenant.run_workloads().await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "records"}}]);
    tenant.deploy(&Workload::new(Kind::StatefulSet, "db").pod("volumes", volumes)).await;
    tenant.deploy(&Workload::new(Kind::Job, "idle").replicas(0)).await;
    for (name, cause) in [("db", "VOLUME_PENDING"), ("idle", "SCALED_TO_ZERO")] {
        tenant.ensure(service(name, "ClusterIP")).await;
        tenant.verdict_where(name, Default::default(), |verdict| found(&table::causes(verdict)) == [cause]).await;
        let request = pb::CheckReadinessRequest { namespace: tenant.ns.clone(), name: name.into(), policy: None };
        let verdict = client.check_readiness(request).await.unwrap().into_inner().readiness.unwrap();
        assert_eq!(found(&table::causes(&verdict)), [cause]);
        assert!(!format!("{verdict:?}").contains("could not be looked up"), "{verdict:?}");
    }
    let account = format!("system:serviceaccount:{}:svcops", w.ns);
    assert!(!w.may(&account, "list", "services").await && tenant.may(&account, "get", "pods/proxy").await);

    let may_write_slices = async || tenant.may(&account, "create", "endpointslices.discovery.k8s.io").await;
    assert!(!may_write_slices().await);
    helm(&w, &[&values[..], &["rbac.writeEndpointSlices=true"]].concat()).await.unwrap();
    until("it may write slices", may_write_slices).await;
}

async fn the_image_the_user_and_more_rights_can_be_chosen(w: World) {
    let pod = |deployment: Value| deployment["spec"]["template"]["spec"].clone();
    let default = pod(install(&w, &[]).await);
    assert_eq!(default["securityContext"], json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));

    let digest = format!("sha256:{}", "0".repeat(64));
    let values = [
        &format!("image.digest={digest},podSecurityContext.runAsUser=1000,securityContext.runAsGroup=2000"),
        "rbac.extraRules[0].apiGroups={apps},rbac.extraRules[0].resources={deployments/finalizers},rbac.extraRules[0].verbs={update}",
    ];
    let chosen = pod(install(&w, &values).await);
    let container = &chosen["containers"][0];
    assert_eq!(container["image"], format!("svcops@{digest}"));
    assert_eq!([&chosen["securityContext"]["runAsUser"], &container["securityContext"]["runAsGroup"]], [1000, 2000]);
    let role =
        w.plane().get(&format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/svcops:{}", w.ns)).await.unwrap();
    assert_eq!(role["rules"].as_array().unwrap().last().unwrap()["resources"], json!(["deployments/finalizers"]));
}

async fn unsafe_or_misspelt_values_are_refused(w: World) {
    for (value, words) in [
        ("auth=gateway", "tls.clientCASecret"),
        ("tls.enabled=false", "insecure=true"),
        ("auth=none", "auth"),
        ("replicas=3", "replicas"),
    ] {
        let printed = helm(&w, &[value]).await.unwrap_err();
        assert!(printed.contains(words), "{value}: {printed}");
    }
}

async fn a_client_that_has_the_cas_outlasts_new_names_and_the_next_rotation(w: World) {
    const WITH_THE_CAS_LOST: &str = "replicaCount=3";
    let mut bundles = Vec::<String>::new();
    // For each upgrade: which of the bundles so far, the oldest first, vouch for what is then served.
    for (values, expected) in [
        ("replicaCount=2", &[true][..]),
        ("tls.extraNames={a.example}", &[true, true]),
        ("tls.rotation=1", &[true, true, true]),
        ("tls.rotation=0", &[true, true, true, true]),
        ("tls.rotation=2", &[false, false, true, true, true]),
        (WITH_THE_CAS_LOST, &[false, false, false, false, false, true]),
    ] {
        if values == WITH_THE_CAS_LOST {
            w.plane().delete(&w.path("secrets/svcops-ca")).await;
        }
        let (deployment, root) = (install(&w, &[values]).await, TempDir::new().unwrap());
        bundles.push(
            w.plane().get(&w.path("configmaps/svcops-ca")).await.unwrap()["data"]["ca.crt"].as_str().unwrap().into(),
        );
        let svcops = run(&w, &deployment, &root).await;
        let mut trusted = Vec::new();
        for bundle in &bundles {
            let mut client = Client::new(tls_channel(svcops.address, "localhost", bundle, None));
            trusted.push(
                client.ensure_service(w.request(web("ClusterIP"))).await.unwrap_err().code()
                    == tonic::Code::Unauthenticated,
            );
        }
        assert_eq!(trusted, expected, "{values}");
    }
}
