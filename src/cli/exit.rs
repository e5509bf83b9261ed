//! A command's exit status.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Yes = 0,
    No = 1,
    /// Also for bad usage, as in clap.
    CannotTell = 2,
    /// As a shell reports SIGINT.
    Interrupted = 130,
}
