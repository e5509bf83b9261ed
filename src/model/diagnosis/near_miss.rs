//! Finds the Pods that a selector was probably meant to match.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    names::{Labels, selects},
    phrases::{self, count, some_of},
};

/// The labels of a namespace's Pods.
#[derive(Clone, Debug, Default)]
pub struct PodLabels {
    pub pods: Vec<Labels>,
    /// The namespace has more Pods than these.
    pub truncated: bool,
}

/// The cost of leaving one of the selector's labels out. Any slip of the keys costs less.
const DROPPED: usize = 10;

/// What to say after "the selector matches no Pods".
pub fn describe(selector: &Labels, all: &PodLabels) -> String {
    if all.pods.is_empty() {
        return "the namespace has no Pods".into();
    }
    let scope =
        if all.truncated { format!(" (of the first {} in the namespace)", all.pods.len()) } else { String::new() };
    let candidates: BTreeSet<_> = all.pods.iter().filter_map(|labels| nearest(selector, labels)).collect();
    let matching = |labels: &Labels| all.pods.iter().filter(|pod| selects(labels, pod)).count();
    let least = candidates.first().map(|(cost, _)| *cost);
    let cheapest = candidates.iter().take_while(|(cost, _)| Some(*cost) == least).take(20);
    let Some((_, repaired)) = cheapest.max_by_key(|(_, labels)| matching(labels)) else {
        return format!("{}{scope}", values_in_use(selector, all));
    };

    let pods = matching(repaired);
    let mut text =
        format!("{} {} {}", count(pods, "Pod"), if pods == 1 { "has" } else { "have" }, phrases::selector(repaired));
    if repaired.len() < selector.len() && selects(repaired, selector) {
        let lacking: Labels = selector.clone().into_iter().filter(|(key, _)| !repaired.contains_key(key)).collect();
        text += &format!(" but not {}", phrases::selector(&lacking));
        // Where the Pods have that key with another value, that is the likelier mistake.
        let theirs = all.pods.iter().filter(|pod| selects(repaired, pod));
        let others: BTreeSet<_> = theirs.flatten().filter(|(key, _)| lacking.contains_key(*key)).collect();
        if !others.is_empty() {
            text += &format!(" (found {})", some_of(others.iter().map(|(key, value)| format!("{key}={value}")), 3));
        }
    }
    text + &scope
}

/// The selector nearest to `selector` that matches `labels`, and its distance.
fn nearest(selector: &Labels, labels: &Labels) -> Option<(usize, Labels)> {
    let (mut cost, mut dropped, mut repaired) = (0, 0, Labels::new());
    for (key, value) in selector {
        let distances = labels.iter().filter_map(|(their_key, their_value)| {
            let distance = match (key == their_key, value == their_value) {
                (true, true) => 0,
                (true, false) => slip(value, their_value)?,
                // `app: web` for `app.kubernetes.io/name: web` is a common mistake, though no slip of the keys.
                (false, true) if !selector.contains_key(their_key) => slip(key, their_key).unwrap_or(DROPPED - 1),
                (false, _) => return None,
            };
            Some((distance, their_key, their_value))
        });
        match distances.min() {
            Some((distance, key, value)) => {
                cost += distance;
                repaired.insert(key.clone(), value.clone());
            }
            None if dropped == 0 => dropped = 1,
            None => return None,
        }
    }
    let cost = cost + dropped * DROPPED;
    (cost > 0 && !repaired.is_empty()).then_some((cost, repaired))
}

/// The edit distance, if it is small enough to be a typing mistake.
fn slip(typed: &str, meant: &str) -> Option<usize> {
    let allowed = (typed.len().max(meant.len()) / 4).clamp(1, 3);
    if typed.len().abs_diff(meant.len()) > allowed {
        return None;
    }
    let distance = strsim::osa_distance(&typed.to_ascii_lowercase(), &meant.to_ascii_lowercase());
    (distance <= allowed).then_some(distance.max(1))
}

fn values_in_use(selector: &Labels, all: &PodLabels) -> String {
    let mut in_use: BTreeMap<String, usize> = BTreeMap::new();
    for (key, value) in all.pods.iter().flatten().filter(|(key, value)| selector.get(*key).is_some_and(|v| v != *value))
    {
        *in_use.entry(format!("{key}={value}")).or_default() += 1;
    }
    if in_use.is_empty() {
        return format!("no Pod in the namespace has similar labels, of {}", count(all.pods.len(), "Pod"));
    }
    let mut in_use: Vec<_> = in_use.into_iter().collect();
    in_use.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
    format!("the namespace's Pods have {}", some_of(in_use.into_iter().map(|(label, _)| label), 5))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> Labels {
        text.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn the_nearest_miss_is_named() {
        let web = "app=web,tier=front";
        let pods = [web, web, web, "app=db,tier=back", "app.kubernetes.io/name=cache"];
        let all = PodLabels { pods: pods.map(labels).into(), truncated: false };
        for (selector, expected) in [
            ("app=wbe", "3 Pods have app=web"),
            ("app=Web", "3 Pods have app=web"),
            ("ap=web", "3 Pods have app=web"),
            ("app=web,teir=front", "3 Pods have app=web,tier=front"),
            ("app=web,track=canary", "3 Pods have app=web but not track=canary"),
            ("app=web,tier=middle", "3 Pods have app=web but not tier=middle (found tier=front)"),
            ("app=cache", "1 Pod has app.kubernetes.io/name=cache"),
            ("app=billing", "the namespace's Pods have app=web, app=db"),
            ("role=queue", "no Pod in the namespace has similar labels, of 5 Pods"),
        ] {
            assert_eq!(describe(&labels(selector), &all), expected, "{selector}");
        }
    }

    #[test]
    fn an_empty_or_partial_list_of_pods_says_so() {
        assert_eq!(describe(&labels("app=web"), &PodLabels::default()), "the namespace has no Pods");
        let partial = PodLabels { pods: vec![labels("app=web")], truncated: true };
        assert_eq!(describe(&labels("app=wbe"), &partial), "1 Pod has app=web (of the first 1 in the namespace)");
    }
}
