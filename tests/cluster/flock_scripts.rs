//! `quorlock lock` in the places where flock(1) is used: scripts, schedulers and containers.

#![cfg(target_os = "linux")]

use rustix::process::Signal;
use tokio::process::Command;

use crate::flock::job;
use crate::harness::*;

/// Runs `script` in bash, in a new folder, where `$Q` is the program.
fn shell(cluster: &Cluster, folder: &str, script: &str) -> Command {
    let folder = cluster.folder.path().join(folder);
    std::fs::create_dir(&folder).unwrap();
    let mut command = Command::new("bash");
    command.env("Q", PROGRAM).env("QUORLOCK_ENDPOINTS", cluster.endpoints()).env("LC_ALL", "C");
    command.args(["-c", script]).current_dir(folder).stdin(std::process::Stdio::null());
    command
}

/// `locked` runs its arguments under the lock. `locked true` waits for the helpers of flock's job, which
/// inherit its lock.
const SCRIPTS: &[&str] = &[
    "locked bash -c 'exec > >(gzip >o.gz); seq 300000'; locked true; zcat o.gz | cksum",
    "locked sh -c '(sleep 0.3; echo late >f) & echo early'; locked cat f",
    "locked sh -c 'setsid sh -c \"sleep 0.3; echo daemon >f\" & exit 4'; echo $?; locked cat f",
    "locked sh -c 'sleep 0.1 & sleep 0.2 & wait; echo out; echo err >&2; exit 200'",
    "locked sh -c 'exit 75'",
    "locked sh -c 'kill -KILL $$'",
    "seq 50000 | locked sort -rn | locked_too head -2",
    "locked yes | head -1; echo ${PIPESTATUS[0]}",
    "printf 'a\\nb\\nc\\n' >f; { read first; locked sh -c 'read x; echo $x'; cat; } <f",
    "seq 3 | while read n; do locked echo $n; done",
    "locked sh -c 'cat <&5; echo three >&3' 3>f 5<<<five; cat f",
    "locked sh -c 'ls /proc/$$/fd' | head -3",
    "umask 027; ulimit -Sn 200; ODD=$'a\\n\\xff' locked sh -c 'umask; ulimit -n; echo \"$ODD\" | od -c'",
    "locked printf '%s|' '' -- --wait 'a b' $'\\xff' | od -c",
    "printf 'echo no shebang: $1' >s; chmod +x s; locked ./s yes",
    "mkdir d; cd d; rmdir ../d; locked echo gone",
    "trap '' HUP USR1; locked grep Sig[IB] /proc/self/status",
    "TMPDIR=/nowhere HOME=/nowhere locked echo no file",
    "locked sh -c 'echo $(ps -o pgid=,sid= $$)' | cmp - <(echo $(ps -o pgid=,sid= $$))",
    // A daemon, with a stopped child of its own.
    "export -f locked; setsid -w bash -c 'sleep 100 & kill -STOP $!
        until grep -q stopped /proc/$!/status; do :; done
        locked sleep 0.2; grep State /proc/$!/status; exec 2>&-; kill -KILL $!'",
];

