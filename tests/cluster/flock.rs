//! `quorlock lock`.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;

use crate::harness::*;

pub fn job(cluster: &Cluster, flags: &[&str], script: &str) -> tokio::process::Command {
    let mut command = cluster.command(&["lock"]);
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

/// Leaves a grandchild that ignores signals, has a session of its own, and writes until it is killed
/// or its folder goes. It says when that has begun, and who its supervisor is.
const STUBBORN: &str = r#"
    trap 'echo warned >> out' TERM HUP INT
    (setsid sh -c 'trap "" TERM HUP INT; echo first >> out; echo $0; while echo first >> out; do sleep 0.01; done' $PPID &)
    while [ -d "$PWD" ]; do sleep 0.1; done"#;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    NetworkCut,
    ToWrapper(Signal),
    GroupKilled,
    SupervisorKilled,
    SupervisorFrozenAndNetworkCut,
    SupervisorFrozenAndWrapperTold,
    MaximumHold,
}

async fn the_job_is_dead_before_the_next_starts(mishap: Mishap) -> Ran {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let at_most = if matches!(mishap, Mishap::MaximumHold) { "1s" } else { "1h" };
    let flags =
        ["--endpoints", &proxy.address, "--session-timeout", "2s", "--at-most", at_most, "x"];
    let mut first = Running::start(job(&cluster, &flags, STUBBORN).process_group(0));
    let supervisor = first.line().await.parse().unwrap();
    let next = Running::start(&mut job(&cluster, &["x"], "echo next >> out; sleep 0.2"));
    if !matches!(mishap, Mishap::MaximumHold) {
        cluster.until_entries(2).await;
    }
    match mishap {
        Mishap::NetworkCut => proxy.set(Flow::Nothing),
        Mishap::ToWrapper(which) => signal(first.pid(), which),
        Mishap::GroupKilled => {
            kill_process_group(Pid::from_raw(first.pid() as i32).unwrap(), Signal::KILL).unwrap()
        }
        Mishap::SupervisorKilled => signal(supervisor, Signal::KILL),
        Mishap::SupervisorFrozenAndNetworkCut => {
            signal(supervisor, Signal::STOP);
            proxy.set(Flow::Nothing);
        }
        Mishap::SupervisorFrozenAndWrapperTold => {
            signal(supervisor, Signal::STOP);
            signal(first.pid(), Signal::TERM);
        }
        Mishap::MaximumHold => {}
    }

    next.wait().await.succeeded();
    let out = std::fs::read_to_string(cluster.folder.path().join("out")).unwrap();
    assert!(out.starts_with("first\n") && out.ends_with("\nnext\n"), "{mishap:?}: {out}");
    let has_grace = !matches!(
        mishap,
        Mishap::GroupKilled | Mishap::SupervisorKilled | Mishap::SupervisorFrozenAndNetworkCut
    );
    assert_eq!(out.contains("warned"), has_grace, "{mishap:?}");
    first.stop(Signal::CONT).await
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_network_is_cut() {
    the_job_is_dead_before_the_next_starts(Mishap::NetworkCut)
        .await
        .failed(76, "the lock was lost");
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_wrapper_is_told_to_stop() {
    let told = [Signal::TERM, Signal::HUP].map(Mishap::ToWrapper);
    for mishap in told.into_iter().chain([Mishap::SupervisorFrozenAndWrapperTold]) {
        let ran = the_job_is_dead_before_the_next_starts(mishap).await;
        assert_eq!(ran.status.code(), Some(128 + 9), "the job's own status");
    }
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_wrapper_or_its_group_is_killed() {
    for mishap in [Mishap::ToWrapper(Signal::KILL), Mishap::GroupKilled] {
        assert_eq!(the_job_is_dead_before_the_next_starts(mishap).await.status.signal(), Some(9));
    }
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_wrapper_is_frozen() {
    the_job_is_dead_before_the_next_starts(Mishap::ToWrapper(Signal::STOP))
        .await
        .failed(76, "the lock was lost");
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_supervisor_is_killed() {
    the_job_is_dead_before_the_next_starts(Mishap::SupervisorKilled)
        .await
        .failed(1, "supervisor was killed");
}

#[tokio::test]
async fn the_job_is_dead_first_when_the_supervisor_is_frozen() {
    the_job_is_dead_before_the_next_starts(Mishap::SupervisorFrozenAndNetworkCut)
        .await
        .failed(76, "the lock was lost");
}

#[tokio::test]
async fn the_jobs_own_process_dies_when_both_its_guardians_are_killed() {
    let cluster = Cluster::start().await;
    let mut running = Running::start(&mut job(&cluster, &["x"], "echo $PPID; exec sleep 100"));
    let supervisor = running.line().await.parse().unwrap();
    signal(running.pid(), Signal::STOP);
    signal(supervisor, Signal::KILL);
    // This returns only when the job, which has the output open, is dead.
    assert_eq!(running.stop(Signal::KILL).await.status.signal(), Some(9));
}

#[tokio::test]
async fn the_job_is_dead_first_when_its_maximum_hold_runs_out() {
    the_job_is_dead_before_the_next_starts(Mishap::MaximumHold)
        .await
        .failed(76, "maximum hold ran out");
}

#[tokio::test]
#[ignore = "needs root, for namespaces of its own; .ci/run has that"]
async fn a_process_that_proc_hides_is_stopped_and_a_foreign_proc_is_refused() {
    let cluster = Cluster::start().await;
    // A program that its user may run but not read is hidden from that user.
    let script = r#"
        install -m 755 "$0" quorlock && install -m 711 "$(command -v sleep)" hidden && chmod 755 . &&
        mount -t proc -o hidepid=2 proc /proc &&
        exec setpriv --reuid 65534 --regid 65534 --clear-groups ./quorlock lock --linger 0s x -- sh -c \
            './hidden 100 & while [ -e /proc/$!/stat ]; do sleep 0.01; done; kill -0 $!'"#;
    let unshare = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::new("unshare");
        command.env("QUORLOCK_ENDPOINTS", cluster.endpoints()).env_remove("TMPDIR");
        run(command.args(arguments).current_dir(&cluster.folder)).await
    };
    // This returns only when the straggler, which has the output open, is dead.
    unshare(&["--mount", "sh", "-c", script, PROGRAM]).await.succeeded();
    unshare(&["--pid", "--fork", PROGRAM, "lock", "x", "--", "true"])
        .await
        .failed(1, "/proc is not that of this PID namespace");
}

#[tokio::test]
async fn the_command_gets_its_token_and_input_and_gives_its_status() {
    let cluster = Cluster::start().await;
    let token = async |name| {
        run(&mut job(&cluster, &[name], "echo $QUORLOCK_TOKEN")).await.json().as_u64().unwrap()
    };
    assert!(token("a/b").await < token("/a/b").await);
    run(&mut job(&cluster, &["x"], "echo oops >&2; exit 3")).await.failed(3, "oops");
    run(&mut job(&cluster, &["x"], "kill -TERM $$")).await.failed(128 + 15, "");
    cluster.run(&["lock", "x", "--", "no-such-program"]).await.failed(127, "cannot run");
    cluster.run(&["lock", "x", "--", "/"]).await.failed(126, "cannot run");
    let literal =
        cluster.run(&["lock", "x", "--", "printf", "%s|", "$HOME", "--", "a b", ""]).await;
    assert_eq!(literal.succeeded(), "$HOME|--|a b||");

    let mut cat = Running::start(job(&cluster, &["x"], "cat").stdin(Stdio::piped()));
    cat.child.stdin.take().unwrap().write_all(b"typed in").await.unwrap();
    assert_eq!(cat.wait().await.succeeded(), "typed in");

    let mut under_nohup = tokio::process::Command::new("nohup");
    under_nohup.args([
        PROGRAM,
        "lock",
        "--endpoints",
        &cluster.endpoints(),
        "x",
        "--",
        "sh",
        "-c",
        "kill -HUP $$; echo alive",
    ]);
    assert_eq!(run(under_nohup.stdin(Stdio::null())).await.succeeded(), "alive\n");
    assert_eq!(cluster.counters().await.sessions, 0);
    cluster.until_empty().await;
}

#[tokio::test]
async fn each_flag_takes_its_kind_of_lock() {
    let cluster = Cluster::start().await;
    let hold = async |flags: &[&str]| {
        let mut holder =
            Running::start(&mut job(&cluster, flags, "echo slots $QUORLOCK_SLOTS; sleep 1000"));
        (holder.line().await, holder)
    };
    let attempt =
        async |flags: &[&str]| run(&mut job(&cluster, flags, "echo $QUORLOCK_SLOTS")).await;

    let _reader = hold(&["--shared", "--label", "report", "x"]).await;
    attempt(&["--shared", "--no-wait", "x"]).await.succeeded();
    attempt(&["--no-wait", "x"]).await.failed(75, r#"/x is held by "report", pid "#);
    attempt(&["--wait", "500ms", "x"]).await.failed(75, "timed out waiting for");

    let (slots, _pool) = hold(&["--permits", "2/3", "pool"]).await;
    assert_eq!(slots, "slots 0,1");
    assert_eq!(attempt(&["--permits", "3", "pool"]).await.succeeded(), "2\n");
    attempt(&["--permits", "2/3", "--no-wait", "pool"]).await.failed(75, r#"held by "sh""#);
    attempt(&["--permits", "4", "pool"]).await.failed(1, "a semaphore of 3");
    attempt(&["--permits", "many", "pool"]).await.failed(2, "write N, or K/N");
    attempt(&["--grace", "6s", "y"]).await.failed(1, "does not fit");

    let hosts = (0..5).map(|_| attempt(&["--at-least", "1h", "--no-wait", "cron"]));
    let mut statuses: Vec<_> =
        futures_util::future::join_all(hosts).await.iter().map(|ran| ran.status.code()).collect();
    statuses.sort();
    assert_eq!(statuses, [0, 75, 75, 75, 75].map(Some));
    attempt(&["--no-wait", "cron"]).await.failed(75, "is held by");
}

#[tokio::test]
async fn an_interrupted_waiter_has_left_the_queue_when_it_exits() {
    let cluster = Cluster::start().await;
    let _guard = cluster.client(LONG).await.lock("x").await.unwrap();
    let waiter = Running::start(&mut job(&cluster, &["--session-timeout", "10m", "x"], "echo ran"));
    cluster.until_entries(2).await;
    let ran = waiter.stop(Signal::TERM).await;
    assert_eq!((ran.status.signal(), ran.out + &ran.err), (Some(15), String::new()));
    assert_eq!(cluster.counters().await.entries, 1);
}

#[tokio::test]
async fn on_a_terminal_it_says_for_whom_it_waits_and_the_job_gets_the_keys() {
    let cluster = Cluster::start().await;
    let lock = quorlock_client::Lock::exclusive("x").label("backup\u{1b}[2J");
    let guard = cluster.client(LONG).await.acquire(lock).await.unwrap();
    let endpoints = cluster.endpoints();
    let user = move || {
        let on_terminal = |script| {
            let (terminal, inside) = pty_process::blocking::open().unwrap();
            // The test itself may have been started with Ctrl-C ignored.
            let arguments = [
                "--default-signal=INT",
                PROGRAM,
                "lock",
                "--endpoints",
                &endpoints,
                "x",
                "--",
                "sh",
                "-c",
                script,
            ];
            (
                pty_process::blocking::Command::new("env").args(arguments).spawn(inside).unwrap(),
                terminal,
            )
        };
        let see = |screen: &mut dyn BufRead, words: &str| {
            assert!(
                screen.lines().map_while(Result::ok).any(|line| line.contains(words)),
                "never saw {words}"
            );
        };

        let (mut patient, terminal) = on_terminal(
            "trap 'echo caught' INT; echo ready; until read a; do :; done; echo got $a",
        );
        let screen = &mut BufReader::new(&terminal);
        see(screen, r#"waiting for /x, held by "backup\u{1b}[2J", pid "#);
        drop(guard);
        see(screen, "ready");
        (&terminal).write_all(b"\x03").unwrap();
        see(screen, "caught");
        (&terminal).write_all(b"hello\n").unwrap();
        see(screen, "got hello");
        assert!(patient.wait().unwrap().success());

        let (mut plain, terminal) = on_terminal("echo ready; read a");
        see(&mut BufReader::new(&terminal), "ready");
        (&terminal).write_all(b"\x03").unwrap();
        assert_eq!(plain.wait().unwrap().signal(), Some(2));
    };
    finished(tokio::task::spawn_blocking(user)).await;
    assert_eq!(cluster.counters().await.entries, 0);
}
