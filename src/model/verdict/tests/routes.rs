//! The URLs of routes, and when one is broken.

use serde::Deserialize;
use serde_json::{Value, from_value, json};

use super::trial::{Moment, Trial, listed};
use crate::model::{
    ensure::diff::apply_patch,
    error::{Error, Reason, Result},
    finding::Named,
    verdict::{
        MemberKind, Policy, Readiness, Set, Wanted,
        snapshot::{Fact, Need, RouteKind, SeenService},
    },
};

const ROWS: &str = r#"
- {case: an Ingress, ingress: {rules: [&shop {host: shop.example, http: &root {paths: [{path: /, pathType: Prefix, backend: &web {service: {name: web, port: {number: 80}}}}]}}]}, urls: ["http://shop.example/"]}
- {case: with TLS, ingress: {tls: [{hosts: ["*.example"]}], rules: [{host: blog.test, http: *root}, *shop]}, urls: ["https://shop.example/", "http://blog.test/"]}
- {case: with no host or address, ingress: {defaultBackend: *web}, urls: [""], warning: NO_ROUTE_ADDRESS}
- {case: with an address, ingress: {rules: [{http: *root}]}, status: {loadBalancer: {ingress: [{ip: "2001:db8::1"}]}}, urls: ["http://[2001:db8::1]/"]}
- {case: a wildcard, ingress: {rules: [{host: "*.example", http: *root}]}, urls: [""]}
- case: patterns, and a path that is only text
  ingress: {rules: [{host: a.example, http: {paths: [{path: "/api(/|$)(.*)", pathType: ImplementationSpecific, backend: *web}, {path: "/b c#d", pathType: Exact, backend: *web}]}}]}
  urls: ["http://a.example/api", "http://a.example/b%20c%23d"]
