//! What an operation returns: the whole answer, with its addresses, or an error with its details.

use crate::model::{ensure::outcome::ServiceResult, error::Error, service::addresses::Address, verdict::Readiness};

pub type Answer<T> = Result<T, CallError>;

/// A Service, or something that holds one, with the addresses of that Service.
#[derive(Clone, Debug)]
pub struct Addressed<T> {
    pub value: T,
    pub addresses: Vec<Address>,
}

#[derive(Debug)]
pub struct CallError {
    pub error: Error,
    pub detail: Option<Box<Detail>>,
    /// What happened to each Service before the call failed. Empty if it had not come to any write.
    pub results: Box<[ServiceResult]>,
}

#[derive(Debug)]
pub enum Detail {
    Readiness(Box<Addressed<Readiness>>),
    /// Those of a set that are not ready.
    Unready(Vec<Addressed<Readiness>>),
}

impl<E: Into<Error>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self { error: error.into(), detail: None, results: Box::default() }
    }
}

impl CallError {
    pub fn with_detail(error: Error, detail: Detail) -> Self {
        Self { detail: Some(Box::new(detail)), ..error.into() }
    }

    pub fn with_results(error: Error, results: Vec<ServiceResult>) -> Self {
        let error = match results.iter().filter(|result| result.error.is_some()).count() {
            0 | 1 => error,
            failed => error.note(format_args!("{failed} of {} Services failed", results.len())),
        };
        Self::from(error).after_writes(results)
    }

    pub fn after_writes(self, results: Vec<ServiceResult>) -> Self {
        Self { results: results.into(), ..self }
    }

    /// Puts `context` before the message.
    pub fn context(self, context: impl std::fmt::Display) -> Self {
        Self { error: self.error.context(context), ..self }
    }

    /// The verdicts that a wait has failed on.
    pub fn laggards(&self) -> impl Iterator<Item = &Readiness> {
        let laggards = match self.detail.as_deref() {
            Some(Detail::Readiness(one)) => std::slice::from_ref(&**one),
            Some(Detail::Unready(all)) => all,
            None => &[],
        };
        laggards.iter().map(|laggard| &laggard.value)
    }
}

/// The results if none failed. Otherwise the first failure, with all the results in its details.
pub fn all_or_error(results: Vec<ServiceResult>) -> Answer<Vec<ServiceResult>> {
    match results.iter().find_map(ServiceResult::failure) {
        Some(error) => Err(CallError::with_results(error, results)),
        None => Ok(results),
    }
}
