//! The command line.

mod commands;
mod connecting;
#[cfg(unix)]
mod interrupted;
#[cfg(unix)]
mod interrupted_recreation;
mod manners;
mod older_server;
mod token_file;
