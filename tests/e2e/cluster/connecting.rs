//! Wherever kubectl connects, svcops connects. Each test gives both the same kubeconfig and variables.

use std::time::{Duration, Instant, SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tonic::Code;

use crate::support::{
    binary::Process,
    certs::{Ca, Pair},
    cli::{Cli, Ran},
    gateways::{ForwardProxy, Served, tls_front},
    kubeconfig::{Machine, api_port, call, succeeds},
    *,
};

on_real!(
    a_server_in_no_proxy_or_on_loopback_is_reached_directly,
    every_kind_of_proxy_is_used,
    a_plain_server_is_reached_through_http_proxy,
    a_token_file_may_end_in_a_newline_and_is_read_again_when_refused,
    missing_files_in_kubeconfig_are_skipped_and_empty_settings_are_unset,
    a_server_with_no_scheme_is_plain_http_and_gets_no_credentials,
    base64_may_have_line_breaks,
    a_version_1_client_certificate_works,
    a_renewed_certificate_file_is_picked_up,
    skipping_verification_needs_no_system_roots,
    the_servers_own_certificate_serves_as_the_ca,
    a_p521_client_key_is_named_at_start_up,
    a_p521_key_of_the_server_or_its_ca_is_named_in_the_log_and_in_calls,
    a_plugin_runs_again_when_its_token_is_revoked,
    a_plugin_runs_again_when_its_certificate_expires,
    a_plugin_that_starts_to_fail_is_left_alone_and_speaks_only_to_the_log,
    a_plugin_whose_tokens_are_all_refused_is_left_alone,
    a_callers_request_never_has_the_plugins_certificate,
    a_plugin_is_not_run_for_a_user_who_has_a_client_certificate,
);

const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes";

fn admin() -> Value {
    json!({"token": "admin-token"})
}

// Proxies.

/// Go spares "localhost" only in lower case, so this name goes through a proxy and yet needs no DNS.
async fn behind_a_proxy(w: &World) -> (Machine, ForwardProxy) {
    let mut machine = Machine::on(w.plane(), admin()).await;
    machine.cluster["server"] = format!("https://LOCALHOST:{}", api_port(w.plane())).into();
    machine.cluster["tls-server-name"] = "kubernetes".into();
    (machine, ForwardProxy::to(api_port(w.plane())).await)
}

/// Both programs connect, and each of their connections to the proxy has all of `words` in its greeting.
async fn both_go_through(machine: &Machine, proxy: &ForwardProxy, words: &[&str]) -> Vec<String> {
    let check = |who: &str| {
        let mut greetings = proxy.take_greetings();
        // An HTTP/1.1 client may open a spare connection, and never use it.
        greetings.retain(|greeting| !greeting.is_empty());
        let is_right = |greeting: &String| words.iter().all(|word| greeting.contains(&word.to_lowercase()));
        assert!(!greetings.is_empty() && greetings.iter().all(is_right), "{who}: {words:?} in {greetings:?}");
        greetings
    };
    machine.kubectl_connects().await;
    check("kubectl");
    let mut svcops = machine.svcops_connects().await;
    svcops.signal("KILL").await;
    svcops.exit().await;
    check("svcops")
}

async fn a_server_in_no_proxy_or_on_loopback_is_reached_directly(w: World) {
    let (mut machine, proxy) = behind_a_proxy(&w).await;
    let port = api_port(w.plane());
    machine.variables.insert("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    for (host, no_proxy) in [
        ("LOCALHOST", "localhost".to_owned()),
        ("LOCALHOST", format!("10.0.0.0/8, .svc,,localhost:{port},")),
        ("localhost", String::new()),
        ("127.0.0.1", String::new()),
    ] {
        machine.cluster["server"] = format!("https://{host}:{port}").into();
        machine.variables.insert("no_proxy", no_proxy.clone());
        machine.both_connect().await;
        assert_eq!(proxy.take_greetings(), [""; 0], "{host} with {no_proxy}");
    }
}

async fn every_kind_of_proxy_is_used(w: World) {
    let (mut machine, proxy) = behind_a_proxy(&w).await;
    let own = rcgen::generate_simple_self_signed(["kubernetes".to_owned()]).unwrap();
    let secure = tls_front(&(own.cert.pem(), own.signing_key.serialize_pem()), proxy.port).await;
    let clusters = std::fs::read_to_string(w.plane().dir.join("serving/apiserver.crt")).unwrap();
    machine.cluster["certificate-authority"] = machine.write("ca", clusters + &own.cert.pem()).into();

    let port = proxy.port;
    let connect = format!("CONNECT localhost:{}", api_port(w.plane()));
    let login = format!("Proxy-Authorization: Basic {}", STANDARD.encode("me:p@ss"));
    for (url, words) in [
        (format!("127.0.0.1:{port}"), vec![&*connect]),
        (format!("http://me:p%40ss@127.0.0.1:{port}/"), vec![&connect, &login]),
        (format!("https://127.0.0.1:{secure}"), vec![&connect]),
        (format!("socks5://me:p%40ss@127.0.0.1:{port}"), vec!["socks me:p@ss@localhost:"]),
    ] {
        machine.variables.insert("HTTPS_PROXY", url);
        both_go_through(&machine, &proxy, &words).await;
    }

    // The kubeconfig's own proxy wins over both variables.
    machine.variables.insert("NO_PROXY", "*".into());
    machine.cluster["proxy-url"] = format!("http://127.0.0.1:{port}").into();
    both_go_through(&machine, &proxy, &[&connect]).await;
}

async fn a_plain_server_is_reached_through_http_proxy(w: World) {
    let plain = Served::kubectl_proxy(&w.plane().kubeconfig("admin")).await;
    let proxy = ForwardProxy::to(plain.port).await;
    let server = format!("http://LOCALHOST:{}", plain.port);
    let mut machine = Machine::new(json!({"server": server}), json!({})).await;
    machine.variables.insert("HTTP_PROXY", format!("me:pass@127.0.0.1:{}", proxy.port));
    both_go_through(&machine, &proxy, &[&format!("GET {server}/"), &STANDARD.encode("me:pass")]).await;
}

#[tokio::test]
async fn a_proxy_that_refuses_is_named_without_its_password_and_svcops_stays_up() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let cluster = json!({
        "server": format!("https://{address}"),
        "proxy-url": format!("http://me:hunter2@{address}"),
        "insecure-skip-tls-verify": true,
    });
    let machine = Machine::new(cluster, admin()).await;
    let svcops = Process::listening(machine.svcops()).await;
    let words = format!("through the proxy http://{address}");
    let status = refused(call(&svcops).await, Code::Unavailable, "CLUSTER_UNREACHABLE", &words);
    assert!(!status.message().contains("hunter2") && !svcops.log().contains("hunter2"));
}

