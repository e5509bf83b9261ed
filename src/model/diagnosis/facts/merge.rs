//! Asks for the Pods of many selectors in few requests, and for no others. The Services of a release mostly tell their Pods
//! apart by one key, so `app in (cart, shop, web)` gets them all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Fact, List, Need, Pod, Read};
use crate::model::names::{Labels, selects};

/// This many of the longest values still fit in the 8 KiB that proxies allow a URL.
const MOST_VALUES: usize = 110;

/// Each need that is returned stands for the selectors beside it.
pub fn merge(mut selectors: BTreeSet<&Labels>) -> Vec<(Need, Vec<Labels>)> {
    let mut merged = Vec::new();
    while let Some(key) = most_telling_key(&selectors) {
        let mut by_value: BTreeMap<&String, Vec<&Labels>> = BTreeMap::new();
        selectors.retain(|&selector| {
            selector.get(&key).map(|value| by_value.entry(value).or_default().push(selector)).is_none()
        });
        for chunk in Vec::from_iter(by_value).chunks(MOST_VALUES) {
            let members: Vec<Labels> =
                chunk.iter().flat_map(|(_, selectors)| selectors.iter().copied().cloned()).collect();
            let mut shared = members[0].clone();
            shared.retain(|own, value| *own != key && members.iter().all(|member| member.get(own) == Some(value)));
            let values = chunk.iter().map(|(value, _)| (*value).clone()).collect();
            merged.push((Need::PodsAmong { shared, key: key.clone(), values }, members));
        }
    }
    merged
}

/// The one with the most different values, and of those the one that most selectors have.
fn most_telling_key(selectors: &BTreeSet<&Labels>) -> Option<String> {
    let mut uses: BTreeMap<&String, (BTreeSet<&String>, usize)> = BTreeMap::new();
    for (key, value) in selectors.iter().copied().flatten() {
        let (values, selectors) = uses.entry(key).or_default();
        values.insert(value);
        *selectors += 1;
    }
    uses.into_iter()
        .min_by_key(|(_, (values, selectors))| Reverse((values.len(), *selectors)))
        .map(|(key, _)| key.clone())
}

/// Gives each selector its own part of what was read for them all.
pub fn split(key: &str, selectors: Vec<Labels>, read: &Read) -> Vec<(Labels, Read)> {
    let Ok(Fact::Pods(all)) = read.as_deref() else {
        return selectors.into_iter().map(|selector| (selector, read.clone())).collect();
    };
    let mut by_value: HashMap<Option<&String>, Vec<&Arc<Pod>>> = HashMap::new();
    for pod in &all.items {
        by_value.entry(pod.labels.get(key)).or_default().push(pod);
    }
    let part = |selector: Labels| {
        let candidates = by_value.get(&selector.get(key)).into_iter().flatten().copied();
        let items = candidates.filter(|pod| selects(&selector, &pod.labels)).cloned().collect();
        (selector, Ok(Arc::new(Fact::Pods(List { items, truncated: all.truncated }))))
    };
    selectors.into_iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::phrases;

    #[test]
    fn selectors_are_merged_by_the_key_that_tells_them_apart() {
        let labels = |text: &str| -> Labels {
            text.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
        };
        let selectors =
            ["release=shop,app=a", "release=shop,app=b", "release=shop,app=b,role=primary", "k8s-app=dns"].map(labels);
        let describe = |(need, members): (Need, Vec<Labels>)| match need {
            Need::PodsAmong { shared, key, values } => {
                format!("{} {key} in {values:?} for {}", phrases::selector(&shared), members.len())
            }
            other => panic!("{other:?}"),
        };
        let merged: Vec<String> = merge(selectors.iter().collect()).into_iter().map(describe).collect();
        assert_eq!(merged, [r#"release=shop app in {"a", "b"} for 3"#, r#" k8s-app in {"dns"} for 1"#]);
    }
}
