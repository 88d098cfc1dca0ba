//! `who`, `sessions` and the history, and users' text in all of them.

use futures_util::future::try_join_all;
use quorlock_client::{IncidentKind, Lock};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn one_command_shows_a_hung_holder_and_its_three_waiters_in_order() {
    let cluster = Cluster::start().await;
    let mut jobs = Vec::new();
    for label in ["hung", "first", "second", "third"] {
        let job = [
            "lock",
            "--label",
            label,
            "jobs/x",
            "--",
            "sh",
            "-c",
            "echo $QUORLOCK_TOKEN; exec sleep 600",
        ];
        jobs.push(Running::start(&mut cluster.command(&job)));
        cluster.until_entries(jobs.len()).await;
    }
    let token = jobs[0].line().await;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let table = cluster.run(&["who", "jobs"]).await.succeeded();
    let rows: Vec<Vec<_>> =
        table.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(
        rows[0][..5],
        ["/jobs/x", "holding", "exclusive", host.trim(), &jobs[0].pid().to_string()]
    );
    assert!(
        humantime::parse_duration(rows[0][5]).unwrap() < LONG && rows[0][6] == token,
        "{table}"
    );
    assert!(rows.iter().map(|row| row[8]).eq(["hung", "first", "second", "third"]), "{table}");

    let lock = cluster.run(&["who", "--json"]).await.json()["locks"][0].take();
    let column = |name| {
        lock["waiters"].as_array().unwrap().iter().map(|it| it[name].clone()).collect::<Value>()
    };
    assert_eq!([column("number"), column("watches")], [json!([1, 2, 3]), json!([0, 1, 2])]);
    assert_eq!(column("pid"), jobs[1..].iter().map(Running::pid).collect::<Value>());

    let sessions = cluster.run(&["sessions"]).await.succeeded();
    let counts =
        ["holding /jobs/x", "waiting /jobs/x", "\n"].map(|words| sessions.matches(words).count());
    assert_eq!(counts, [1, 3, 5], "{sessions}");

    let mut watch = Running::start(&mut cluster.command(&["who", "--watch", "--json"]));
    assert!(watch.line().await.contains("hung"));
    jobs.remove(0).stop(Signal::TERM).await;
    assert!(!watch.line().await.contains("hung"));
    watch.stop(Signal::INT).await.succeeded();
    for job in jobs {
        job.stop(Signal::TERM).await;
    }
}

#[tokio::test]
async fn pages_join_up_to_every_lock_and_every_session() {
    let cluster = Cluster::start().await;
    let (client, count) = (cluster.client(LONG).await, scaled(60_000, 2500));
    let guards =
        try_join_all((0..count).map(|n| client.lock(format!("many/{n:05}")))).await.unwrap();
    let all = client.who("many").await.unwrap();
    assert!(
        all.locks
            .iter()
            .map(|it| it.holders[0].holder.token)
            .eq(guards.iter().map(|it| it.token()))
    );
    let sessions = client.sessions().await.unwrap();
    assert_eq!((sessions[0].contenders.len(), sessions[0].more), (1000, true));

    let first = cluster.run(&["who", "--json", "--limit", "1500"]).await.json();
    let rest = cluster
        .run(&["who", "--json", "--all", "--from", first["next"].as_str().unwrap()])
        .await
        .json();
    assert_eq!((&rest["locks"][0]["path"], &rest["next"]), (&json!("/many/01500"), &Value::Null));
    let short = cluster.run(&["who"]).await;
    assert!(short.out.lines().count() == 201 && short.err.contains("--all"));
    cluster.run(&["who", "--from", "x"]).await.failed(1, "an earlier page");
    assert!(cluster.run(&["who", "none"]).await.succeeded().starts_with("No lock"));
}

#[tokio::test]
async fn the_history_says_who_and_why_and_outlasts_a_restart() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let _cut_off = connect(&proxy.address, T).await.lock("a").await.unwrap();
    proxy.set(Flow::Nothing);
    let client = cluster.client(LONG).await;
    let brief = soon(client.acquire(Lock::exclusive("a").at_most(T / 100))).await.unwrap();
    soon(brief.lost()).await;
    cluster.run(&["user", "add", "shop", "--reason", "launch"]).await.succeeded();
    cluster.run(&["member", "transfer-leader", "--reason", "patching"]).await.succeeded();
    cluster.crash_and_restart().await;

    let history = soon(client.who("/")).await.unwrap().history;
    use IncidentKind::*;
    assert_eq!(
        history.iter().map(|it| (it.kind, it.why.as_str())).collect::<Vec<_>>(),
        [
            (Expiry, "it was not renewed for 2000 ms"),
            (MaximumHold, "its maximum hold of 20 ms ran out"),
            (Administration, "launch"),
            (Administration, "patching"),
        ]
    );
    assert_eq!(
        (history[0].who.pid, history[3].who.host.as_str()),
        (std::process::id(), "127.0.0.1")
    );
    assert_eq!(client.who("a").await.unwrap().history, history[..2]);
    for id in 1..=3 {
        let log = std::fs::read_to_string(cluster.log_file(id)).unwrap();
        assert_eq!(log.matches(r#"what="add user shop" why="launch""#).count(), 1, "{log}");
    }
}

#[tokio::test]
async fn paths_and_labels_stay_text_in_the_terminal_the_logs_and_the_metrics() {
    const PATH: &str = "/<b>\"库存\" 'x'\u{202e}{a}";
    const TEXT: &str = "<script>\"库存\"\nforged\t\r\x1b[2J\u{9b}\u{202e}\\";
    for format in ["text", "json"] {
        let mut cluster = Cluster::start_with(&["--log-format", format]).await;
        let client = cluster.client(LONG).await;
        let _guard = client.acquire(Lock::exclusive(PATH).label(TEXT)).await.unwrap();
        let mut shown =
            vec![cluster.run(&["evict", PATH, "--no-wait", "--reason", TEXT]).await.succeeded()];
        shown.push(cluster.run(&["who"]).await.succeeded());
        shown.push(cluster.run(&["sessions"]).await.succeeded());
        shown.push(cluster.run(&["ls"]).await.succeeded());
        shown.push(cluster.run(&["lock", "--no-wait", PATH, "--", "true"]).await.err);
        let listing = cluster.run(&["who", "--json"]).await.json();
        let (lock, incident) = (&listing["locks"][0], &listing["history"][0]);
        assert!(
            lock["path"] == PATH && lock["holders"][0]["label"] == TEXT && incident["why"] == TEXT
        );

        let leader = cluster.leader().await.unwrap();
        let log = std::fs::read_to_string(cluster.log_file(leader)).unwrap();
        if format == "json" {
            let lines: Vec<Value> =
                log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let fields = lines
                .iter()
                .map(|line| &line["fields"])
                .find(|it| it["message"] == "eviction")
                .unwrap();
            assert!(fields["lock"] == PATH && fields["label"] == TEXT && fields["why"] == TEXT);
        } else {
            shown.push(log);
        }
        for text in shown {
            assert!(text.contains("库存") && !text.contains("\nforged"), "{text}");
            assert!(!text.contains(['\x1b', '\r', '\t', '\u{9b}', '\u{202e}']), "{text:?}");
        }
        let metrics = cluster.get(leader, "/metrics").await;
        assert!(
            metrics.contains("quorlock_locks 1\n") && metrics.is_ascii() && !metrics.contains('<')
        );
    }
}