// The kubeconfig.

async fn missing_files_in_kubeconfig_are_skipped_and_empty_settings_are_unset(w: World) {
    let mut machine = Machine::on(w.plane(), json!({"token": "admin-token", "client-key-data": "", "client-certificate": "", "client-key": "", "tokenFile": ""})).await;
    for setting in ["tls-server-name", "proxy-url", "certificate-authority-data"] {
        machine.cluster[setting] = "".into();
    }
    let blank = machine.write("blank", "{apiVersion: v1, kind: Config, current-context: '', clusters: null}");
    let files = [machine.path("missing"), machine.write("empty", ""), blank, String::new(), machine.path("config")];
    machine.variables.insert("KUBECONFIG", files.join(":"));
    machine.both_connect().await;
}

async fn a_server_with_no_scheme_is_plain_http_and_gets_no_credentials(w: World) {
    let plain = Served::kubectl_proxy(&w.plane().kubeconfig("admin")).await;
    let recorder = ForwardProxy::to(plain.port).await;
    let machine = Machine::new(json!({"server": format!("127.0.0.1:{}", recorder.port)}), admin()).await;
    let requests = both_go_through(&machine, &recorder, &["GET /"]).await;
    assert!(!requests.concat().contains("admin-token"), "{requests:?}");
}

