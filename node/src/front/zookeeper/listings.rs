//! The four-letter words that list connections, sessions and watches. A listing is cut at a fixed size, and names
//! only paths that its caller may know of.

use std::collections::{BTreeMap, BTreeSet};

use quorlock_core::{Login, Principal, Viewer};

use super::Front;
use super::traffic::{Tally, Totals};
use crate::host::unix_ms;

const MAX_LINES: usize = 10_000;
const MAX_BYTES: usize = 1 << 20;

const CUT: &str = "(there are more, which are left out)\n";

/// None stands for a line that its caller may not see, which counts all the same, since it was looked at.
fn listing(mut lines: impl Iterator<Item = Option<String>>) -> String {
    let mut text = String::new();
    for line in lines.by_ref().take(MAX_LINES) {
        text.extend(line.into_iter().map(|line| line + "\n"));
        if text.len() >= MAX_BYTES {
            break;
        }
    }
    text + lines.next().map_or("", |_| CUT)
}

/// With their sessions, if it `is_full`.
pub(super) fn connections(totals: &Totals, is_full: bool) -> String {
    let line = |(peer, Tally { received, sent, outstanding, session }): (&_, &Tally)| {
        let more = session.filter(|_| is_full).map(|(id, timeout_ms, since_ms)| {
            // Parsers expect all of these. Those that are not kept are as for an unused connection.
            format!(
                ",sid={:#x},lop=NA,est={since_ms},to={timeout_ms},lcxid=0x0,lzxid=0xffffffffffffffff,lresp=0,llat=0,\
                 minlat=0,avglat=0,maxlat=0",
                id.get()
            )
        });
        Some(format!(
            " /{peer}[1](queued={outstanding},recved={received},sent={sent}{})",
            more.unwrap_or_default()
        ))
    };
    listing(totals.clients.iter().map(line)) + "\n"
}

async fn look(
    front: &Front,
    (login, principals): (Login, Vec<Principal>),
    write: impl FnOnce(Viewer) -> String + Send + 'static,
) -> String {
    let look = move |state: &_| match Viewer::new(state, &login, &principals, unix_ms()) {
        Ok(viewer) => write(viewer),
        Err(refusal) => format!("{refusal}\n"),
    };
    front.service.inspect(look).await
}

pub(super) async fn ephemerals(front: &Front, caller: (Login, Vec<Principal>)) -> String {
    look(front, caller, |viewer| {
        let owners = || viewer.ephemerals().map(|(id, paths)| (id, paths.peekable())).filter_map(|(id, mut paths)| paths.peek().is_some().then_some((id, paths)));
        let lines = owners().flat_map(|(id, paths)| {
            std::iter::once(Some(format!("{:#x}:", id.get()))).chain(paths.map(|it| Some(format!("\t{}", it?))))
        });
        format!(
            "SessionTracker dump:\nGlobal Sessions({}):\nephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}",
            viewer.ephemerals().count(),
            owners().count(),
            listing(lines)
        )
    })
    .await
}

pub(super) fn watch_counts(front: &Front) -> String {
    let all = front.service.watchers(0);
    format!(
        "{} connections watching {} paths\nTotal watches:{}\n",
        all.connections, all.paths, all.watches
    )
}

pub(super) async fn watches(
    front: &Front,
    caller: (Login, Vec<Principal>),
    is_by_path: bool,
) -> String {
    let watchers = front.service.watchers(MAX_LINES / 2);
    look(front, caller, move |viewer| {
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, session) in watchers.some.iter().filter(|(path, _)| viewer.may_know_of(path)) {
            // A client can watch any text.
            let path = path.replace(char::is_control, "\u{fffd}");
            let session = format!("{:#x}", session.get());
            let (group, member) = if is_by_path { (path, session) } else { (session, path) };
            groups.entry(group).or_default().insert(format!("\t{member}"));
        }
        let lines =
            groups.into_iter().flat_map(|(group, members)| std::iter::once(group).chain(members));
        let is_cut = watchers.watches > MAX_LINES / 2;
        let text = listing(lines.map(Some));
        let end = if is_cut && !text.ends_with(CUT) { CUT } else { "\n" };
        text + end
    })
    .await
}