- {case: a prefix that only looks like a pattern, ingress: &regex {rules: [{host: a.example, http: {paths: [{path: "/c++", pathType: Prefix, backend: *web}]}}]}, urls: ["http://a.example/c++"]}
- {case: one that its controller takes for one, annotations: {nginx.ingress.kubernetes.io/use-regex: "true"}, ingress: *regex, urls: ["http://a.example/c"]}
- {case: the target's number, ingress: {defaultBackend: {service: {name: web, port: {number: 8080}}}}, broken: "names port 8080 of the Service web, which has only 80 (http)"}
- {case: a name that it lacks, ingress: {defaultBackend: {service: {name: web, port: {name: www}}}}, broken: names port www}
- {case: no such Service, ingress: {defaultBackend: {service: {name: wbe, port: {number: 80}}}}, broken: "the Service wbe, which does not exist", only_as_member: true}
- {case: AWS' actions, ingress: {defaultBackend: {service: {name: web, port: {name: use-annotation}}}}}
- {case: a bucket, ingress: {defaultBackend: {resource: {kind: Bucket, name: web}}}}
- {case: an HTTPRoute with no status, http: {}, urls: ["https://shop.example/", "http://shop.example:8000/"]}
- {case: one listener, http: {parentRefs: [{name: edge, sectionName: plain}]}, urls: ["http://shop.example:8000/"]}
- {case: no host, http: {hostnames: null, parentRefs: [{name: edge, port: 8000}]}, urls: ["http://192.0.2.1:8000/"]}
- {case: a host that one listener lacks, http: {hostnames: [shop.test]}, urls: ["http://shop.test:8000/"]}
- {case: from another namespace, http: {parentRefs: [{name: edge, namespace: infra}]}, urls: ["https://shop.example/"]}
- {case: a path, http: {hostnames: [shop.test], rules: [{matches: [{path: {value: /api}}], backendRefs: &to-web [{name: web, port: 80}]}]}, urls: ["http://shop.test:8000/api"]}
- {case: a header, http: {rules: [{matches: [{headers: [{name: canary}]}], backendRefs: *to-web}]}, urls: [""]}
- {case: a GRPCRoute, grpc: {hostnames: [shop.test], rules: [{matches: [{method: {service: Cart}}], backendRefs: *to-web}]}, urls: ["http://shop.test:8000/"]}
- {case: a port that it lacks, http: {rules: [{backendRefs: [{name: web, port: 81}]}]}, broken: names port 81}
- {case: with no weight, http: {rules: [{backendRefs: [{name: web, port: 81, weight: 0}]}]}}
- {case: of another kind, http: {rules: [{backendRefs: [{group: example.com, kind: Bucket, name: web, port: 81}]}]}}
- {case: refused, http: {}, status: {parents: [&no {parentRef: {name: edge}, conditions: [{type: Accepted, status: "False", reason: NotAllowedByListeners, observedGeneration: 2}]}]}, broken: its Gateway edge refuses it (NotAllowedByListeners)}
- {case: refused before its last change, http: {hostnames: [shop.test]}, status: {parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: "False", observedGeneration: 1}]}]}, urls: ["http://shop.test:8000/"]}
- {case: refused by one of two, http: {parentRefs: [{name: edge}, {name: edge, namespace: infra}]}, status: {parents: [*no]}, urls: ["https://shop.example/"]}
- {case: no such Gateway, http: {parentRefs: [{name: egde}]}, broken: its Gateway egde does not exist}
- {case: a Gateway that may not be read, http: {parentRefs: [{name: edge, namespace: closed}]}, urls: [""], warning: ROUTES_NOT_READ}
- {case: a mesh's, http: {parentRefs: [{group: "", kind: Service, name: web}]}, urls: [""]}
- case: a backend elsewhere with no grant
  http: {rules: [{backendRefs: [{name: web, namespace: blog, port: 80}]}]}
  status: {parents: [{parentRef: {name: edge}, conditions: [{type: ResolvedRefs, status: "False", reason: RefNotPermitted, observedGeneration: 2}]}]}
  broken: RefNotPermitted
  only_as_member: true
- case: a backend that its Gateway cannot use
  http: {}
  status: {parents: [{parentRef: {name: edge}, conditions: [{type: ResolvedRefs, status: "False", reason: UnsupportedProtocol, message: no h2c, observedGeneration: 2}]}]}
  broken: "UnsupportedProtocol: no h2c"
- case: refused by a ListenerSet
  http: {parentRefs: [&set {kind: ListenerSet, name: team}]}
  status: {parents: [{parentRef: *set, conditions: [{type: Accepted, status: "False", reason: NoMatchingParent, observedGeneration: 2}]}]}
  broken: its ListenerSet team refuses it (NoMatchingParent)
- case: its only listener has no certificate
  http: {parentRefs: [{name: edge, sectionName: tls}]}
  listeners: &no-certificate [{name: tls, conditions: [{type: ResolvedRefs, status: "False", reason: InvalidCertificateRef, observedGeneration: 1}]}]
  broken: the listener tls of its Gateway edge does not work (InvalidCertificateRef)
- {case: another listener works, http: {}, listeners: *no-certificate, urls: ["http://shop.example:8000/"]}
- case: ingress-nginx takes the target's number
  ingress: {ingressClassName: nginx, rules: [{host: a.example, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 8080}}}}]}}]}
  urls: ["http://a.example/"]
  warning: ROUTE_BROKEN
- {case: an ALB with a certificate, annotations: {alb.ingress.kubernetes.io/certificate-arn: arn}, ingress: {rules: [*shop]}, urls: ["https://shop.example/"]}
- {case: one that listens only for HTTP, annotations: {alb.ingress.kubernetes.io/certificate-arn: arn, alb.ingress.kubernetes.io/listen-ports: '[{"HTTP": 80}]'}, ingress: {rules: [*shop]}, urls: ["http://shop.example/"]}
"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Row {
    case: String,
    /// One of these three is the route's spec, or a patch of it.
    ingress: Option<Value>,
    http: Option<Value>,
    grpc: Option<Value>,
    status: Option<Value>,
    annotations: Option<Value>,
    /// The status of the Gateway's.
    listeners: Vec<Value>,
    urls: Vec<String>,
    broken: Option<String>,
    /// The Service "web" is not concerned.
    only_as_member: bool,
    warning: Option<String>,
}