/// A cluster that accepts connections and never answers.
fn silent_cluster() -> (Value, std::net::TcpListener) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap());
    (json!({"server": server, "certificate-authority-data": STANDARD.encode(Ca::new().pem())}), listener)
}

#[tokio::test]
async fn a_broken_kubeconfig_in_a_pod_is_an_error_and_the_pods_account_is_not_tried() {
    let (cluster, listener) = silent_cluster();
    let mut machine = Machine::new(cluster, admin()).await;
    machine.variables.insert("KUBERNETES_SERVICE_HOST", "127.0.0.1".into());
    machine.variables.insert("KUBERNETES_SERVICE_PORT", listener.local_addr().unwrap().port().to_string());
    let torn = machine.write("torn", "users:\n- {name: me, user: {token: hunter2}}\nclusters: [");
    for (kubeconfig, words) in [
        (torn.clone(), &*torn),
        (format!("{}:{torn}", machine.path("config")), &torn),
        (machine.path("missing"), "names no file that exists"),
        (machine.write("empty", ""), "no current context, nor any other"),
        (
            machine.write("unset", "contexts: [{name: a}, {name: b}]"),
            "no current context; pass --context with one of: a, b",
        ),
        (machine.write("lost", "current-context: gone"), "no context \"gone\""),
        (
            machine.write("loose", "{current-context: a, contexts: [{name: a, context: {cluster: b}}]}"),
            "no cluster \"b\"",
        ),
        (machine.write("twice", "current-context: a\ncurrent-context: b"), "`current-context` is not allowed here"),
        (machine.write("half", [0xFF, 0xFE, b'a']), "UTF-16"),
    ] {
        machine.variables.insert("KUBECONFIG", kubeconfig);
        let log = machine.svcops_refuses(words).await;
        assert!(!log.contains("ServiceAccount") && !log.contains("in-cluster") && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_named_at_start_up() {
    let (cluster, listener) = silent_cluster();
    let address = listener.local_addr().unwrap();
    for (setting, value, words) in [
        ("server", String::new(), "cluster url is missing"),
        ("server", format!("ftp://{address}"), "server: its scheme"),
        ("proxy-url", format!("gopher://{address}"), "proxy-url: its scheme"),
        ("tls-server-name", "not a name".into(), "tls-server-name"),
        ("certificate-authority-data", STANDARD.encode("text"), "no PEM certificate"),
    ] {
        let mut machine = Machine::new(cluster.clone(), admin()).await;
        machine.cluster[setting] = value.into();
        machine.svcops_refuses(words).await;
    }

    let [certificate, key] = [Ca::new().issue().0, Ca::new().issue().1].map(|pem| STANDARD.encode(pem));
    let script = |script: &str| json!({"exec": {"command": "sh", "args": ["-c", script]}});
    for (user, words) in [
        (json!({"token": "hunter2\nmore"}), "a header cannot hold"),
        (json!({"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2\n"}}}), "a header cannot hold"),
        (
            json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "echo", "cmd-args": "hunter2"}}}),
            "gke-gcloud-auth-plugin",
        ),
        (json!({"tokenFile": "missing"}), "cannot read"),
        (json!({"token": "hunter2", "as": "a\nb"}), "impersonation"),
        (json!({"client-certificate-data": certificate}), "one of them is missing"),
        (json!({"client-certificate-data": certificate, "client-key-data": "?"}), "client-key-data is not valid"),
        (json!({"client-certificate-data": certificate, "client-key-data": key}), "does not belong"),
        (json!({"exec": {"command": "./missing", "installHint": "ask Ada"}}), "ask Ada"),
        (script("exit 3"), "exit status: 3"),
        (script("echo hunter2"), "did not print an ExecCredential"),
    ] {
        let log = Machine::new(cluster.clone(), user).await.svcops_refuses(words).await;
        assert!(!log.contains("hunter2"), "{log}");
    }
}

