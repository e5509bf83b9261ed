//! A minimal ServiceExport CRD, and a stand-in for its controller.

use serde_json::{Value, json};
use svcops::pb;
use tonic::Status;

use super::{World, plane::Plane, seconds, until};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const GROUP: &str = "multicluster.x-k8s.io";

impl Plane {
    pub async fn install_crd(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let crd = include_str!("export-crd.json").replace(GROUP, group).replace("v1beta1", version);
        self.post_once(CRDS, crd.replace("ServiceExport", kind).replace("serviceexports", &plural).parse().unwrap())
            .await;
        let served = async || self.send("GET", &format!("/apis/{group}/{version}"), &Value::Null).await;
        until("the CRD is served", async || served().await.is_ok_and(|list| list.to_string().contains(&plural))).await;
    }
}

impl World {
    pub async fn install_exports(&self) {
        if let Some(plane) = self.try_plane() {
            plane.install_crd(GROUP, "v1beta1", "ServiceExport").await;
        }
    }

    pub fn export_path(&self) -> String {
        format!("/apis/{GROUP}/v1beta1/namespaces/{}/serviceexports/web", self.ns)
    }

    pub fn export_name(&self) -> String {
        format!("web.{}.svc.clusterset.local", self.ns)
    }

    /// Once "web" has an export, gives it these conditions, each written "type/status/reason".
    pub async fn answer_export(&self, conditions: &[&str]) {
        let condition = |text: &&str| {
            let parts: Vec<&str> = text.split('/').collect();
            json!({"type": parts[0], "status": parts[1], "reason": parts[2], "message": "says the controller"})
        };
        let status = json!({"status": {"conditions": conditions.iter().map(condition).collect::<Value>()}});
        let path = format!("{}/status", self.export_path());
        until("the export exists", async || self.plane().send("PATCH", &path, &status).await.is_ok()).await;
    }

    pub async fn get_export(&self) -> pb::Export {
        let request = pb::GetExportRequest { namespace: self.ns.clone(), name: "web".into() };
        self.client().get_export(request).await.unwrap().into_inner().export.unwrap()
    }

    pub async fn unexport(&self) -> pb::Outcome {
        let request = pb::UnexportServiceRequest { namespace: self.ns.clone(), name: "web".into() };
        self.client().unexport_service(request).await.unwrap().into_inner().outcome()
    }

    /// Makes the export of "web", and waits for nothing.
    pub async fn just_export(&self) {
        self.export(0.0, |r| (r.skip_dns, r.require_confirmed) = (true, Some(false))).await.unwrap();
    }

    pub async fn export(
        &self,
        timeout: f64,
        edit: impl FnOnce(&mut pb::ExportServiceRequest),
    ) -> Result<pb::ExportServiceResponse, Status> {
        let mut request = pb::ExportServiceRequest {
            namespace: self.ns.clone(),
            name: "web".into(),
            timeout: seconds(timeout),
            ..Default::default()
        };
        edit(&mut request);
        Ok(self.client().export_service(request).await?.into_inner())
    }
}
