//! An object of a release, from its short form to its manifest.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Result;

const KINDS: &str = include_str!("../../releases/kinds.yaml");
const POD: &str = "/spec/template/spec";
const CONTAINER: &str = "/spec/template/spec/containers/0";
const SERVE: &str = "serve() { exec httpd -f -p 8080 -h /www; }";

#[derive(Deserialize)]
struct ShortForm {
    kind: String,
    name: Option<String>,
    program: Option<String>,
    config: Option<String>,
    pod: Option<Value>,
    container: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(try_from = "ShortForm")]
pub struct Object {
    pub kind: String,
    pub name: String,
    pub manifest: Value,
}

impl TryFrom<ShortForm> for Object {
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn try_from(ShortForm { kind, name, program, config, pod, container, rest }: ShortForm) -> Result<Self> {
        let name = name.unwrap_or_else(|| "web".into());
        let mut kinds = serde_saphyr::from_str::<Value>(&KINDS.replace("NAME", &name))?;
        let mut manifest = kinds[&kind].take();
        merge(&mut manifest, json!({"kind": kind, "metadata": {"name": name}}));
        let mut patches = Vec::new();
        if let Some(program) = program {
            let program = kinds["programs"].get(&program).ok_or_else(|| format!("there is no program '{program}'"))?;
            if kind == "Service" {
                manifest["spec"]["ports"] = program["ports"].clone();
            } else {
                patches.push((Some(program["container"].clone()), CONTAINER));
            }
        }
        if let Some(folder) = config {
            patches.push((Some(json!({"volumes": [{"name": "config", "configMap": {"name": name}}]})), POD));
            patches.push((Some(json!({"volumeMounts": [{"name": "config", "mountPath": folder}]})), CONTAINER));
        }
        merge(&mut manifest, rest.into());
        for (patch, path) in patches.into_iter().chain([(pod, POD), (container, CONTAINER)]) {
            if let Some(patch) = patch {
                merge(manifest.pointer_mut(path).ok_or_else(|| format!("a {kind} has no Pods"))?, patch);
            }
        }
        for list in ["initContainers", "containers"] {
            let containers = manifest.pointer_mut(&format!("{POD}/{list}"));
            for container in containers.and_then(Value::as_array_mut).into_iter().flatten() {
                complete(container.as_object_mut().ok_or("a container must be a map")?)?;
            }
        }
        Ok(Self { kind, name, manifest })
    }
}

fn complete(container: &mut Map<String, Value>) -> Result {
    container.entry("image").or_insert("busybox:1".into());
    if let Some(script) = container.remove("run") {
        let script = script.as_str().ok_or("`run` must be text")?;
        container.insert("command".into(), json!(["sh", "-c", format!("{SERVE}; {script}")]));
    }
    Ok(())
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

impl Object {
    pub fn rolls_out(&self) -> bool {
        matches!(self.kind.as_str(), "Deployment" | "StatefulSet" | "DaemonSet")
    }

    pub fn lacks_a_readiness_probe(&self) -> bool {
        let containers = self.manifest["spec"]["template"]["spec"]["containers"].as_array();
        self.rolls_out() && containers.into_iter().flatten().any(|container| container["readinessProbe"].is_null())
    }

    /// As the cluster has it now; null if it does not.
    pub async fn read(&self, kube: &kube::Client, namespace: &str) -> Result<Value> {
        let api_version = self.manifest["apiVersion"].as_str().ok_or_else(|| format!("{self} has no apiVersion"))?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.kind));
        let api = Api::<DynamicObject>::namespaced_with(kube.clone(), namespace, &resource);
        Ok(serde_json::to_value(api.get_opt(&self.name).await?)?)
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}