// Credentials in files.

/// A token with all rights, which the API server stops accepting when its Secret is deleted.
async fn revocable_token(w: &World) -> String {
    w.plane().post(&w.path("serviceaccounts"), json!({"metadata": {"name": "robot"}})).await;
    w.plane().post(&w.path("secrets"), json!({"metadata": {"name": "robot"}})).await;
    let binding = json!({
        "metadata": {"name": w.ns},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": w.ns, "name": "robot"}],
    });
    w.plane().post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": "robot"}}});
    let answer = w.plane().post(&w.path("serviceaccounts/robot/token"), request).await;
    answer["status"]["token"].as_str().unwrap().into()
}

async fn revoke(w: &World) {
    w.plane().delete(&w.path("secrets/robot")).await;
}

/// Keeps calling until the API server has seen `user`. No call may fail on the way.
async fn calls_succeed_until_they_are_from(w: &World, svcops: &Process, user: &str) {
    let mut offset = w.plane().audit_length();
    until("svcops uses its new credentials", async || {
        call(svcops).await.unwrap();
        let events = w.plane().audit(&mut offset, "/default/services/kubernetes").await;
        events.iter().any(|event| event["user"]["username"] == user)
    })
    .await;
}

async fn a_token_file_may_end_in_a_newline_and_is_read_again_when_refused(w: World) {
    let mut machine = Machine::on(w.plane(), json!({"tokenFile": "token"})).await;
    machine.write("token", revocable_token(&w).await + "\n");
    let svcops = machine.both_connect().await;
    machine.write("token", " admin-token\r\n");
    machine.user["token"] = "the file wins over this".into();
    machine.both_connect().await;

    machine.write("token", "svcops-token\n");
    revoke(&w).await;
    let started = w.plane().audit_length();
    until("the old token has been refused", async || {
        call(&svcops).await.unwrap();
        let events = w.plane().audit(&mut started.clone(), "/default/services/kubernetes").await;
        events.iter().any(|event| event["responseStatus"]["code"] == 401)
    })
    .await;
}

/// A client certificate with all rights. The control plane's `root` certificate is also its CA for clients.
fn client_certificate(w: &World, user: &str, lasts: Duration) -> Pair {
    let named = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let root_key = KeyPair::from_pem(&std::fs::read_to_string(w.plane().dir.join("root.key")).unwrap()).unwrap();
    let mut params = named(user);
    params.not_after = (SystemTime::now() + lasts).into();
    let key = KeyPair::generate().unwrap();
    (params.signed_by(&key, &Issuer::new(named("root"), root_key)).unwrap().pem(), key.serialize_pem())
}

/// Enough for both programs to start on a busy machine.
const SHORT_LIFE: Duration = Duration::from_secs(15);
const LONG_LIFE: Duration = Duration::from_secs(3600);

async fn a_renewed_certificate_file_is_picked_up(w: World) {
    let machine = Machine::on(w.plane(), json!({"client-certificate": "both", "client-key": "both"})).await;
    let (certificate, key) = client_certificate(&w, "first", SHORT_LIFE);
    machine.write("both", certificate + &key);
    let svcops = machine.both_connect().await;
    let (certificate, key) = client_certificate(&w, &w.ns, LONG_LIFE);
    machine.write("both", certificate + &key);
    calls_succeed_until_they_are_from(&w, &svcops, &w.ns).await;
}

// TLS.

/// Has openssl issue `user.crt` and `user.key`, in X.509 v1.
async fn with_openssl_certificate(w: &World, new_key: &str) -> Machine {
    let machine = Machine::on(w.plane(), json!({"client-certificate": "user.crt", "client-key": "user.key"})).await;
    for file in ["root.crt", "root.key"] {
        machine.write(file, std::fs::read(w.plane().dir.join(file)).unwrap());
    }
    let request = format!("req {new_key} -subj /O=system:masters/CN=user -keyout user.key -out user.csr");
    succeeds(&mut machine.openssl(&request)).await;
    // Since OpenSSL 3.2, version 1 has to be asked for.
    let issue = "-in user.csr -CA root.crt -CAkey root.key -set_serial 2 -out user.crt";
    let newer = machine.openssl(&format!("req -x509v1 -config /dev/null {issue}")).output().await.unwrap();
    if !newer.status.success() {
        succeeds(&mut machine.openssl(&format!("x509 -req {issue}"))).await;
    }
    machine
}

