//! The latest verdict on each Service, and the ways to show them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    address,
    findings::{Teller, how_long},
    line::{Line, Tone},
    routes,
};
use crate::{
    cli::exit::Exit,
    model::{
        finding::{Cause, Named, Warning},
        names::Namespace,
        phrases::{count, some_of},
        verdict::BlockerReason,
    },
    pb::{self, ReadinessState},
};

/// A failed wait's report fits an 80 by 24 screen, with the command, the error and the next prompt.
const SCREEN_COLUMNS: usize = 80;
const REPORT_ROWS: usize = 19;
const MOST_URLS: usize = 3;
/// In the live table, a longer name is cut, to leave room for the reason.
const LIVE_NAME_COLUMNS: usize = 30;

pub struct Board {
    /// By namespace, kind and name.
    verdicts: BTreeMap<(String, String, String), pb::Readiness>,
    names_namespaces: bool,
    is_about_routes: bool,
}

struct Row<'a> {
    name: String,
    verdict: &'a pb::Readiness,
}

impl Board {
    pub fn new(names_namespaces: bool) -> Self {
        Self { verdicts: BTreeMap::new(), names_namespaces, is_about_routes: false }
    }

    /// Otherwise routes are shown where they may be read, and not missed where they may not.
    pub fn about_routes(self, is_about_routes: bool) -> Self {
        Self { is_about_routes, ..self }
    }

    /// `is_complete`: these are all the verdicts, and not only those that changed.
    pub fn update(&mut self, verdicts: Vec<pb::Readiness>, is_complete: bool) {
        if is_complete {
            self.verdicts.clear();
        }
        for mut verdict in verdicts {
            let is_worth_saying = self.is_about_routes || !verdict.kind.is_empty();
            verdict.warnings.retain(|warning| is_worth_saying || warning.reason != Warning::RoutesNotRead.name());
            let key = (verdict.namespace.clone(), verdict.kind.clone(), verdict.name.clone());
            if verdict.has_left {
                self.verdicts.remove(&key)
            } else {
                self.verdicts.insert(key, verdict)
            };
        }
    }

    /// Those of the `optional` members that have no verdict.
    pub fn absent(&self, optional: &[(Namespace, String)]) -> Vec<String> {
        let has_verdict = |namespace: &Namespace, member: &str| {
            let is_it = |verdict| label(verdict).eq_ignore_ascii_case(member.trim_start_matches("Service/"));
            self.verdicts.values().any(|verdict| verdict.namespace == namespace.as_str() && is_it(verdict))
        };
        optional
            .iter()
            .filter(|(namespace, member)| !has_verdict(namespace, member))
            .map(|(_, member)| member.clone())
            .collect()
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let row = |verdict| match label(verdict) {
            none if none.is_empty() => Row { name: "(no Service)".into(), verdict },
            name if self.names_namespaces => Row { name: format!("{}/{name}", verdict.namespace), verdict },
            name => Row { name, verdict },
        };
        self.verdicts.values().map(row).collect()
    }

    /// Those that are ready, and the laggards. Of those, the ones with a known cause come first.
    fn ready_and_laggards(&self) -> (Vec<Row<'_>>, Vec<Row<'_>>) {
        let (ready, mut laggards): (Vec<_>, Vec<_>) = self.rows().into_iter().partition(Row::is_ready);
        laggards.sort_by_key(|row| row.cause().is_none());
        (ready, laggards)
    }

