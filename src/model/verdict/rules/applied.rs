//! Whether the cluster runs what a manifest says. Webhooks rewrite registries and add digests, so only tags and the last
//! part of a name are compared.

use crate::model::{
    names::Labels,
    phrases::words,
    verdict::{
        report::{Blocker, BlockerReason},
        snapshot::Workload,
    },
};

/// `wanted` has the manifest's images, by container.
pub fn blocker(workload: &Workload, wanted: &Labels) -> Option<Blocker> {
    let is_applied =
        |container: &str, image: &str| workload.images.get(container).is_some_and(|live| may_be_the_same(image, live));
    let (container, image) = wanted.iter().find(|(container, image)| !is_applied(container, image))?;
    let live = workload.images.get(container).map_or("no such container".into(), |live| words(live, 200));
    let (container, image) = (words(container, 63), words(image, 200));
    Some(BlockerReason::NotApplied.because(format!(
        "the manifest gives the container {container} the image {image}, but {} has {live}\napply the manifest, or wait for whatever applies it",
        workload.object()
    )))
}

fn may_be_the_same(wanted: &str, live: &str) -> bool {
    match (tag_and_digest(wanted), tag_and_digest(live)) {
        // A mirror may fold the whole path into the name, as in `library-nginx`.
        _ if !short_name(live).contains(short_name(wanted)) => false,
        ((Some(wanted), _), (Some(live), _)) if wanted != live => false,
        ((None, Some(wanted)), (_, Some(live))) => wanted == live,
        _ => true,
    }
}

fn short_name(image: &str) -> &str {
    let last = image.rsplit('/').next().unwrap_or(image);
    last.split([':', '@']).next().unwrap_or(last)
}

/// An image with neither has the tag `latest`.
fn tag_and_digest(image: &str) -> (Option<&str>, Option<&str>) {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let tag = name.rsplit('/').next().and_then(|last| Some(last.split_once(':')?.1));
    (tag.or(digest.is_none().then_some("latest")), digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_name_or_tag_or_another_pinned_digest_is_another_image() {
        for (wanted, live, is_same) in [
            ("shop:2", "shop:1", false),
            ("redis:1", "nginx:1", false),
            ("team/shop:2", "mirror.example/team-shop:2", true),
            ("shop:2", "mirror.example:5000/library/shop:2@sha256:aa", true),
            ("shop:2", "shop@sha256:aa", true),
            ("shop", "shop:latest", true),
            ("registry.example:5000/shop", "shop:1", false),
            ("shop@sha256:aa", "shop@sha256:bb", false),
            ("shop@sha256:aa", "mirror.example/shop:2@sha256:aa", true),
        ] {
            assert_eq!(may_be_the_same(wanted, live), is_same, "{wanted} and {live}");
        }
    }
}