async fn base64_may_have_line_breaks(w: World) {
    let mut machine = Machine::on(w.plane(), admin()).await;
    let mut data = STANDARD.encode(std::fs::read(w.plane().dir.join("serving/apiserver.crt")).unwrap());
    data.insert_str(76, "\r\n");
    machine.cluster["certificate-authority"] = "".into();
    machine.cluster["certificate-authority-data"] = (data + "\n").into();
    machine.both_connect().await;
}

async fn a_version_1_client_certificate_works(w: World) {
    let machine = with_openssl_certificate(&w, "-newkey rsa:2048 -nodes").await;
    assert!(succeeds(&mut machine.openssl("x509 -in user.crt -text")).await.contains("Version: 1 "));
    machine.both_connect().await;
}

async fn a_p521_client_key_is_named_at_start_up(w: World) {
    let machine = with_openssl_certificate(&w, P521).await;
    machine.kubectl_connects().await;
    assert!(machine.svcops_refuses("the client key is P-521").await.contains("kubectl proxy"));
}

async fn a_p521_key_of_the_server_or_its_ca_is_named_in_the_log_and_in_calls(_: World) {
    let rsa = "-newkey rsa:2048 -nodes";
    for (ca_key, server_key) in [(rsa, P521), (P521, rsa)] {
        let mut machine = Machine::new(json!({"certificate-authority": "ca.crt"}), admin()).await;
        machine.write("names", "subjectAltName=IP:127.0.0.1");
        for command in [
            &format!("req -x509 {ca_key} -subj /CN=ca -keyout ca.key -out ca.crt"),
            &format!("req {server_key} -subj /CN=api -keyout api.key -out api.csr"),
            "x509 -req -in api.csr -CA ca.crt -CAkey ca.key -set_serial 2 -extfile names -out api.crt",
        ] {
            succeeds(&mut machine.openssl(command)).await;
        }
        let server =
            Served::by(&mut machine.openssl("s_server -accept 127.0.0.1:0 -www -cert api.crt -key api.key")).await;
        machine.cluster["server"] = format!("https://127.0.0.1:{}", server.port).into();
        machine.kubectl_connects().await;

        let svcops = Process::listening(machine.svcops()).await;
        let status = refused(call(&svcops).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "P-521");
        assert!(status.message().contains("kubectl proxy"), "{status}");
        until("the log names the cause", async || svcops.log().contains("P-521")).await;
    }
}

async fn skipping_verification_needs_no_system_roots(w: World) {
    let server = format!("https://127.0.0.1:{}", api_port(w.plane()));
    let mut machine = Machine::new(json!({"server": server, "insecure-skip-tls-verify": true}), admin()).await;
    machine.variables.insert("SSL_CERT_FILE", machine.write("no-roots", ""));
    machine.variables.insert("SSL_CERT_DIR", machine.path("missing"));
    machine.both_connect().await;
}

async fn the_servers_own_certificate_serves_as_the_ca(w: World) {
    // One that a CA issued: the first in the API server's file.
    let mut machine = Machine::on(w.plane(), admin()).await;
    let chain = std::fs::read_to_string(w.plane().dir.join("serving/apiserver.crt")).unwrap();
    let own = chain.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap();
    machine.cluster["certificate-authority"] = machine.write("ca", own).into();
    machine.both_connect().await;

    // One that calls itself a CA, as `openssl req -x509` makes them.
    let make =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1 -keyout key -out own";
    succeeds(&mut machine.openssl(make)).await;
    let plain = Served::kubectl_proxy(&w.plane().kubeconfig("admin")).await;
    let port = tls_front(&(machine.read("own"), machine.read("key")), plain.port).await;
    machine.cluster["server"] = format!("https://127.0.0.1:{port}").into();
    let trusting_another = Process::listening(machine.svcops()).await;
    refused(call(&trusting_another).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "unknown issuer");
    machine.cluster["certificate-authority"] = "own".into();
    machine.both_connect().await;
}

