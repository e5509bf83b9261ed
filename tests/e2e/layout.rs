//! The source's modules import in one direction only.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(path) else { return vec![path.with_extension("rs")] };
    entries.flat_map(|entry| sources(&entry.unwrap().path())).collect()
}

/// Each `use` and qualified path of a file, tests aside, that starts with one of `prefixes`.
fn imports(file: &Path, prefixes: &[&str]) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let starts = prefixes.iter().flat_map(|prefix| code.match_indices(prefix).map(|(at, _)| &code[at..]));
    starts.map(|rest| rest.split([';', '(']).next().unwrap().to_owned()).collect()
}

/// Asserts that no module in `order` imports from one that comes after it.
fn assert_layered(folder: &str, order: &[&str], prefixes: &[&str]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    for (i, module) in order.iter().enumerate() {
        let files = sources(&folder.join(module));
        for file in files
            .iter()
            .filter(|file| !file.iter().any(|part| part == "tests.rs") && !file.parent().unwrap().ends_with("tests"))
        {
            for import in imports(file, prefixes) {
                let words: Vec<&str> = import.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
                let later = order[i + 1..].iter().find(|later| words.contains(later));
                assert_eq!(later, None, "{} imports {import}", file.display());
            }
        }
    }
}

#[test]
fn topics_import_only_from_those_listed_before_them() {
    for (folder, prefixes) in [("src/model", ["crate::", "use super::"]), ("src/ops", ["ops::", "use super::"])] {
        let listing =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("mod.rs")).unwrap();
        let topics: Vec<&str> =
            listing.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
        assert!(topics.len() > 5, "{topics:?}");
        assert_layered(folder, &topics, &prefixes);
    }
}

#[test]
fn the_layers_import_only_from_those_below_them() {
    assert_layered(
        "src",
        &["model", "shares", "transport", "call", "cluster", "index", "ops", "grpc", "server", "cli"],
        &["crate::"],
    );
}