    /// If no member exists at all, the namespace may well be the wrong one.
    pub fn where_it_looked(&self) -> Option<String> {
        let absences = [BlockerReason::ServiceNotFound.name(), BlockerReason::ObjectNotFound.name()];
        let is_absent =
            |verdict: &pb::Readiness| verdict.blockers.iter().any(|blocker| absences.contains(&&*blocker.reason));
        let namespaces: BTreeSet<&str> = self.verdicts.values().map(|verdict| &*verdict.namespace).collect();
        (!self.is_empty() && self.verdicts.values().all(is_absent))
            .then(|| format!("none of this exists yet in the namespace {}; -n chooses another", some_of(namespaces, 3)))
    }

    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty()
    }

    /// Whether a laggard has a cause about which its container may have written something.
    pub fn may_have_logs(&self) -> bool {
        let causes = [Cause::Crashing, Cause::JobFailed, Cause::ProbeFailing].map(Cause::name);
        let may_have_log = |cause: &pb::Finding| causes.contains(&&*cause.reason) && !cause.container.is_empty();
        self.rows().iter().flat_map(|row| &row.verdict.blockers).flat_map(|blocker| &blocker.causes).any(may_have_log)
    }

    pub fn exit(&self) -> Exit {
        let rows = self.rows();
        if rows.iter().any(|row| row.verdict.state() == ReadinessState::NotReady) {
            Exit::No
        } else if rows.iter().all(Row::is_ready) {
            Exit::Yes
        } else {
            Exit::CannotTell
        }
    }

    pub fn message(&self) -> pb::CheckAllReadinessResponse {
        pb::CheckAllReadinessResponse { services: self.rows().into_iter().map(|row| row.verdict.clone()).collect() }
    }

    /// "2 of 3 Services ready", or with other kinds among them "2 of 3 ready".
    pub fn tally(&self) -> String {
        let services = || self.verdicts.values().filter(|verdict| !verdict.name.is_empty());
        let ready = services().filter(|verdict| verdict.state() == ReadinessState::Ready).count();
        match services().all(|verdict| verdict.kind.is_empty()) {
            true => format!("{ready} of {} ready", count(services().count(), "Service")),
            false => format!("{ready} of {} ready", services().count()),
        }
    }

    /// One line for a log.
    pub fn summary(&self) -> String {
        let (_, laggards) = self.ready_and_laggards();
        if laggards.is_empty() {
            return self.tally();
        }
        let names = laggards.iter().map(|row| format!("{} ({})", row.name, row.headline()));
        format!("{}; waiting for {}", self.tally(), some_of(names, 2))
    }

    /// Every Service with all that is known. The laggards come last, where the eye is.
    pub fn report(&self) -> Vec<Line> {
        let (ready, laggards) = self.ready_and_laggards();
        explained(ready.iter().chain(&laggards))
    }

    /// As `report`, cut to one screen: first goes what is ready, and then all but the names of further laggards.
    pub fn short_report(&self) -> Vec<Line> {
        let whole = self.report();
        if height(&whole) <= REPORT_ROWS {
            return whole;
        }
        let (_, mut laggards) = self.ready_and_laggards();
        // One example of each kind of trouble says more than several of one kind.
        let mut kinds = BTreeSet::new();
        let is_repeat: BTreeMap<String, bool> =
            laggards.iter().map(|row| (row.name.clone(), !kinds.insert(row.headline()))).collect();
        laggards.sort_by_key(|row| is_repeat.get(&row.name).copied());

        let cut_after = |rows: usize| {
            let (shown, rest) = laggards.split_at(rows);
            [explained(shown.iter()), names_by_kind(rest)].concat()
        };
        let longer = (2..=laggards.len()).map(cut_after).take_while(|lines| height(lines) <= REPORT_ROWS);
        longer.last().unwrap_or_else(|| cut_after(laggards.len().min(1)))
    }

    /// At most `most` lines, laggards first.
    pub fn table(&self, most: usize, elapsed: Duration) -> Vec<Line> {
        let (ready, laggards) = self.ready_and_laggards();
        let width = name_width(ready.iter().chain(&laggards)).min(LIVE_NAME_COLUMNS);
        let total = ready.len() + laggards.len();
        let shown = if total < most { total } else { most.saturating_sub(1) };
        let mut lines: Vec<Line> = laggards.iter().chain(&ready).take(shown).map(|row| row.live(width)).collect();
        let hidden = if shown < total { format!(", {} not shown", total - shown) } else { String::new() };
        lines.push(Line::of(Tone::Dim, format!("{} after {}s{hidden}", self.tally(), elapsed.as_secs())));
        lines
    }
}

/// A Service by its name alone, and anything else with its kind.
fn label(verdict: &pb::Readiness) -> String {
    if verdict.kind.is_empty() { verdict.name.clone() } else { format!("{}/{}", verdict.kind, verdict.name) }
}

fn name_width<'a>(rows: impl Iterator<Item = &'a Row<'a>>) -> usize {
    rows.map(|row| row.name.len()).max().unwrap_or_default()
}

fn height(lines: &[Line]) -> usize {
    lines.iter().map(|line| line.wrap(false, SCREEN_COLUMNS).len()).sum()
}

fn explained<'a>(rows: impl Iterator<Item = &'a Row<'a>> + Clone) -> Vec<Line> {
    let (width, mut teller) = (name_width(rows.clone()), Teller::default());
    rows.flat_map(|row| [vec![row.heading(width)], row.ways_in(), teller.tell(row.verdict)].concat()).collect()
}

fn names_by_kind(rows: &[Row]) -> Vec<Line> {
    let mut kinds: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for row in rows {
        kinds.entry(row.headline()).or_default().push(&row.name);
    }
    let line = |(kind, names)| Line::of(Tone::Bad, format!("✗ also {kind}: ")).plain(some_of::<&str>(names, 4));
    kinds.into_iter().map(line).collect()
}

impl<'a> Row<'a> {
    fn is_ready(&self) -> bool {
        self.verdict.state() == ReadinessState::Ready
    }

