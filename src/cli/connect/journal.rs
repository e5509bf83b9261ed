//! Keeps a re-created Service's replacement in a file for as long as it might be lost with this process.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use crate::{model::names::ServiceKey, ops::base::Journal};

pub struct FileJournal;

impl Journal for FileJournal {
    fn keep(&self, key: &ServiceKey, manifest: &str) -> Option<PathBuf> {
        let saved = save(key, manifest);
        say(&match &saved {
            Ok(file) => format!("re-creating {key}; until that is done, its replacement is in {}", file.display()),
            // As in a container with a read-only root.
            Err(error) => format!("re-creating {key}; its replacement cannot be saved ({error}), and is:\n{manifest}"),
        });
        saved.ok()
    }

    fn report(&self, loss: &str, file: Option<&PathBuf>) {
        say(&match file {
            Some(file) => format!("svcops: {loss}. To finish, run:\n  kubectl apply -f {}", file.display()),
            None => format!("svcops: {loss}. To finish, give kubectl apply the replacement above"),
        });
    }
}

/// The path is absolute, and only the user can read the file.
fn save(key: &ServiceKey, manifest: &str) -> io::Result<PathBuf> {
    let prefix = format!("svcops-{}-{}-", key.namespace(), key.name());
    let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".json").tempfile()?;
    writeln!(file, "{manifest}")?;
    file.as_file().sync_all()?;
    Ok(file.keep()?.1)
}

/// Never wrapped, so that it can be copied. After a hang-up there is no terminal to write to.
fn say(text: &str) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}
