//! The caller's token, from a file that may be renewed while a command runs.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tonic::metadata::AsciiMetadataValue;

use crate::call::Token;

pub struct TokenFile {
    path: PathBuf,
    last: Mutex<AsciiMetadataValue>,
}

impl TokenFile {
    pub fn open(path: &Path) -> Result<Self, String> {
        Ok(Self { path: path.into(), last: Mutex::new(read(path)?) })
    }

    /// The `authorization` header. The last one stands if the file is a pipe, which can be read only once, or is gone or
    /// empty, as in the middle of its renewal.
    pub fn header(&self) -> AsciiMetadataValue {
        let mut last = self.last.lock();
        if self.path.is_file()
            && let Ok(current) = read(&self.path)
        {
            *last = current;
        }
        last.clone()
    }
}

fn read(path: &Path) -> Result<AsciiMetadataValue, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let header = Token::new(text.trim()).and_then(|token| format!("Bearer {}", token.expose()).parse().ok());
    let mut header: AsciiMetadataValue = header.ok_or("it must hold one token and nothing else")?;
    header.set_sensitive(true);
    Ok(header)
}
