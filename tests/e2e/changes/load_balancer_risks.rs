//! Changes that cost a load balancer its address, or make it public.

use serde_json::json;
use svcops::pb::{self, Outcome::*};

use crate::support::*;

on_both!(
    a_load_balancer_whose_type_is_left_out_stays,
    an_internal_load_balancer_is_not_made_public,
    a_load_balancer_is_not_asked_for_another_address_or_kind,
    pinning_the_address_that_it_has_is_no_risk,
);

const RELEASED: &str = "LOAD_BALANCER_RELEASED";
const AWS: &str = "service.beta.kubernetes.io/aws-load-balancer";

impl World {
    /// Has the LoadBalancer "web" get an address, the one that it asks for if any, and returns it once svcops has seen it.
    pub async fn assign_address(&self) -> String {
        if let Some(plane) = self.try_plane() {
            let asked_for = self.read("web").await.unwrap()["spec"]["loadBalancerIP"].clone();
            let ingress = json!([{"ip": asked_for.as_str().unwrap_or("203.0.113.1")}]);
            plane
                .patch(&self.path("services/web/status"), json!({"status": {"loadBalancer": {"ingress": ingress}}}))
                .await;
        }
        let ip = eventually("it has an address", async || {
            Some(self.read("web").await?["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.to_owned())
        })
        .await;
        self.introduce("web").await;
        ip
    }
}

fn pinned(ip: &str) -> pb::ServiceDefinition {
    web("LoadBalancer").with(|s| s.load_balancer_ip = ip.into())
}

async fn a_load_balancer_whose_type_is_left_out_stays(w: World) {
    w.ensure(web("LoadBalancer")).await;
    let ip = w.assign_address().await;
    w.refuses(web(""), &[RELEASED, "PORT_REMOVED"], &ip).await;
    assert_eq!(w.read("web").await.unwrap()["spec"]["type"], "LoadBalancer");
    assert_eq!(found(&w.force(web("")).await.risks), [RELEASED, "PORT_REMOVED"]);
}

async fn an_internal_load_balancer_is_not_made_public(w: World) {
    w.ensure(web("LoadBalancer").annotated(&format!("{AWS}-internal=true"))).await;
    w.assign_address().await;
    w.refuses(web("LoadBalancer"), &["MADE_PUBLIC"], "aws-load-balancer-internal").await;
    let allowed = w.try_ensure(web("LoadBalancer"), |r| r.allow = strings(&["MADE_PUBLIC"])).await.unwrap();
    assert_eq!((allowed.outcome(), found(&allowed.risks)), (Updated, vec!["MADE_PUBLIC"]));
}

async fn a_load_balancer_is_not_asked_for_another_address_or_kind(w: World) {
    w.ensure(pinned("203.0.113.7")).await;
    w.assign_address().await;
    w.refuses(web("LoadBalancer"), &[RELEASED], "no longer asks for 203.0.113.7").await;
    w.refuses(pinned("203.0.113.8"), &[RELEASED], "asks for 203.0.113.8").await;
    w.refuses(pinned("203.0.113.7").annotated(&format!("{AWS}-type=nlb")), &[RELEASED], "aws-load-balancer-type").await;
}

async fn pinning_the_address_that_it_has_is_no_risk(w: World) {
    w.ensure(web("LoadBalancer")).await;
    let ip = w.assign_address().await;
    w.count().await;
    let by_annotation = web("LoadBalancer").annotated(&format!("metallb.io/loadBalancerIPs={ip}"));
    let result = w.ensure(pinned(&ip)).await;
    assert_eq!((result.outcome(), result.risks, w.count().await), (Updated, vec![], (1, 1)));
    assert_eq!(w.ensure(by_annotation).await.risks, []);
}
