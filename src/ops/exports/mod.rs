//! A Service's export. `calls` makes, reads and deletes one, `wait` follows a new one, `restore` makes one again after a
//! re-creation, and `polls` paces the reads of both.

mod calls;
mod objects;
mod polls;
mod restore;
#[cfg(test)]
mod tests;
mod wait;

pub use self::{calls::Exports, restore::Restorations, wait::ExportRequest};
