//! Whether traffic gets from a Service's address to a port that listens.

use super::{Policy, check, rig::Row};

const ROUTING: &str = r#"
- case: a slice whose port has another name
  service: &by-hand {spec: {selector: null}}
  slices: [&misnamed {metadata: {name: s, labels: null}, ports: [{name: web, port: 8080}], endpoints: [{addresses: [10.0.0.1]}]}]
  counts: [0, 0]
  warnings: [NO_ENDPOINTS]
  says: EndpointSlice/s does not count, as it must list a port under the name "http"
- {case: the same when an endpoint is asked for, service: *by-hand, slices: [*misnamed], min: 1, blockers: [NO_ENDPOINTS], says: under the name "http"}
- {case: the same with no proxy, service: {spec: {selector: null, clusterIP: None}}, slices: [*misnamed], counts: [1, 1]}
- case: one port of two has another name
  service: {spec: {selector: null, ports: [{name: web, port: 80}, {name: admin, port: 81}]}}
  slices: [*misnamed]
  warnings: [NO_ENDPOINTS]
  says: nothing answers at port admin
- case: a dead Pod is published
  service: {spec: {publishNotReadyAddresses: true}}
  slices: &one-dead [{endpoints: [{targetRef: {name: a}}, {targetRef: {name: b}, conditions: {ready: true, serving: false}}]}]
  pods: [{}]
  warnings: [SOME_PODS_NOT_READY]
  says: still gets traffic
- {case: the same with no proxy to send it any, service: {spec: {publishNotReadyAddresses: true, clusterIP: None}}, slices: *one-dead, pods: [{}], warnings: [SOME_PODS_NOT_READY], never_says: still gets}
- case: two containers give a name to different ports
  pods: [{spec: {containers: [{name: proxy, ports: [{name: web, containerPort: 9000}]}, &app {name: app, ports: [{name: web, containerPort: 8080}]}]}}]
  warnings: [TARGET_PORT_AMBIGUOUS]
  says: traffic goes to 9000 of the container proxy, and none to 8080 of app
- {case: or to the same one, pods: [{spec: {containers: [{name: proxy, ports: [{name: web, containerPort: 8080}]}, *app]}}]}
- {case: or to one of another protocol, pods: [{spec: {containers: [{name: proxy, ports: [{name: web, containerPort: 9000, protocol: UDP}]}, *app]}}]}
- {case: another proxy's, service: {metadata: &other {labels: {service.kubernetes.io/service-proxy-name: mesh}}, spec: {clusterIPs: [10.96.0.9]}}, pods: [{}], warnings: [OTHER_SERVICE_PROXY], says: '"mesh"'}
- {case: headless and so no proxy's, service: {metadata: *other, spec: {clusterIP: None, clusterIPs: [None]}}, pods: [{}]}
- {case: an ExternalName that is an IP, service: {spec: {type: ExternalName, externalName: 192.0.2.7}}, slices: [], warnings: [EXTERNAL_NAME_IS_IP]}
- {case: one that only begins like one, service: {spec: {type: ExternalName, externalName: 192.0.2.7.example}}, slices: []}
- case: two Services on one external IP and port
  service: &exposed {spec: {externalIPs: [192.0.2.7]}}
  pods: [{}]
  services: [*exposed, {metadata: {namespace: blog}, spec: {externalIPs: [192.0.2.8, 192.0.2.7]}}]
  warnings: [EXTERNAL_IP_SHARED]
  says: the Service blog/web has the external IP 192.0.2.7 with port 80/TCP too
- {case: on other ports, service: *exposed, pods: [{}], services: [*exposed, {metadata: {name: dns}, spec: {externalIPs: [192.0.2.7], ports: [{port: 80, protocol: UDP}, {port: 81}]}}]}
"#;

const PROBES: &str = r#"
- {case: it answers, block_on: &on [NOT_LISTENING], pods: [&pod {spec: {containers: [{name: app, ports: &web [{name: web, containerPort: 8080}]}]}}], probes: {8080: answered}}
- {case: it refuses, block_on: *on, pods: [*pod, *pod], probes: {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING], says: nothing listens on port 8080 in Pod p0 and 1 more}
- {case: only the ten newest, block_on: *on, pods: [*pod, *pod, *pod, *pod, *pod, *pod, *pod, *pod, *pod, *pod, *pod, *pod], probes: {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING], says: and 9 more}
- {case: silence, block_on: *on, pods: [*pod], probes: {8080: timed-out}, warnings: [NOT_PROBED], says: firewall}
- {case: no right, block_on: *on, pods: [*pod], probes: {8080: forbidden}, warnings: [NOT_PROBED], says: pods/proxy}
- {case: a policy may be what refuses, block_on: *on, pods: [*pod], policies: [{ingress: [{}]}], probes: {8080: refused}, warnings: [NOT_PROBED], says: NetworkPolicy}
- {case: but not one for other Pods, block_on: *on, pods: [*pod], policies: [{podSelector: {matchLabels: {app: db}}}], probes: {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING]}
- {case: the kubelet has asked, block_on: *on, pods: [{spec: {containers: [{name: app, ports: *web, readinessProbe: {tcpSocket: {port: web}}}]}}]}
- {case: but not at another host, block_on: *on, pods: [{spec: {containers: [{name: app, ports: *web, readinessProbe: {httpGet: {host: 127.0.0.1, port: 8080}}}]}}], probes: {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING]}
- {case: a database is asked too, service: {spec: {ports: [{name: http, port: 5432, targetPort: 8080, appProtocol: postgresql}]}}, pods: [*pod], probes: {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING]}
- case: only its metrics are missing
  service: {spec: {ports: [{name: http, port: 80, targetPort: 8080}, {name: metrics, port: 9090, targetPort: 9090}]}}
  slices: [{ports: [{name: http, port: 8080}, {name: metrics, port: 9090}]}]
  pods: [*pod]
  probes: {8080: answered, 9090: refused}
  warnings: [NOT_LISTENING]
- {case: not during a rollout, block_on: [NOT_LISTENING, ROLLOUT_INCOMPLETE], pods: [*pod], workloads: {Deployment: {status: {updatedReplicas: 0}}}, blockers: [ROLLOUT_INCOMPLETE]}
"#;

#[test]
fn what_keeps_traffic_from_its_port_is_a_warning() {
    check(ROUTING, Row::inspecting_policy);
}

#[test]
fn only_a_refusal_that_nothing_else_explains_blocks_a_probe() {
    check(PROBES, |row| Policy { probe: true, optional_metrics: true, ..row.policy() });
}
