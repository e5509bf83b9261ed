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
}

#[derive(Debug)]
pub enum Detail {
    Readiness(Addressed<Readiness>),
    /// Those of a set that are not ready.
    Unready(Vec<Addressed<Readiness>>),
    /// What happened to each Service before the call failed.
    Partial(Vec<ServiceResult>),
}

impl<E: Into<Error>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self { error: error.into(), detail: None }
    }
}

impl CallError {
    pub fn with_detail(error: Error, detail: Detail) -> Self {
        Self { error, detail: Some(Box::new(detail)) }
    }

    pub fn with_results(error: Error, results: Vec<ServiceResult>) -> Self {
        let error = match results.iter().filter(|result| result.error.is_some()).count() {
            0 | 1 => error,
            failed => error.note(format_args!("{failed} of {} Services failed", results.len())),
        };
        Self::with_detail(error, Detail::Partial(results))
    }
}

/// The results if none failed. Otherwise the first failure, with all the results in its details.
pub fn all_or_error(results: Vec<ServiceResult>) -> Answer<Vec<ServiceResult>> {
    match results.iter().find_map(ServiceResult::failure) {
        Some(error) => Err(CallError::with_results(error, results)),
        None => Ok(results),
    }
}
