//! The signals that stop a command or a server. The first asks it to stop, and a second insists.

pub use self::platform::Signals;

#[cfg(unix)]
mod platform {
    use std::{
        io::{self, IsTerminal},
        time::Duration,
    };

    use tokio::{
        signal::unix::{Signal, SignalKind, signal},
        time::timeout,
    };

    /// `timeout` and other wrappers signal both their child and its group. So much later, it is still the same signal.
    const ECHO: Duration = Duration::from_millis(100);

    pub struct Signals {
        terminate: Signal,
        interrupt: Signal,
        hang_up: Option<Signal>,
    }

    impl Signals {
        /// The handlers are installed at once, so that an early signal is not lost.
        pub fn listen() -> io::Result<Self> {
            Ok(Self {
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
                hang_up: if is_under_nohup() { None } else { Some(signal(SignalKind::hangup())?) },
            })
        }

        pub async fn first(&mut self) {
            tokio::select! {
                _ = self.terminate.recv() => {}
                _ = self.interrupt.recv() => {}
                Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
            }
        }

        /// To be awaited right after `first`. A hang-up never insists: a terminal that closes may send several.
        pub async fn second(&mut self) {
            let echoes = async {
                loop {
                    self.first().await;
                }
            };
            let _ = timeout(ECHO, echoes).await;
            self.hang_up = None;
            self.first().await;
        }
    }

    /// Whether SIGHUP is ignored, which a handler would undo. Only Linux tells safe code. Elsewhere the sign is that
    /// standard error is no terminal, as nohup never leaves it one.
    fn is_under_nohup() -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        mask.map_or_else(|| !io::stderr().is_terminal(), |ignored| ignored & 1 != 0)
    }
}

#[cfg(not(unix))]
mod platform {
    pub struct Signals;

    impl Signals {
        pub fn listen() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub async fn first(&mut self) {
            drop(tokio::signal::ctrl_c().await);
        }

        pub async fn second(&mut self) {
            self.first().await;
        }
    }
}
