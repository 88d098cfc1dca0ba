//! Pages of `who` and the bounds of the history. `scripts/who.txt` has the rest.

use std::fmt::Write;

use quorlock_proto::limits::{MAX_HISTORY, MAX_LOCKS_PER_EXPIRY};

use super::*;

fn line(it: &Contender) -> String {
    let Contender { holder: Holder { lock, identity, label, token, since_ms, .. }, number, .. } =
        it;
    let watches = it.watches.map(|ahead| format!(" watches {ahead}")).unwrap_or_default();
    let (phase, mode, host) = (it.phase, it.mode, &identity.host);
    format!(
        "{lock} {number}: {phase:?} {mode:?} {host} {label:?} token={token} since={since_ms}{watches}\n"
    )
}

pub fn show(viewer: Viewer, path: &Path) -> String {
    let LockListing { contenders, history, .. } = match viewer.locks(path, None, 0) {
        Ok(listing) => listing,
        Err(why) => return format!("{:?}", why.code()),
    };
    let mut out: String = contenders.iter().map(line).collect();
    for incident in history {
        let Incident { kind, who, what, why, holder, .. } = &*incident;
        let holder = holder.iter().map(|it| format!(" {} token={}", it.lock, it.token));
        let (holder, host) = (holder.collect::<String>(), &who.identity.host);
        writeln!(out, "{kind:?} by {host} as {:?}: {what}{holder} ({why})", who.user).unwrap();
    }
    out
}

pub fn show_sessions(viewer: Viewer) -> String {
    let session = |it: SessionSummary| {
        let entries: String =
            it.contenders.iter().map(|each| format!("  {}", line(each))).collect();
        format!("{} blocked={}\n{entries}", it.party.identity.host, it.is_blocked)
    };
    viewer.sessions(SessionId::default()).0.into_iter().map(session).collect()
}

#[test]
fn pages_of_any_size_show_each_entry_once_and_look_at_no_other_nodes() {
    let mut bench = Bench::default();
    let session = bench.open("a");
    let names = ["a", "a-b", "a/b", "a/b", "a/b", "a/z/y", "b"];
    for name in names {
        bench.request(session, Operation::Acquire(exclusive(name)));
    }
    for number in 0..25_000 {
        let data = create(Name::Exact(path(&format!("a/data-{number}"))), Lifetime::Persistent);
        bench.request(session, alone(Step::Create(data)));
    }
    let all = |top: &str, limit| {
        let (top, mut from, mut seen, mut pages) = (path(top), None, Vec::new(), 0);
        loop {
            let page = Reader::new(&bench.state, session)
                .viewer()
                .locks(&top, from.as_ref(), limit)
                .unwrap();
            assert!(page.contenders.len() <= limit);
            seen.extend(
                page.contenders.iter().map(|it| format!("{}#{}", it.holder.lock, it.number)),
            );
            pages += 1;
            let Some(next) = page.next else { return (seen.join(" "), pages) };
            from = Some(next.to_string().parse().unwrap());
        }
    };
    for limit in [1, 2, 3, 1000] {
        assert_eq!(all("/", limit).0, "/a#0 /a-b#0 /b#0 /a/b#0 /a/b#1 /a/b#2 /a/z/y#0");
        assert_eq!(all("a", limit).0, "/a#0 /a/b#0 /a/b#1 /a/b#2 /a/z/y#0");
    }
    assert_eq!([all("a", 1000).1, all("a/b", 1000).1, all("missing", 1000).1], [1, 1, 1]);
    for text in ["", "7", "/a", "x/a", "1//"] {
        assert!(text.parse::<Bookmark>().is_err(), "{text}");
    }

    let viewer = Reader::new(&bench.state, session).viewer();
    let found = viewer.longest_queues(|lock| lock.is_within(&path("a")), 0..2);
    assert_eq!((found.items, found.total), (vec![&path("a/b"), &path("a")], 3));
    let lists = viewer.queue(&path("a/b"), [0..9, 1..9]).unwrap();
    let numbers =
        lists.map(|it| (it.items.iter().map(|it| it.number).collect::<Vec<_>>(), it.total));
    assert_eq!(numbers, [(vec![0], 1), (vec![2], 2)]);
}

#[test]
fn a_mass_expiry_pushes_no_eviction_out_of_the_history_and_a_repeated_call_counts_once() {
    let mut bench = Bench::default();
    let call = |what: &str| Command::Administer {
        login: Login::Unchecked,
        host: "desk".into(),
        what: what.into(),
        why: String::new(),
    };
    ["one", "one", "two"].into_iter().for_each(|what| _ = bench.apply(call(what)));
    bench.time_ms += 60_000;
    bench.apply(call("two"));
    for _ in 0..20 {
        let session = bench.open("a");
        for number in 0..20 {
            bench.request(session, Operation::Acquire(exclusive(&format!("x{number}"))));
        }
        let effects = bench.apply(Command::Fire(Timer::Session(session)));
        let incidents = effects.iter().filter(|it| matches!(it, Effect::Incident(_)));
        assert_eq!(incidents.count(), MAX_LOCKS_PER_EXPIRY);
    }
    let kept: Vec<_> = bench.state.history.iter().map(|it| it.what.as_str()).collect();
    assert_eq!((&kept[..3], kept.len()), (&["one", "two", "two"][..], 3 + MAX_HISTORY));
}
