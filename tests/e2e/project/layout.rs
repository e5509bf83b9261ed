//! The source's modules import in one direction only.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use imports::Crate;

/// From the lowest.
const LAYERS: [&str; 14] = [
    "model",
    "metrics",
    "shares",
    "transport",
    "call",
    "dns",
    "knock",
    "cluster",
    "index",
    "ops",
    "pb",
    "grpc",
    "server",
    "cli",
];

fn svcops() -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// A crate of these files and their texts.
fn made_up(files: &[(&str, &str)]) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    Crate::read(folder.path())
}

/// The imports by which a module in `folder` reaches one that comes after it in `order`, which must name them all.
fn upward(source: &Crate, folder: &str, order: &[&str]) -> Vec<String> {
    let place = |file: &Path| {
        let module = Path::new(file.strip_prefix(folder).ok()?.iter().next()?).file_stem()?;
        let place = order.iter().position(|name| module == *name);
        assert!(place.is_some() || module == "lib" || module == "mod", "{module:?} has no place in {order:?}");
        place
    };
    let imports = source.imports().into_iter();
    imports
        .filter(|import| place(&import.from).zip(place(&import.to)).is_some_and(|(from, to)| from < to))
        .map(|import| format!("{} imports {} from {}", import.from.display(), import.item, import.to.display()))
        .collect()
}

/// For each group of files that can all reach each other, the imports between them.
fn circles(source: &Crate) -> Vec<String> {
    let imports = source.imports();
    let mut direct: BTreeMap<&Path, BTreeMap<&Path, Vec<&str>>> = BTreeMap::new();
    for import in imports.iter().filter(|import| !import.re_export) {
        direct.entry(&import.from).or_default().entry(&import.to).or_default().push(&import.item);
    }
    let reached_from = |start| {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(file) = pending.pop() {
            pending.extend(direct.get(file).into_iter().flat_map(BTreeMap::keys).filter(|&&to| reached.insert(to)));
        }
        reached
    };
    let reach: BTreeMap<&Path, BTreeSet<&Path>> = direct.keys().map(|&file| (file, reached_from(file))).collect();

    // The files of one circle all reach the same files.
    let mut circles: BTreeMap<&BTreeSet<&Path>, String> = BTreeMap::new();
    for (from, targets) in &direct {
        for (to, items) in targets.iter().filter(|(to, _)| reach.get(*to).is_some_and(|back| back.contains(from))) {
            let line = format!("{} -> {}: {}\n", from.display(), to.display(), items.join(", "));
            circles.entry(&reach[from]).or_default().push_str(&line);
        }
    }
    circles.into_values().collect()
}

#[test]
fn the_layers_import_only_from_those_below_them() {
    assert_eq!(upward(&svcops(), "", &LAYERS), [""; 0]);
}

#[test]
fn topics_import_only_from_those_listed_before_them() {
    let source = svcops();
    for folder in ["model", "ops"] {
        assert_eq!(upward(&source, folder, &source.children(folder)), [""; 0]);
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = circles(&svcops());
    assert!(circles.is_empty(), "these files import each other:\n\n{}", circles.join("\n"));
}

#[test]
fn an_import_from_the_layer_above_is_found_for_every_layer() {
    for pair in LAYERS.windows(2) {
        let (low, high) = (format!("{}.rs", pair[0]), format!("{}.rs", pair[1]));
        let source = made_up(&[
            ("lib.rs", &format!("mod {}; mod {};", pair[0], pair[1])),
            (&low, &format!("use crate::{}::High; pub struct Low;", pair[1])),
            (&high, &format!("use crate::{}::Low; pub struct High;", pair[0])),
        ]);
        assert_eq!(upward(&source, "", &LAYERS), [format!("{low} imports High from {high}")]);
    }
}

#[test]
#[should_panic = "\"extra\" has no place"]
fn a_layer_that_is_not_listed_is_not_passed_over() {
    let files = [("lib.rs", "mod extra; mod model;"), ("extra.rs", "use crate::model::A;"), ("model.rs", "")];
    upward(&made_up(&files), "", &LAYERS);
}

/// `a.rs` imports from `b/inner.rs` through a re-export, and that from `c.rs`, whose text is given.
fn chain_ending_in(c: &str) -> Vec<String> {
    circles(&made_up(&[
        ("lib.rs", "mod a; mod b; mod c; pub use a::A as Renamed;"),
        ("a.rs", "use crate::b::inner; pub struct A;"),
        ("b/mod.rs", "mod inner; pub use inner::inner;"),
        ("b/inner.rs", "pub fn inner(_: crate::c::C) {}"),
        ("c.rs", c),
    ]))
}

#[test]
fn a_circle_is_found_however_its_import_is_written() {
    for c in [
        "use crate::a::A;",
        "use super::{a::{A as B}};",
        "use crate::Renamed;",
        "use crate::a::{self}; fn f(_: Vec<a::A>) {}",
        "fn f() { use crate::a::A; }",
        "fn f() { super::a::A::new(); }",
        "fn f() { println!(\"{}\", [crate::a::A::new()]); }",
        "pub use crate::a::A; fn f(_: A) {}",
        "mod nested { use super::super::a::A; }",
    ] {
        assert_eq!(chain_ending_in(c), ["a.rs -> b/inner.rs: inner\nb/inner.rs -> c.rs: C\nc.rs -> a.rs: A\n"], "{c}");
    }
}

#[test]
fn re_exports_tests_and_comments_make_no_circle() {
    for c in [
        "pub use crate::a::A;",
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "impl C { #[cfg(test)] fn f(_: crate::a::A) {} }",
        "/// See [`crate::a::A`].\npub struct C;",
        "use a::A;",
    ] {
        assert_eq!(chain_ending_in(c), [""; 0], "{c}");
    }
}

#[test]
fn a_parent_and_its_child_can_be_a_circle() {
    let source = made_up(&[
        ("lib.rs", "mod child; pub use child::Child; struct Parent(Child);"),
        ("child.rs", "pub struct Child(Box<super::Parent>);"),
    ]);
    assert_eq!(circles(&source), ["child.rs -> lib.rs: Parent\nlib.rs -> child.rs: Child\n"]);
}
