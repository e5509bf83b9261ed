//! Finds the labels that a selector was probably meant to match.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::model::{
    names::{Labels, selects},
    phrases::{self, count, some_of},
    verdict::snapshot::{ObjectName, PodLabels},
};

/// The cost of leaving one of the selector's labels out. Any slip of the keys costs less.
const DROPPED: usize = 10;

pub struct NearMiss {
    /// The selector that would match.
    pub labels: Labels,
    pub distance: usize,
    /// It has all of the selector's labels, but for their spelling.
    pub is_typo: bool,
    /// What to say after "the selector matches no Pods".
    pub words: String,
}

pub fn among_pods(selector: &Labels, all: &PodLabels) -> Option<NearMiss> {
    let candidates: BTreeSet<_> = all.sets.keys().filter_map(|labels| nearest(selector, labels)).collect();
    let matching = |wanted: &Labels| {
        all.sets.iter().filter(|(labels, _)| selects(wanted, labels)).map(|(_, pods)| pods).sum::<usize>()
    };
    let least = candidates.first()?.0;
    let cheapest = candidates.into_iter().take_while(|(distance, _)| *distance == least).take(20);
    let (distance, labels) = cheapest.max_by_key(|(_, labels)| matching(labels))?;

    let pods = matching(&labels);
    let subject = format!("{} {}", count(pods, "Pod"), if pods == 1 { "has" } else { "have" });
    let words = format!("{subject} {}", compare(selector, &labels, all.sets.keys()));
    Some(NearMiss { labels, distance, is_typo: distance < DROPPED, words })
}

pub fn in_template(selector: &Labels, template: &Labels, workload: ObjectName) -> Option<NearMiss> {
    let (distance, labels) = nearest(selector, template)?;
    let words = format!("the Pod template of {workload} has {}", compare(selector, &labels, [template].into_iter()));
    Some(NearMiss { labels, distance, is_typo: distance < DROPPED, words })
}

/// The selector's labels that `template` lacks, if it has all the others and nothing that those could be a mistake for.
pub fn awaited(selector: &Labels, template: &Labels) -> Option<Labels> {
    let (shared, lacking): (Labels, Labels) =
        selector.clone().into_iter().partition(|(key, _)| template.contains_key(key));
    let is_mistaken = |(key, value): (&String, &String)| {
        // Any label may have such a value.
        let is_telling = value.parse::<bool>().is_err() && value.parse::<u32>().is_err();
        let mut spare = template.iter().filter(|(their_key, _)| !selector.contains_key(*their_key));
        spare.any(|(their_key, their_value)| slip(key, their_key).is_some() || (is_telling && value == their_value))
    };
    let fits = !shared.is_empty() && !lacking.is_empty() && selects(&shared, template);
    (fits && !lacking.iter().any(is_mistaken)).then_some(lacking)
}

/// "app=web but not tier=middle (found tier=front)".
fn compare<'a>(selector: &Labels, nearest: &Labels, in_use: impl Iterator<Item = &'a Labels>) -> String {
    let mut text = phrases::selector(nearest);
    if nearest.len() < selector.len() && selects(nearest, selector) {
        let lacking: Labels = selector.clone().into_iter().filter(|(key, _)| !nearest.contains_key(key)).collect();
        text += &format!(" but not {}", phrases::selector(&lacking));
        // Where the Pods have that key with another value, that is the likelier mistake.
        let theirs = in_use.filter(|labels| selects(nearest, labels));
        let others: BTreeSet<_> = theirs.flatten().filter(|(key, _)| lacking.contains_key(*key)).collect();
        if !others.is_empty() {
            text += &format!(" (found {})", some_of(others.iter().map(|(key, value)| format!("{key}={value}")), 3));
        }
    }
    text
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

/// What to say if nothing comes near.
pub fn describe_namespace(selector: &Labels, all: &PodLabels) -> String {
    if all.sets.is_empty() {
        return "the namespace has no Pods".into();
    }
    let mut in_use: BTreeMap<String, usize> = BTreeMap::new();
    for (labels, pods) in &all.sets {
        for (key, value) in
            labels.iter().filter(|(key, value)| selector.get(*key).is_some_and(|wanted| wanted != *value))
        {
            *in_use.entry(format!("{key}={value}")).or_default() += pods;
        }
    }
    if in_use.is_empty() {
        return format!("no Pod in the namespace has similar labels, of {}", count(all.sets.values().sum(), "Pod"));
    }
    let mut in_use: Vec<_> = in_use.into_iter().collect();
    in_use.sort_by_key(|(_, pods)| Reverse(*pods));
    format!("the namespace's Pods have {}", some_of(in_use.into_iter().map(|(label, _)| label), 5))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(selector: &Labels, all: &PodLabels) -> String {
        among_pods(selector, all).map_or_else(|| describe_namespace(selector, all), |miss| miss.words)
    }

    fn labels(text: &str) -> Labels {
        text.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn the_nearest_miss_is_named() {
        let web = "app=web,tier=front";
        let pods = [web, web, web, "app=db,tier=back", "app.kubernetes.io/name=cache"];
        let all = PodLabels::new(pods.map(labels));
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
    }
}