// Exec plugins.

/// Its plugin is the script `plugin`, and counts its runs.
async fn with_plugin(w: &World, status: Value) -> Machine {
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "command": "sh",
        "args": ["-c", r#"echo $KUBERNETES_EXEC_INFO >>runs; . "./$SCRIPT""#],
        "env": [{"name": "SCRIPT", "value": "plugin"}],
        "provideClusterInfo": true,
    });
    let machine = Machine::on(w.plane(), json!({"exec": exec})).await;
    plugin_prints(&machine, status);
    machine
}

fn plugin_prints(machine: &Machine, status: Value) {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    machine.write("plugin", format!("cat <<END\n{credential}\nEND\n"));
}

fn as_status((certificate, key): Pair) -> Value {
    json!({"clientCertificateData": certificate, "clientKeyData": key})
}

fn runs(machine: &Machine) -> usize {
    machine.read("runs").lines().count()
}

async fn a_plugin_runs_again_when_its_token_is_revoked(w: World) {
    let machine = with_plugin(&w, json!({"token": revocable_token(&w).await})).await;
    let take_runs = || {
        let runs: Vec<Value> = machine.read("runs").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        machine.write("runs", "");
        runs
    };
    machine.kubectl_connects().await;
    let by_kubectl = take_runs().pop().unwrap();
    let svcops = machine.svcops_connects().await;
    let [by_svcops] = &take_runs()[..] else { panic!("one run should serve all the connections") };
    for part in ["/apiVersion", "/spec/interactive", "/spec/cluster/server", "/spec/cluster/proxy-url"] {
        assert_eq!(by_svcops.pointer(part), by_kubectl.pointer(part), "{part}");
    }

    plugin_prints(&machine, json!({"token": "svcops-token"}));
    revoke(&w).await;
    until("the plugin has run again", async || {
        futures::future::try_join_all((0..8).map(|_| call(&svcops))).await.unwrap();
        runs(&machine) > 0
    })
    .await;
    assert_eq!(runs(&machine), 1);
}

async fn a_plugin_runs_again_when_its_certificate_expires(w: World) {
    // One plugin says when its credentials end. The other leaves it to the API server.
    let mut announced = as_status(client_certificate(&w, "first", LONG_LIFE));
    announced["expirationTimestamp"] = "2001-01-01T00:00:00Z".into();
    for (case, lasts) in [("announced", None), ("refused", Some(SHORT_LIFE))] {
        let status = lasts.map_or(announced.clone(), |lasts| as_status(client_certificate(&w, "first", lasts)));
        let machine = with_plugin(&w, status).await;
        let svcops = machine.both_connect().await;
        let next = format!("{}-{case}", w.ns);
        plugin_prints(&machine, as_status(client_certificate(&w, &next, LONG_LIFE)));
        calls_succeed_until_they_are_from(&w, &svcops, &next).await;
    }
}

/// Calls without a pause until the plugin has run three more times, and returns the last error.
async fn hammer(machine: &Machine, svcops: &Process) -> tonic::Status {
    let before = runs(machine);
    let started = Instant::now();
    let mut failures = 0;
    let last = eventually("the plugin has run three times", async || {
        let status = call(svcops).await.err()?;
        failures += 1;
        assert!(!format!("{status:?}").contains("hunter2"), "{status:?}");
        (runs(machine) >= before + 3).then_some(status)
    })
    .await;
    // The pauses are 1 s and 2 s. With none, each failed call would be a run.
    assert!(started.elapsed() >= Duration::from_secs(3) && failures > 3, "{failures} failures");
    last
}