fn web() -> Value {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]});
    json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec})
}

impl Moment for Row {
    fn services(&self) -> Vec<SeenService> {
        vec![SeenService { service: from_value(web()).unwrap(), tally: Default::default(), other_pod_selector: None }]
    }

    fn read(&self, need: &Need) -> Result<Fact> {
        let listeners = json!([
            {"name": "plain", "protocol": "HTTP", "port": 8000},
            {"name": "tls", "protocol": "HTTPS", "port": 443, "hostname": "*.example", "allowedRoutes": {"namespaces": {"from": "All"}}},
            {"name": "db", "protocol": "TCP", "port": 5432},
        ]);
        let status = json!({"addresses": [{"value": "192.0.2.1"}], "listeners": self.listeners});
        let object = match need {
            Need::Routes(kind) => (*kind == self.kind()).then(|| self.route()),
            Need::Gateway(name) if name.namespace == "closed" => return Err(Error::new(Reason::Forbidden, "no")),
            Need::Gateway(_) => Some(
                json!({"metadata": {"name": "edge", "generation": 1}, "spec": {"listeners": listeners}, "status": status}),
            ),
            Need::Services => Some(web()),
            other => panic!("routes do not need {other:?}"),
        };
        Ok(listed(need, object))
    }
}

impl Row {
    fn kind(&self) -> RouteKind {
        match (&self.http, &self.grpc) {
            (Some(_), _) => RouteKind::Http,
            (_, Some(_)) => RouteKind::Grpc,
            _ => RouteKind::Ingress,
        }
    }

    fn route(&self) -> Value {
        let spec = self.ingress.clone().unwrap_or_else(|| {
            let rules = json!([{"backendRefs": [{"name": "web", "port": 80}]}]);
            let mut spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": ["shop.example"], "rules": rules});
            apply_patch(&mut spec, self.http.as_ref().or(self.grpc.as_ref()).unwrap());
            spec
        });
        let metadata = json!({"namespace": "shop", "name": "front", "generation": 2, "annotations": self.annotations});
        json!({"metadata": metadata, "spec": spec, "status": self.status.clone().unwrap_or(json!({}))})
    }

    /// On the Service, and on the route as a member.
    fn verdicts(&self) -> Vec<Readiness> {
        let route = Wanted { kind: MemberKind::Route(self.kind()), name: Some("front".into()), is_optional: false };
        let policy = Policy { routes: true, min_ready: Some(0), ..Policy::default() };
        Trial::new([Set { objects: vec![route], ..Set::named(["web".into()]) }], policy)
            .look(&[self], 0, 0)
            .unwrap()
            .verdicts
    }
}

#[test]
fn a_route_gives_the_urls_that_work_and_is_broken_only_for_a_reason() {
    for row in serde_saphyr::from_str::<Vec<Row>>(ROWS).unwrap() {
        let [service, member] = &row.verdicts()[..] else { panic!("{}", row.case) };
        for verdict in [service, member] {
            assert_eq!(Vec::from_iter(verdict.routes.iter().map(|route| route.url.clone())), row.urls, "{}", row.case);
        }
        let warned =
            row.broken.as_ref().filter(|_| !row.only_as_member).map(|_| "ROUTE_BROKEN").or(row.warning.as_deref());
        assert_eq!(
            Vec::from_iter(service.warnings.iter().map(|warning| warning.reason.name())),
            Vec::from_iter(warned),
            "{}",
            row.case
        );
        assert!(service.is_ready(), "{}", row.case);
        match &row.broken {
            Some(words) => assert!(
                member.summary().starts_with("ROUTE_BROKEN") && member.summary().contains(words),
                "{}: {member:?}",
                row.case
            ),
            None => assert!(member.is_ready(), "{}: {member:?}", row.case),
        }
    }
}