#[tokio::test]
async fn ordinary_scripts_give_the_same_output_and_status_as_under_flock_and_leave_nothing() {
    let cluster = Cluster::start().await;
    let programs = [
        ("flock", r#"locked() { flock "$L" "$@"; }; locked_too() { flock "$L"2 "$@"; }"#),
        ("quorlock", r#"locked() { "$Q" lock x -- "$@"; }; locked_too() { "$Q" lock y -- "$@"; }"#),
    ];
    for (number, script) in SCRIPTS.iter().enumerate() {
        let mut results = Vec::new();
        for (name, functions) in programs {
            let folder = format!("{name}-{number}");
            let mut command = shell(&cluster, &folder, &format!("{functions}\n{script}"));
            let ran = run(command.env("L", cluster.folder.path().join("lock"))).await;
            let folder = cluster.folder.path().join(folder);
            let all = procfs::process::all_processes().unwrap().flatten();
            let left = all.filter(|it| it.cwd().is_ok_and(|cwd| cwd.starts_with(&folder))).count();
            results.push((
                ran.status.code(),
                ran.out,
                ran.err,
                if name == "flock" { 0 } else { left },
            ));
        }
        assert_eq!(results[1], results[0], "{script}");
        assert!(!results[0].2.contains("not found"), "{results:?}");
    }
}

#[tokio::test]
async fn helpers_that_outstay_the_linger_are_stopped_and_named() {
    let cluster = Cluster::start().await;
    let script = "sleep 1000 & until grep -q sleep /proc/$!/comm; do :; done; echo $!; exit 3";
    let ran = run(&mut job(&cluster, &["--linger", "200ms", "x"], script)).await;
    let named = format!("left running: sleep (pid {});", ran.out.trim());
    ran.failed(3, &named);

    let mut lingering = Running::start(&mut job(&cluster, &["--linger", "1h", "x"], script));
    lingering.line().await;
    cluster.run(&["lock", "--no-wait", "x", "--", "true"]).await.failed(75, "is held by");
    lingering.stop(Signal::TERM).await;
    let flags = ["--linger", "1h", "--at-most", "1s", "x"];
    run(&mut job(&cluster, &flags, script)).await.failed(76, "at its maximum hold");
}

#[tokio::test]
async fn a_minimum_hold_is_kept_only_for_a_job_that_ran_and_as_asked_only_if_it_succeeded() {
    let cluster = Cluster::start().await;
    let cron = async |rest| cluster.run_line(&format!("lock --no-wait --at-least 1h {rest}")).await;
    cron("a -- no-such-program").await.failed(127, "cannot run");
    cron("a -- /").await.failed(126, "cannot run");
    cron("--release-on-failure a -- false").await.failed(1, "");
    cron("--release-on-failure a -- true").await.succeeded();
    cron("a -- true").await.failed(75, "is held by");
    cron("--busy-status 9 a -- true").await.failed(9, "is held by");
    let quiet = cron("--busy-status 0 a -- echo ran").await;
    assert_eq!((quiet.status.code(), quiet.out + &quiet.err), (Some(0), String::new()));
    cluster.run_line("lock --wait 1s --busy-status 9 a -- true").await.failed(9, "timed out");

    // The command succeeds, and trouble comes while its helper runs.
    let flags = ["--at-least", "1h", "--release-on-failure", "--linger", "1h", "c"];
    let script = "(while kill -0 $$; do sleep 0.01; done 2>&-; echo $PPID; exec sleep 1000) &";
    let mut lingering = Running::start(&mut job(&cluster, &flags, script));
    signal(lingering.line().await.parse().unwrap(), Signal::KILL);
    lingering.wait().await.failed(1, "supervisor was killed");
    cron("c -- true").await.failed(75, "is held by");

    // The job itself said 127.
    cron("b -- env no-such-program").await.failed(127, "");
    cron("b -- true").await.failed(75, "is held by");
}

#[tokio::test]
async fn a_job_that_asks_for_its_own_lock_runs_or_fails_at_once() {
    let cluster = Cluster::start().await;
    let nested = async |line: &str| cluster.run_line(&line.replace('Q', PROGRAM)).await;
    nested("lock a -- Q lock /a -- true").await.failed(1, "already runs under /a");
    nested("lock a -- Q lock b -- Q lock --wait 1h --busy-status 0 a -- true")
        .await
        .failed(1, "wait for itself");
    nested("lock --shared a -- Q lock a -- true").await.failed(1, "wait for itself");
    nested("lock --permits 1 a -- Q lock --permits 1 a -- true").await.failed(1, "wait for itself");
    nested("lock a -- Q lock --no-wait a -- true").await.failed(75, "is held by");
    nested("lock --shared a -- Q lock --shared a -- true").await.succeeded();
    nested("lock b/a -- Q lock a -- true").await.succeeded();

    let stale = cluster.run(&["lock", "a", "--", "printenv", "QUORLOCK_HELD"]).await.succeeded();
    let _guard = cluster.client(LONG).await.lock("a").await.unwrap();
    run(job(&cluster, &["--wait", "1s", "a"], "true").env("QUORLOCK_HELD", stale))
        .await
        .failed(75, "timed out");
}

#[tokio::test]
async fn the_job_gets_the_signals_that_do_not_ask_to_stop() {
    let cluster = Cluster::start().await;
    let script = "for s in USR1 USR2 ALRM; do trap \"echo $s\" $s; done; echo ready; while sleep 0.02; do :; done";
    let mut running = Running::start(&mut job(&cluster, &["x"], script));
    running.line().await;
    for (sent, name) in [(Signal::USR1, "USR1"), (Signal::USR2, "USR2"), (Signal::ALARM, "ALRM")] {
        signal(running.pid(), sent);
        assert_eq!(running.line().await, name);
    }
    let waiter = Running::start(&mut job(&cluster, &["--session-timeout", "10m", "x"], "true"));
    cluster.until_entries(2).await;
    assert!(!waiter.stop(Signal::USR1).await.status.success());
    assert_eq!(cluster.counters().await.entries, 1);
    running.stop(Signal::TERM).await.failed(128 + 15, "");
}

/// Every other timeout is longer than a test may wait.
#[tokio::test]
async fn a_wait_ends_although_the_cluster_is_frozen() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let _guard = cluster.client(LONG).await.lock("x").await.unwrap();
    let line = format!(
        "--endpoints {} --no-discovery --connect-timeout 1h --session-timeout 10m",
        proxy.address
    );
    let waiter = |rest: &str| {
        job(&cluster, &format!("{line} {rest}").split(' ').collect::<Vec<_>>(), "true")
    };
    let queued = Running::start(&mut waiter("--wait 3s --busy-status 0 x"));
    cluster.until_entries(2).await;
    proxy.set(Flow::Nothing);
    run(&mut waiter("--wait 100ms --busy-status 0 x")).await.failed(69, "no answer within --wait");
    queued.wait().await.failed(75, "timed out");
}

#[tokio::test]
#[ignore = "needs root, for namespaces of its own; .ci/run has that"]
async fn as_the_first_process_of_a_read_only_container_it_runs_and_gives_the_right_status() {
    let cluster = Cluster::start().await;
    let container = |arguments: &str| {
        let script = format!(
            "mount -o remount,bind,ro / && ! [ -w /var/tmp ] && exec \"$0\" lock {arguments}"
        );
        let mut command = Command::new("unshare");
        command.args([
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            &script,
            PROGRAM,
        ]);
        command.env("QUORLOCK_ENDPOINTS", cluster.endpoints()).env("TMPDIR", "/var/tmp");
        Running::start(&mut command)
    };
    let stop = async |running: Running| {
        let unshare = procfs::process::Process::new(running.pid().cast_signed()).unwrap();
        signal(unshare.task_main_thread().unwrap().children().unwrap()[0], Signal::TERM);
        running.wait().await
    };
    container("x -- sh -c '(sleep 0.1; echo late >&2) & exit 3'").wait().await.failed(3, "late");
    let mut holder = container("x -- sh -c 'echo ready; exec sleep 1000'");
    holder.line().await;
    let waiter = container("x -- true");
    cluster.until_entries(2).await;
    stop(waiter).await.failed(128 + 15, "");
    stop(holder).await.failed(128 + 15, "");
    assert_eq!(cluster.counters().await.entries, 0);

    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connecting = container(&format!(
        "--endpoints {} --connect-timeout 1h x -- true",
        silent.local_addr().unwrap()
    ));
    let _connection = soon(silent.accept()).await;
    stop(connecting).await.failed(128 + 15, "");
}
