//! Finding, listing and deleting an app's Services.

use svcops::pb::{self, LabelScheme, Outcome::*};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    each_label_scheme_sees_only_its_own_services,
    find_passes_over_helpers_and_terminating_services,
    a_stale_find_costs_no_request_and_follows_changes,
    a_bad_app_name_never_reaches_a_selector,
    a_list_is_paged,
    deleting_an_app_reports_each_service,
);

impl World {
    pub async fn find(&self, app: &str, scheme: LabelScheme, allow_stale: bool) -> Result<String, Status> {
        let request = pb::FindAppServiceRequest {
            namespace: self.ns.clone(),
            app: app.into(),
            label_scheme: scheme.into(),
            allow_stale,
            ..Default::default()
        };
        Ok(self.client().find_app_service(request).await?.into_inner().service.unwrap().name)
    }

    pub async fn delete_app(
        &self,
        app: &str,
        edit: impl FnOnce(&mut pb::DeleteAppServicesRequest),
    ) -> Result<Vec<pb::ServiceResult>, Status> {
        let mut request =
            pb::DeleteAppServicesRequest { namespace: self.ns.clone(), app: app.into(), ..Default::default() };
        edit(&mut request);
        Ok(self.client().delete_app_services(request).await?.into_inner().results)
    }

    async fn page(&self, page_size: i32, page_token: String) -> Result<pb::ListAppServicesResponse, Status> {
        let request = pb::ListAppServicesRequest {
            namespace: self.ns.clone(),
            app: "web".into(),
            page_size,
            page_token,
            ..Default::default()
        };
        Ok(self.client().list_app_services(request).await?.into_inner())
    }

    /// The names of the Services of the app "web".
    pub async fn names(&self) -> Vec<String> {
        self.page(1_000, String::new()).await.unwrap().services.into_iter().map(|service| service.name).collect()
    }
}

const OWN: LabelScheme = LabelScheme::Unspecified;

async fn each_label_scheme_sees_only_its_own_services(w: World) {
    w.insert("helm", "app.kubernetes.io/name=web,app.kubernetes.io/managed-by=Helm").await;
    let schemes = [("own", OWN), ("juju", LabelScheme::Juju), ("legacy", LabelScheme::JujuLegacy)];
    for (name, scheme) in schemes {
        w.try_ensure(service(name, "ClusterIP"), |r| r.set_label_scheme(scheme)).await.unwrap();
    }
    for (name, scheme) in schemes {
        assert_eq!(w.find("web", scheme, false).await.unwrap(), name);
        assert_eq!(eventually("it is indexed", async || w.find("web", scheme, true).await.ok()).await, name);
        assert_eq!(outcomes(&w.delete_app("web", |r| r.set_label_scheme(scheme)).await.unwrap()), [(name, Deleted)]);
    }
    assert!(w.read("helm").await.is_some());
}

async fn find_passes_over_helpers_and_terminating_services(w: World) {
    w.ensure(service("web-endpoints", "headless")).await;
    w.insert("member", "svcops/app=web,svcops/recipe=member").await;
    refused(w.find("web", OWN, false).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");

    w.ensure(service("new", "ClusterIP")).await;
    w.ensure(service("old", "ClusterIP")).await;
    refused(w.find("web", OWN, false).await, Code::FailedPrecondition, "AMBIGUOUS_APP", "new, old");
    w.hold("old", true).await;
    w.remove("old").await;
    assert_eq!(w.find("web", OWN, false).await.unwrap(), "new");
}

async fn a_stale_find_costs_no_request_and_follows_changes(w: World) {
    w.insert("web", "svcops/app=web").await;
    until("it is found", async || w.find("web", OWN, true).await.is_ok()).await;
    w.edit("web", serde_json::json!({"metadata": {"labels": {"svcops/app": "db"}}})).await;
    until("it has moved", async || w.find("db", OWN, true).await.is_ok()).await;
    refused(w.find("web", OWN, true).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");
    assert_eq!(w.count().await, (0, 0));

    w.find("db", OWN, false).await.unwrap();
    assert_eq!(w.count().await, (1, 0));
}

async fn a_bad_app_name_never_reaches_a_selector(w: World) {
    w.insert("victim", "svcops/app=a").await;
    for app in ["", "a,b", "a!=b", "a&labelSelector=", " a"] {
        bad_field(w.delete_app(app, |_| ()).await, "app");
        bad_field(w.find(app, OWN, false).await, "app");
    }
    assert_eq!(w.count().await, (0, 0));
}

async fn a_list_is_paged(w: World) {
    for (name, app) in [("e", "web"), ("a", "web"), ("b", "db"), ("d", "web"), ("c", "web"), ("f", "web")] {
        w.insert(name, &format!("svcops/app={app}")).await;
    }
    let (mut pages, mut token) = (Vec::new(), String::new());
    while pages.is_empty() || !token.is_empty() {
        let page = w.page(2, token).await.unwrap();
        pages.push(page.services.into_iter().map(|service| service.name).collect::<String>());
        token = page.next_page_token;
    }
    assert_eq!(pages, ["ac", "de", "f"]);
    bad_field(w.page(2, "x&labelSelector=".into()).await, "page_token");
    bad_field(w.page(-1, String::new()).await, "page_size");
}

async fn deleting_an_app_reports_each_service(w: World) {
    for name in ["held", "web", "web-endpoints"] {
        w.ensure(service(name, "ClusterIP")).await;
    }
    w.hold("held", true).await;
    let expected = [("held", Terminating), ("web", Deleted), ("web-endpoints", Deleted)];
    assert_eq!(outcomes(&w.delete_app("web", |r| r.dry_run = true).await.unwrap()), expected);
    w.count().await;
    assert_eq!(outcomes(&w.delete_app("web", |_| ()).await.unwrap()), expected);
    assert_eq!((w.count().await, w.names().await), ((4, 3), vec!["held".to_owned()]));

    w.hold("held", false).await;
    assert_eq!(w.delete_app("web", |_| ()).await.unwrap(), []);
}
