//! A re-created Service and its export as one manifest, from which `kubectl apply` can finish the job.

use serde_json::{Value, json};

use crate::model::{export::ServiceExport, service::Service};

/// One line of ASCII, which is safe in a log or on a terminal whatever the annotations hold.
pub fn manifest(service: &Service, export: Option<&ServiceExport>) -> String {
    let mut items = vec![service.to_json()];
    items.extend(export.map(|export| unowned(export, service)));
    let mut line = String::new();
    for unit in json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }
    line
}

/// The replacement has no UID yet, and the garbage collector takes an export that names the old one.
fn unowned(earlier: &ServiceExport, service: &Service) -> Value {
    let mut export = ServiceExport::owned_by(service, Some(earlier));
    export.metadata.owner_references.retain(|owner| !owner.uid.is_empty());
    let mut object = json!(export);
    object["apiVersion"] = earlier.api_version.as_str().into();
    object["kind"] = "ServiceExport".into();
    // Even if there are none, so that an old export that has not been collected yet loses its owner.
    object["metadata"]["ownerReferences"] = json!(export.metadata.owner_references);
    object
}
