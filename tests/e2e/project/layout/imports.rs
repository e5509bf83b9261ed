//! Which file of a crate imports from which, tests aside.
//!
//! Every `use` and every path is followed, through any re-exports, to the file that defines the item. A method call names
//! no path, so it is not seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{
    Attribute, ImplItem, Item, ItemMod, ItemUse, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path, such as `["super", "plan", "Plan"]`.
type Segments = Vec<String>;

/// Files are named from the crate's source folder, as `model/ensure/plan.rs`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: PathBuf,
    pub to: PathBuf,
    pub item: String,
    /// A `pub use`, which only passes the item on.
    pub re_export: bool,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// In the order in which they are declared.
    children: Vec<String>,
    /// A function may have the name of a child.
    functions: BTreeSet<String>,
    /// The names that `use` brings in, and the path of each.
    aliases: Vec<(String, Segments)>,
    re_exported: Vec<Segments>,
    mentioned: Vec<Segments>,
}

/// A crate's modules, by their paths from its root.
pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads `lib.rs` in `folder`, and the modules that it declares.
    pub fn read(folder: &Path) -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(folder, Vec::new(), "lib.rs".into(), &parse(&folder.join("lib.rs")));
        modules
    }

    /// The modules that `parent` declares, in their order.
    pub fn children(&self, parent: &str) -> Vec<&str> {
        self.0[&vec![parent.to_owned()]].children.iter().map(String::as_str).collect()
    }

    pub fn imports(&self) -> BTreeSet<Import> {
        let mut imports = BTreeSet::new();
        for (at, module) in &self.0 {
            for (paths, re_export) in [(&module.mentioned, false), (&module.re_exported, true)] {
                for (home, item) in paths.iter().filter_map(|path| self.item(at, path)) {
                    imports.insert(Import {
                        from: module.file.clone(),
                        to: self.0[&home].file.clone(),
                        item,
                        re_export,
                    });
                }
            }
        }
        imports.retain(|import| import.from != import.to);
        imports
    }

    fn add(&mut self, folder: &Path, at: Segments, file: PathBuf, items: &[Item]) {
        let mut reader = Reader { module: Module { file: file.clone(), ..Default::default() }, children: Vec::new() };
        items.iter().for_each(|item| reader.visit_item(item));
        for child in reader.children {
            reader.module.children.push(child.ident.to_string());
            let path = [&at[..], &[child.ident.to_string()]].concat();
            if let Some((_, items)) = &child.content {
                self.add(folder, path, file.clone(), items);
            } else {
                let stem: PathBuf = path.iter().collect();
                let plain = stem.with_extension("rs");
                let file = if folder.join(&plain).exists() { plain } else { stem.join("mod.rs") };
                self.add(folder, path, file.clone(), &parse(&folder.join(&file)));
            }
        }
        self.0.insert(at, reader.module);
    }

    /// The module that `name` means inside the module `at`.
    fn module(&self, at: &[String], name: &str) -> Option<Segments> {
        let scope = &self.0[at];
        match name {
            "crate" => Some(Vec::new()),
            "self" => Some(at.to_vec()),
            "super" => Some(at.split_last()?.1.to_vec()),
            _ if scope.children.iter().any(|child| child == name) => Some([at, &[name.to_owned()]].concat()),
            // `use name::name` must not be followed to itself.
            _ => (scope.aliases.iter().filter(|(alias, path)| alias == name && path[0] != name))
                .find_map(|(_, path)| path.iter().try_fold(at.to_vec(), |at, name| self.module(&at, name))),
        }
    }

    /// The module that defines the item which `path` names inside the module `at`, and the item's name there. A path to a
    /// module names no item. One from another crate is put down to the module that brought it in.
    fn item(&self, at: &[String], path: &[String]) -> Option<(Segments, String)> {
        let (name, rest) = path.split_first()?;
        let (scope, module) = (&self.0[at], self.module(at, name));
        if let Some(module) = &module
            && !rest.is_empty()
        {
            return self.item(module, rest);
        }
        let here = Some((at.to_vec(), name.clone()));
        let is_ours = |path: &Segments| path[0] != *name || module.is_some() && path.len() > 1;
        let mut aliases = scope.aliases.iter().filter(|(alias, path)| alias == name && is_ours(path));
        match aliases.find_map(|(_, path)| self.item(at, path)) {
            Some(found) => Some(found),
            None if module.is_some() && !scope.functions.contains(name) => None,
            None => here,
        }
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// Fills in one module from its syntax.
struct Reader<'a> {
    module: Module,
    children: Vec<&'a ItemMod>,
}

impl<'a> Visit<'a> for Reader<'a> {
    fn visit_item(&mut self, item: &'a Item) {
        match item {
            _ if is_for_tests(attributes(item)) => {}
            Item::Mod(child) => self.children.push(child),
            Item::Use(line) => self.read_use(line, &line.tree, Vec::new()),
            Item::Fn(function) => {
                self.module.functions.insert(function.sig.ident.to_string());
                visit::visit_item(self, item);
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &'a ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        if path.leading_colon.is_none() {
            self.module.mentioned.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes.
    fn visit_token_stream(&mut self, tokens: &'a TokenStream) {
        self.read_tokens(tokens.clone());
    }
}

impl Reader<'_> {
    fn read_use(&mut self, line: &ItemUse, tree: &UseTree, mut path: Segments) {
        let (name, rename) = match tree {
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(line, tree, path.clone()));
            }
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(line, &step.tree, path);
            }
            UseTree::Name(last) => (last.ident.to_string(), None),
            UseTree::Rename(last) => (last.ident.to_string(), Some(last.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        if name != "self" {
            path.push(name);
        }
        self.module.aliases.push((rename.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone()));
        match line.vis {
            Visibility::Inherited => self.module.mentioned.push(path),
            _ => self.module.re_exported.push(path),
        }
    }

    /// Takes each run of words joined by `::` for a path, unless it follows a dot.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut before = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    before.push(mark.as_char());
                    if mark.spacing() == Spacing::Alone {
                        before.push(' ');
                    }
                    continue;
                }
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                TokenTree::Ident(word) => match (before.as_str(), self.module.mentioned.last_mut()) {
                    (":: ", Some(path)) => path.push(word.to_string()),
                    (". ", _) => self.module.mentioned.push(Vec::new()),
                    _ => self.module.mentioned.push(vec![word.to_string()]),
                },
                TokenTree::Literal(_) => {}
            }
            before.clear();
        }
    }
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|condition| condition.parse_args::<syn::Ident>().is_ok_and(|word| word == "test"))
}
