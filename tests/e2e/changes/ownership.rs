//! Whose a Service is, and taking one over.

use svcops::pb::{self, LabelScheme, Outcome::*};
use tonic::Code;

use crate::support::*;

on_both!(
    someone_elses_service_is_refused_naming_the_owner,
    adopting_ends_other_apps_claims,
    a_service_with_no_app_belongs_to_requests_with_no_app,
    jujus_own_services_need_no_adoption,
);

async fn someone_elses_service_is_refused_naming_the_owner(w: World) {
    for (name, labels, owner) in [
        ("plain", "", "was not made by svcops"),
        ("helm", "app.kubernetes.io/managed-by=Helm,app.kubernetes.io/name=web", "is managed by Helm"),
        ("other", "svcops/app=db", "belongs to app \"db\""),
        ("legacy", "juju-app=web", "juju-app=web"),
    ] {
        w.insert(name, labels).await;
        w.introduce(name).await;
        refused(w.try_ensure(service(name, "ClusterIP"), |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", owner);
    }
    assert_eq!(w.count().await.1, 0);
}

async fn adopting_ends_other_apps_claims(w: World) {
    w.insert("web", "juju-app=old,app.kubernetes.io/managed-by=juju,app.kubernetes.io/name=old,team=a").await;
    let result = w.try_ensure(web("ClusterIP"), |r| r.adopt = true).await.unwrap();
    assert_eq!(result.outcome(), Updated);
    assert_eq!(result.live().labels, map("app.kubernetes.io/name=old,team=a,svcops/app=web,svcops/generation=1"));
    assert_eq!(w.ensure(web("ClusterIP")).await.outcome(), Unchanged);
}

async fn a_service_with_no_app_belongs_to_requests_with_no_app(w: World) {
    let ensure = async |adopt| {
        let looks_like_an_apps = pb::ServiceDefinition { labels: map("juju-app=x"), ..web("ClusterIP") };
        w.try_ensure(looks_like_an_apps, |r| (r.app, r.adopt) = (String::new(), adopt)).await
    };
    w.ensure(web("ClusterIP")).await;
    refused(ensure(false).await, Code::FailedPrecondition, "NOT_OWNED", "app \"web\"");
    assert_eq!(ensure(true).await.unwrap().outcome(), Updated);
    assert_eq!(ensure(false).await.unwrap().outcome(), Unchanged);
    refused(w.try_ensure(web("ClusterIP"), |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", "adopt");
}

async fn jujus_own_services_need_no_adoption(w: World) {
    w.insert("web", "app.kubernetes.io/managed-by=juju,app.kubernetes.io/name=web").await;
    let definition = pb::ServiceDefinition { labels: map("app.kubernetes.io/name=mine"), ..web("ClusterIP") };
    let result = w.try_ensure(definition, |r| r.set_label_scheme(LabelScheme::Juju)).await.unwrap();
    assert_eq!((result.outcome(), &*result.live().labels["app.kubernetes.io/name"]), (Updated, "web"));
}
