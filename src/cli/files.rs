//! Reads what `-f` names. Every file is read and checked before the first call, so that a bad one stops the command
//! while nothing has been written or pruned.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    connect::Connection,
    failure::{Failure, Result},
    release::{MemberFlags, Release},
};
use crate::model::{
    limits,
    manifest::{self, Part, Size},
    names::{Namespace, ServiceKey},
    phrases::some_of,
};

const STANDARD_INPUT: &str = "-";
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// What the files are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Write,
    /// The objects are where they are, so `--namespace` is only for those that name none, and there may be no Service.
    Judge,
}

pub struct Manifests {
    files: Vec<ManifestFile>,
    /// For the Services that name none.
    namespace: Namespace,
}

struct ManifestFile {
    name: String,
    text: String,
    part: Part,
}

impl Manifests {
    pub async fn read(paths: Vec<PathBuf>, recursive: bool, purpose: Purpose, connection: &Connection) -> Result<Self> {
        let namespace = connection.namespace().await?;
        // A thread of its own has the stack that the reader needs, and lets Ctrl-C end a read of standard input.
        let (sender, receiver) = oneshot::channel();
        let read = move || drop(sender.send(Self::read_now(&paths, recursive, namespace)));
        std::thread::Builder::new().stack_size(limits::MANIFEST_STACK).spawn(read).map_err(Failure::new)?;
        let manifests = receiver.await.map_err(Failure::new)??;
        manifests.check(purpose == Purpose::Write && connection.has_explicit_namespace())?;
        if purpose == Purpose::Write && manifests.service_count() == 0 {
            return Err(manifests.has_no_service());
        }
        Ok(manifests)
    }

    fn read_now(paths: &[PathBuf], recursive: bool, namespace: Namespace) -> Result<Self> {
        let mut found = Vec::new();
        for path in paths {
            let before = found.len();
            if path != Path::new(STANDARD_INPUT) && path.is_dir() {
                list_folder(path, recursive, &mut found)?;
            } else {
                found.push(path.clone());
            }
            if found.len() == before {
                return Err(about(path.display(), "the folder has no .yaml, .yml or .json file"));
            }
        }
        let files = found.iter().map(|path| ManifestFile::read(path, &namespace)).collect::<Result<_>>()?;
        Ok(Self { files, namespace })
    }

    /// The checks that take more than one file, or that must name two.
    fn check(&self, is_namespace_explicit: bool) -> Result<()> {
        let mut seen = BTreeMap::new();
        for (file, key) in self.services() {
            if is_namespace_explicit && *key.namespace() != self.namespace {
                let problem = format!("Service {key} is not in the namespace {}", self.namespace);
                return Err(about(file, problem).with_hint("leave out --namespace to put each Service where it says"));
            }
            if let Some(other) = seen.insert(key.to_string(), file) {
                let place = if other == file { "twice".into() } else { format!("in {other} too") };
                return Err(about(file, format!("Service {key} is defined {place}")));
            }
        }
        Ok(())
    }

    fn has_no_service(&self) -> Failure {
        if let [ManifestFile { name, part: Part { lack: Some(lack), .. }, .. }] = self.files.as_slice() {
            return about(name, lack);
        }
        about(some_of(self.files.iter().map(|file| &file.name), 5), "none holds a Service")
    }

    fn services(&self) -> impl Iterator<Item = (&str, &ServiceKey)> {
        self.files
            .iter()
            .flat_map(|file| file.part.definitions.iter().map(|service| (file.name.as_str(), &service.key)))
    }

    pub fn service_count(&self) -> usize {
        self.services().count()
    }

    pub fn release(&self, flags: &MemberFlags) -> Result<Release> {
        let services: Vec<_> = self.files.iter().flat_map(|file| &file.part.definitions).collect();
        let mut objects = Vec::new();
        for file in &self.files {
            for object in manifest::objects_in(&file.part.documents) {
                match object.namespace.as_ref().map_or(Ok(self.namespace.clone()), Namespace::new) {
                    Ok(namespace) => objects.push((namespace, object)),
                    Err(error) if flags.judges(&object) => return Err(about(&file.name, error)),
                    Err(_) => objects.push((self.namespace.clone(), object)),
                }
            }
        }
        let members = self.files.iter().flat_map(|file| manifest::possible_members(&file.part.documents));
        let manifest = Value::from_iter(members.cloned()).to_string();
        let release = flags.release_of(self.namespace.clone(), manifest, &services, &objects);
        match release.remedy() {
            _ if !release.namespaces.is_empty() => Ok(release),
            Some(flags) => Err(self.has_no_service().with_hint(format!("{flags} judges its other objects"))),
            None => Err(self.has_no_service()),
        }
    }

    /// The request's namespace: none unless a Service goes there, as a prune would reach into it.
    pub fn default_namespace(&self) -> String {
        let is_used = self.services().any(|(_, key)| *key.namespace() == self.namespace);
        if is_used { self.namespace.to_string() } else { String::new() }
    }

    /// A file with nothing in it, which is what a failed `helm template >FILE` leaves.
    pub fn empty_file(&self) -> Option<&str> {
        self.files.iter().find(|file| file.part.documents.is_empty()).map(|file| file.name.as_str())
    }

    /// One file goes as it is. Of several, each becomes one document.
    pub fn text(&self) -> String {
        match self.files.as_slice() {
            [only] => only.text.clone(),
            files => files.iter().map(|file| format!("{}\n", Value::from(file.part.documents.clone()))).collect(),
        }
    }

    /// Says which file is meant by a place in `text`.
    pub fn legend(&self) -> String {
        match self.files.as_slice() {
            [only] => format!("the manifest is {}", only.name),
            files => some_of(files.iter().zip(1..).map(|(file, n)| format!("document {n} is {}", file.name)), 50),
        }
    }

    /// What the reader said of a Service's own text, which the server does not see when files are joined.
    pub fn warnings(&self, namespace: &str, name: &str) -> impl Iterator<Item = &String> {
        let definitions = self.files.iter().flat_map(|file| &file.part.definitions);
        definitions
            .filter(move |service| service.key.name() == name && service.key.namespace().as_str() == namespace)
            .flat_map(|service| &service.warnings)
    }
}

impl ManifestFile {
    fn read(path: &Path, namespace: &Namespace) -> Result<Self> {
        let is_standard_input = path == Path::new(STANDARD_INPUT);
        let name = if is_standard_input { "standard input".into() } else { path.display().to_string() };
        let source: Box<dyn Read> = if is_standard_input {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path).map_err(|error| about(&name, error))?)
        };
        let mut bytes = Vec::new();
        source.take(limits::REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| about(&name, error))?;
        if bytes.len() > limits::REQUEST_BYTES {
            return Err(about(name, format!("it is larger than {} MiB", limits::REQUEST_BYTES >> 20)));
        }
        // As in kubectl, a byte order mark selects UTF-16, and anything else is UTF-8.
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
            return Err(about(name, format!("line {line} is not valid {}; save the file as UTF-8", encoding.name())));
        }
        let part = manifest::read_part(&text, Some(namespace), Size::LARGEST).map_err(|error| about(&name, error))?;
        Ok(Self { name, text: text.into_owned(), part })
    }
}

fn list_folder(folder: &Path, recursive: bool, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| about(folder.display(), error))?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            // A link may lead back up, so kubectl follows none to a folder either.
            if recursive && !path.is_symlink() {
                list_folder(&path, recursive, found)?;
            }
        } else if path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known))) {
            found.push(path);
        }
    }
    Ok(())
}

fn about(file: impl Display, problem: impl Display) -> Failure {
    Failure::new(format!("{file}: {problem}"))
}