    fn cause(&self) -> Option<&'a pb::Finding> {
        self.verdict.blockers.iter().flat_map(|blocker| &blocker.causes).next()
    }

    /// The first cause, or else the first blocker.
    fn headline(&self) -> &'a str {
        let blocker = self.verdict.blockers.first().map(|blocker| &blocker.reason);
        self.cause().map(|cause| &cause.reason).or(blocker).map_or("", String::as_str)
    }

    /// The mark, the name, the endpoints and, if it is ready, the address.
    fn start(&self, width: usize, laggards_mark: (Tone, &str)) -> Line {
        let (tone, mark) = match self.verdict.state() {
            ReadinessState::Ready => (Tone::Good, "✓"),
            ReadinessState::NotReady => laggards_mark,
            ReadinessState::Unknown | ReadinessState::Unspecified => (Tone::Warning, "?"),
        };
        let name = console::pad_str(&self.name, width, console::Alignment::Left, None);
        let name = if self.name.len() > width { console::truncate_str(&self.name, width, "…") } else { name };
        let endpoints = format!("{}/{}", self.verdict.ready_endpoints, self.verdict.total_endpoints);
        let line = Line::of(tone, mark).plain(format!(" {name}  ")).add(Tone::Dim, format!("{endpoints:5} "));
        match &self.verdict.service {
            Some(service) if self.is_ready() => line.plain(address::most_useful(service).unwrap_or_default()),
            None if self.is_ready() => line.plain(self.verdict.routes.first().map_or("", |route| &route.url)),
            _ => line,
        }
    }

    /// For a ready Service: its other ports, and the URLs in front of it.
    fn ways_in(&self) -> Vec<Line> {
        let Some(service) = self.verdict.service.as_ref().filter(|_| self.is_ready()) else { return Vec::new() };
        let ports = address::other_ports(service).map(|ports| Line::of(Tone::Dim, format!("also {ports}")).indented(4));
        ports.into_iter().chain(routes::lines(&self.verdict.routes, MOST_URLS)).collect()
    }

    fn live(&self, width: usize) -> Line {
        let line = self.start(width, (Tone::Warning, "•"));
        let Some(blocker) = self.verdict.blockers.first() else { return line };
        let message = self.cause().map_or(&blocker.message, |cause| &cause.message);
        line.add(Tone::Warning, self.headline()).plain(format!("  {}", message.lines().next().unwrap_or_default()))
    }

    fn heading(&self, width: usize) -> Line {
        let mut reasons: Vec<&str> = self.verdict.blockers.iter().map(|blocker| blocker.reason.as_str()).collect();
        reasons.dedup();
        let how_long = how_long(self.verdict).map(|time| format!(" {time}")).unwrap_or_default();
        self.start(width, (Tone::Bad, "✗")).add(Tone::Bad, reasons.join(", ")).add(Tone::Dim, how_long)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(name: &str, blocker: Option<&str>) -> pb::Readiness {
        let state = if blocker.is_some() { ReadinessState::NotReady } else { ReadinessState::Ready };
        let blocker = blocker.map(|reason| pb::Blocker {
            reason: reason.into(),
            message: "why ".repeat(40),
            ..Default::default()
        });
        pb::Readiness {
            name: name.into(),
            state: state.into(),
            blockers: Vec::from_iter(blocker),
            ..Default::default()
        }
    }

    #[test]
    fn a_hundred_services_fit_one_screen_with_each_kind_of_laggard_on_it() {
        let mut board = Board::new(false);
        let blocker =
            |n| [None, Some("NO_ENDPOINTS"), Some("PODS_NOT_READY")][usize::from(n >= 50) + usize::from(n == 99)];
        board.update((0..100).map(|n| verdict(&format!("s{n:02}"), blocker(n))).collect(), true);

        let table = board.table(23, Duration::ZERO);
        assert_eq!(table.len(), 23);
        assert!(table[0].render(false).starts_with("• s50"));
        assert_eq!(table[22].render(false), "50 of 100 Services ready after 0s, 78 not shown");

        let report = board.short_report();
        assert!(height(&report) <= REPORT_ROWS);
        assert!(report[2].render(false).starts_with("✗ s99"));
        assert!(report.last().unwrap().render(false).starts_with("✗ also NO_ENDPOINTS: s53"));
    }

    #[test]
    fn a_member_leaves_the_board_only_when_the_server_says_so() {
        let mut board = Board::new(false);
        let missing = verdict("b", Some("SERVICE_NOT_FOUND"));
        board.update(vec![verdict("a", None), missing.clone()], true);
        assert_eq!(board.exit(), Exit::No);
        board.update(vec![pb::Readiness { has_left: true, ..missing }], false);
        assert_eq!((board.exit(), board.tally().as_str()), (Exit::Yes, "1 of 1 Service ready"));
    }
}
