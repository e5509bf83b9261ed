//! A PersistentVolumeClaim.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: String,
    pub is_bound: bool,
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(claim: PersistentVolumeClaim) -> Self {
        Self {
            uid: claim.metadata.uid.unwrap_or_default(),
            is_bound: claim.status.and_then(|status| status.phase).as_deref() == Some("Bound"),
        }
    }
}
