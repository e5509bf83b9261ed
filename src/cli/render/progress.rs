//! Shows a wait as it goes, on standard error: a table that is redrawn on a terminal, and a line now and then in a log.

use std::{io::Write, time::Duration};

use console::Term;
use tokio::time::Instant;

use super::board::Board;

/// A log gets a line no more often than the first, and no less often than the second: CI ends jobs that are silent.
const LOG_PAUSE: Duration = Duration::from_secs(1);
const LOG_SILENCE: Duration = Duration::from_secs(30);

/// Dropping it takes the table off the screen.
pub struct Progress {
    started: Instant,
    terminal: Option<Term>,
    /// The rows on the screen, or the last line in the log.
    shown: Vec<String>,
    shown_at: Instant,
}

impl Progress {
    pub fn new() -> Self {
        // The log of svcops itself would tear the table.
        let can_redraw = !console::is_dumb() && std::env::var_os("RUST_LOG").is_none();
        let terminal = Some(Term::stderr()).filter(|terminal| terminal.is_term() && can_redraw);
        Self { started: Instant::now(), terminal, shown: Vec::new(), shown_at: Instant::now() }
    }

    pub fn show(&mut self, board: &Board) {
        if board.is_empty() {
            return;
        }
        let Some(terminal) = &self.terminal else { return self.log(board.summary()) };
        // A row that wrapped, or scrolled off the top, could not be erased.
        let (rows, columns) = terminal.size();
        let fit = |row: String| console::truncate_str(&row, usize::from(columns).max(2) - 1, "…").into_owned();
        let table = board.table(usize::from(rows).saturating_sub(2), self.started.elapsed());
        self.draw(table.iter().map(|line| fit(line.render(console::colors_enabled_stderr()))).collect());
    }

    fn log(&mut self, summary: String) {
        let is_news = self.shown.first() != Some(&summary);
        if self.shown_at.elapsed() >= if is_news { LOG_PAUSE } else { LOG_SILENCE } {
            let line = super::line::Line::default().plain(format!("{}s: {summary}", self.started.elapsed().as_secs()));
            let _ = writeln!(std::io::stderr(), "{}", line.render(false));
            self.shown = vec![summary];
            self.shown_at = Instant::now();
        }
    }

    fn draw(&mut self, rows: Vec<String>) {
        if rows == self.shown {
            return;
        }
        // One write, so that it does not flicker: up to the old table's top, erase from there, and draw.
        let erase = if self.shown.is_empty() { String::new() } else { format!("\r\x1b[{}A\x1b[J", self.shown.len()) };
        let frame = rows.iter().fold(erase, |frame, row| frame + row + "\n");
        let _ = std::io::stderr().write_all(frame.as_bytes());
        self.shown = rows;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal.is_some() {
            self.draw(Vec::new());
        }
    }
}
