//! Helm's and Argo CD's hooks: objects that are made only at some moments of a release's life.

use crate::model::names::Labels;

const ANNOTATIONS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];
const MOMENTS_OF_A_DEPLOY: [&str; 7] =
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "PreSync", "Sync", "PostSync"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    /// An install or an upgrade runs it, so it counts if it exists.
    OfADeploy,
    /// A test, or one for a deletion or a rollback. How it once went says nothing about this deploy.
    Other,
}

impl Hook {
    /// `None` for an object that is no hook.
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let mut moments = ANNOTATIONS.into_iter().filter_map(annotation).flat_map(|list| list.split(',')).peekable();
        moments.peek()?;
        Some(if moments.any(|moment| MOMENTS_OF_A_DEPLOY.contains(&moment.trim())) {
            Self::OfADeploy
        } else {
            Self::Other
        })
    }

    pub fn among(annotations: &Labels) -> Option<Self> {
        Self::of(|key| annotations.get(key).map(String::as_str))
    }
}
