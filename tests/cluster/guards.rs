//! What a guard tells of itself, and what a client takes from its surroundings.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorlock_client::{Code, Error, Lock, Loss, Revocation, blocking, escape};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::harness::*;

#[tokio::test]
async fn an_extended_hold_outlasts_its_first_end_and_a_leader_and_each_loss_has_its_cause() {
    let mut cluster = Cluster::start().await;
    let (client, other) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let extended = client.acquire(Lock::exclusive("extended").at_most(2 * T)).await.unwrap();
    let plain = client.acquire(Lock::all(["plain", "/too"]).at_most(2 * T)).await.unwrap();
    assert_eq!((plain.name(), &plain.names()[1][..]), ("plain", "/too"));
    assert!(extended.hold_left() <= Some(2 * T));
    extended.extend(10 * LONG).await.unwrap();
    extended.extend(T).await.unwrap();
    refused(extended.extend(Duration::ZERO).await, Code::InvalidArgument, "maximum hold");
    cluster.kill_leader().await;

    assert_eq!(soon(plain.lost()).await, Loss::Revoked);
    assert_eq!(plain.revocation(), Some(Revocation::MaximumHold));
    assert!(matches!(plain.extend(LONG).await, Err(Error::Lost(Loss::Revoked))));
    until("the cluster has revoked it", async || {
        !other.who("plain").await.unwrap().history.is_empty()
    })
    .await;
    assert!(other.who("extended").await.unwrap().history.is_empty());
    assert!(extended.hold_left() > Some(LONG) && extended.revocation().is_none());

    other.evict("extended", extended.token(), "").await.unwrap();
    assert_eq!(soon(extended.lost()).await, Loss::Revoked);
    assert_eq!(
        (extended.revocation(), extended.hold_left()),
        (Some(Revocation::Eviction), Some(Duration::ZERO))
    );

    let guard = client.lock("unlimited").await.unwrap();
    guard.extend(T).await.unwrap();
    let signal = guard.signal();
    assert_eq!((signal.loss(), signal.hold_left()), (None, None));
    drop(guard);
    assert_eq!(soon(signal.lost()).await, Loss::Released);
}

#[tokio::test]
async fn an_outage_is_worth_a_retry_and_a_recreated_cluster_is_not() {
    let mut cluster = Cluster::start().await;
    let (client, guard) =
        (cluster.client(T).await, cluster.client(LONG).await.lock("x").await.unwrap());
    assert!(client.try_lock("x").await.unwrap_err().is_retryable());
    assert!(!client.lock("a//b").await.unwrap_err().is_retryable());
    drop(guard);
    (1..=3).for_each(|id| cluster.kill(id));
    assert!(soon(client.get("/")).await.unwrap_err().is_retryable());

    (1..=3).for_each(|id| std::fs::remove_dir_all(cluster.data_dir(id)).unwrap());
    cluster.start_all().await.unwrap();
    let (read, acquire) = soon(async { tokio::join!(client.get("/"), client.lock("x")) }).await;
    for error in [read.unwrap_err(), acquire.unwrap_err()] {
        assert!(error.code() == Some(Code::OtherCluster) && !error.is_retryable(), "{error:?}");
    }
}

#[tokio::test]
async fn any_text_is_a_lock_that_who_shows_readably_under_a_chosen_host_name() {
    let cluster = Cluster::start().await;
    let text = "https://例.example/a?b=🔒 100%\u{202e}";
    let level = cluster.run(&["escape", text]).await.succeeded();
    assert_eq!(level, escape(text) + "\n");
    let name = format!("/pages/{}", level.trim_end_matches('\n'));

    let mut job = cluster.command(&["lock", &name, "--", PROGRAM, "who"]);
    job.env("QUORLOCK_HOST_NAME", "billing-7");
    job.envs(
        ["CA", "SECRET", "SECRET_FILE", "DIGEST", "NO_DISCOVERY", "SESSION_TIMEOUT"]
            .map(|it| (format!("QUORLOCK_{it}"), "")),
    );
    let shown = run(&mut job).await.succeeded();
    let readable = r#"/pages/"https://例.example/a?b=🔒 100%\u{202e}""#;
    assert!(
        shown.contains("billing-7") && shown.contains(readable) && !shown.contains('\u{202e}'),
        "{shown}"
    );
}

#[tokio::test]
async fn an_acquire_and_its_release_have_spans() {
    let cluster = Cluster::start().await;
    let (client, log) = (cluster.client(LONG).await, Arc::new(Mutex::new(Vec::new())));
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    let lines = Lines(log.clone());
    let cycle = async {
        let guard = client.lock("orders/42").await.unwrap();
        (guard.token(), guard.release().await.unwrap()).0
    };
    let token = cycle.with_subscriber(subscriber.with_writer(move || lines.clone()).finish()).await;
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert!(
        log.contains(&format!(r#"quorlock.acquire{{lock="orders/42" token={token}}}"#)),
        "{log}"
    );
    assert!(log.contains(r#"quorlock.release{lock="orders/42"}"#), "{log}");
}

#[derive(Clone)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_cluster_is_run_without_async() {
    let mut cluster = Cluster::start().await;
    let (endpoints, follower) = (cluster.endpoints(), cluster.follower().await);
    let work = move || {
        let admin = blocking::Admin::new(endpoints, patient(LONG)).unwrap().reason("a drill");
        admin.add_user("shop").unwrap();
        assert!(admin.users().unwrap().iter().any(|user| user.name == "shop"));
        assert_eq!(admin.transfer_leader(Some(follower)).unwrap(), follower);
        assert_eq!(admin.status().unwrap().members.len(), 3);
        assert!(!admin.backup().unwrap().is_empty());
    };
    finished(tokio::task::spawn_blocking(work)).await;
}
