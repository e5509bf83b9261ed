//! A PersistentVolumeClaim.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

#[derive(Clone, Debug)]
pub struct Claim {
    pub name: String,
    pub uid: String,
    pub is_bound: bool,
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(claim: PersistentVolumeClaim) -> Self {
        Self {
            name: claim.metadata.name.unwrap_or_default(),
            uid: claim.metadata.uid.unwrap_or_default(),
            is_bound: claim.status.and_then(|status| status.phase).as_deref() == Some("Bound"),
        }
    }
}