async fn a_plugin_that_starts_to_fail_is_left_alone_and_speaks_only_to_the_log(w: World) {
    let machine = with_plugin(&w, json!({"token": revocable_token(&w).await})).await;
    let svcops = machine.both_connect().await;
    machine.write("plugin", "echo hunter2 is not logged in >&2; exit 1");
    revoke(&w).await;
    let last = hammer(&machine, &svcops).await;
    refused(Err::<(), _>(last), Code::Unavailable, "CLUSTER_UNREACHABLE", "its log says why");
    assert!(svcops.log().contains("hunter2 is not logged in"));

    plugin_prints(&machine, json!({"token": "svcops-token"}));
    until("svcops has recovered", async || call(&svcops).await.is_ok()).await;
}

async fn a_plugin_whose_tokens_are_all_refused_is_left_alone(w: World) {
    let machine = with_plugin(&w, json!({"token": revocable_token(&w).await})).await;
    let svcops = machine.both_connect().await;
    plugin_prints(&machine, json!({"token": "another-each-time-$$"}));
    revoke(&w).await;
    assert_eq!(reason(&hammer(&machine, &svcops).await), "BAD_CREDENTIALS");
}

async fn a_callers_request_never_has_the_plugins_certificate(w: World) {
    let machine = with_plugin(&w, as_status(client_certificate(&w, "svcops", LONG_LIFE))).await;
    let mut command = machine.svcops();
    command.args(["--auth", "caller"]);
    let svcops = Process::start(command).await;
    for (token, code) in [("bob-token", Code::PermissionDenied), ("nobodys-token", Code::Unauthenticated)] {
        let mut request =
            tonic::Request::new(svcops::pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() });
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        assert_eq!(connect(svcops.address).await.get_service(request).await.unwrap_err().code(), code);
    }
    assert_eq!(runs(&machine), 1, "a caller's bad token must not run the plugin");
}

async fn a_plugin_is_not_run_for_a_user_who_has_a_client_certificate(w: World) {
    let mut machine = with_plugin(&w, json!({"token": "nobodys-token"})).await;
    let (certificate, key) = client_certificate(&w, &w.ns, LONG_LIFE);
    machine.user["client-certificate"] = machine.write("user.crt", certificate).into();
    machine.user["client-key-data"] = STANDARD.encode(key).into();
    machine.write("runs", "");
    machine.kubectl_connects().await;
    assert_eq!(runs(&machine), 0, "by kubectl");
    machine.svcops_connects().await;
    assert_eq!(runs(&machine), 0);
}

#[tokio::test]
async fn the_command_line_passes_on_what_a_plugin_says_at_once_and_as_text() {
    const PROMPT: &str = "Open https://login.example/?a=1&b=2";
    let script = format!(
        r"printf '{PROMPT}' >&2; until [ -e opened ]; do sleep 0.1; done
          printf '\033[31mexpired\033[0m\007\nlog in again\n' >&2; exit 1"
    );
    let (cluster, _listener) = silent_cluster();
    let dns = dns::Dns::start().await;
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"exec": {"command": "/bin/sh", "args": ["-c", script]}}}],
    });
    for log_level in ["", "error", "warn"] {
        let cli = Cli::new(format!("--kubeconfig config --dns-server {}", dns.address));
        cli.write("config", config.to_string());
        let mut svcops = cli.command("status -o json").env("RUST_LOG", log_level).spawn().unwrap();
        let mut first_line = [0; PROMPT.len() + 1];
        let read = tokio::time::timeout(PATIENCE, svcops.stderr.as_mut().unwrap().read_exact(&mut first_line)).await;
        cli.write("opened", "");
        assert_eq!(String::from_utf8_lossy(&first_line), format!("{PROMPT}\n"), "{read:?}");

        let ran = Ran::of(svcops).await;
        assert!(ran.exit == 2 && ran.stderr.starts_with("expired\\u{7}\nlog in again\nsvcops: "), "{ran:#?}");
        assert!(ran.stdout.parse::<Value>().is_ok(), "{ran:#?}");
    }
}
