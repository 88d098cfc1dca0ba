//! What is particular to each kind of lock.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorlock_client::{Client, Code, Error, Guard, Lock, Loss, Transaction};
use rand::{RngExt, SeedableRng};

use crate::harness::*;

type Waiter<'a> = Pin<Box<dyn Future<Output = Result<Guard, Error>> + 'a>>;

/// Whether it still waits, once the client has heard everything up to now.
async fn waits<F: Future + Unpin>(client: &Client, waiter: &mut F) -> bool {
    client.exists("anything").await.unwrap();
    waiter.now_or_never().is_none()
}

async fn queue(client: &Client, lock: Lock) -> Waiter<'_> {
    let mut waiter: Waiter = Box::pin(client.acquire(lock));
    assert!((&mut waiter).now_or_never().is_none() && waits(client, &mut waiter).await);
    waiter
}

#[tokio::test]
async fn a_downgrade_lets_no_writer_in() {
    let cluster = Cluster::start().await;
    let (a, b) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let writing = a.lock("x").await.unwrap();
    let (reader, mut writer) =
        (queue(&b, Lock::shared("x")).await, queue(&b, Lock::exclusive("x")).await);
    let token = writing.token();

    let reading = writing.downgrade().await.unwrap();
    soon(reader).await.unwrap().release().await.unwrap();
    assert!(waits(&b, &mut writer).await && reading.is_held() && reading.token() == token);
    reading.release().await.unwrap();
    assert!(soon(writer).await.unwrap().token() > token);
}

#[tokio::test]
async fn readers_that_keep_arriving_do_not_starve_a_writer() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let first = client.lock("x").await.unwrap();
    let reader = queue(&client, Lock::shared("x")).await;
    let mut writer = queue(&client, Lock::exclusive("x")).await;
    let mut later = vec![queue(&client, Lock::shared("x")).await];

    first.release().await.unwrap();
    let reader = soon(reader).await.unwrap();
    later.push(queue(&client, Lock::shared("x")).await);
    assert!(waits(&client, &mut writer).await && waits(&client, &mut later[0]).await);
    reader.release().await.unwrap();
    let writer = soon(writer).await.unwrap();
    later.push(queue(&client, Lock::shared("x")).await);
    assert_eq!(client.holders("x").await.unwrap().len(), 1);
    writer.release().await.unwrap();
    let _together = soon(join_all(later)).await;
    assert_eq!(client.holders("x").await.unwrap().len(), 3);
}

#[tokio::test]
async fn multi_locks_in_opposite_orders_with_random_cancels_all_make_progress() {
    let cluster = Cluster::start().await;
    let taken = [AtomicBool::new(false), AtomicBool::new(false)];
    let loops: [&[usize]; 4] = [&[0, 1], &[1, 0], &[0], &[1]];
    let each = (0..).zip(loops).map(async |(seed, names)| {
        let (client, mut random) =
            (cluster.client(LONG).await, rand::rngs::StdRng::seed_from_u64(seed));
        let (mut granted, mut cancelled) = (0, 0);
        while granted < 50 || cancelled < 10 {
            let mut acquiring =
                pin!(client.acquire(Lock::all(names.iter().map(|name| ["x", "y"][*name]))));
            // A cancel comes after none, one or two round trips.
            let round_trips = random.random_range(0..8);
            let patience = async {
                for _ in 0..round_trips {
                    client.exists("x").await.unwrap();
                }
            };
            tokio::select! {
                biased;
                guard = &mut acquiring => {
                    let _guard = guard.unwrap();
                    assert!(!names.iter().any(|name| taken[*name].swap(true, SeqCst)));
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    names.iter().for_each(|name| taken[*name].store(false, SeqCst));
                    granted += 1;
                }
                () = patience, if round_trips < 3 => cancelled += 1,
            }
        }
        client
    });
    let _still_open = soon(join_all(each)).await;
    cluster.until_empty().await;
}

#[tokio::test]
async fn one_deadline_covers_a_multi_lock_and_it_then_holds_none() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let (x, _y) = (client.lock("x").await.unwrap(), client.lock("y").await.unwrap());
    let both = queue(&client, Lock::all(["x", "y"]).wait(T)).await;
    x.release().await.unwrap();
    assert!(matches!(soon(both).await, Err(Error::TimedOut(Some(_)))));
    assert!(client.try_lock("x").await.is_ok());
}

#[tokio::test]
async fn a_semaphore_grants_distinct_slots_and_several_at_once_or_none() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let permits = |take| Lock::permits("pool", take, 10);
    let mut held: Vec<_> =
        join_all((0..10).map(|_| client.acquire(permits(1)))).await.into_iter().flatten().collect();
    assert_eq!(
        held.iter().map(|guard| guard.slots()[0]).collect::<Vec<_>>(),
        Vec::from_iter(0..10)
    );

    let mut three = queue(&client, permits(3)).await;
    drop((held.remove(7), held.remove(4)));
    assert!(waits(&client, &mut three).await);
    assert!(
        matches!(client.acquire(permits(1).no_wait()).await, Err(Error::Busy(_))),
        "no overtaking"
    );
    drop(held.remove(1));
    assert_eq!(soon(three).await.unwrap().slots(), [1, 4, 7]);
}

#[tokio::test]
async fn an_owner_re_enters_and_only_its_last_release_is_sent() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let (owner, stranger) = (client.owner(), client.owner());
    let (outer, same_time) =
        tokio::try_join!(owner.acquire(Lock::all(["x", "y"])), owner.lock("/x")).unwrap();
    let reading = owner.clone().acquire(Lock::shared("y")).await.unwrap();
    assert!(outer.token() == same_time.token() && outer.token() == reading.token());
    assert_eq!(
        owner.acquire(Lock::all(["y", "z"])).await.unwrap_err().code(),
        Some(Code::InvalidArgument)
    );

    outer.release().await.unwrap();
    drop(same_time);
    assert!(matches!(stranger.acquire(Lock::exclusive("x").no_wait()).await, Err(Error::Busy(_))));
    reading.release().await.unwrap();
    assert_eq!(cluster.counters().await.releases, 1);

    let shared = owner.acquire(Lock::shared("x")).await.unwrap();
    assert!(owner.lock("x").await.unwrap_err().to_string().contains("would wait for itself"));
    client.close().await.unwrap();
    assert!(matches!(owner.acquire(Lock::shared("x")).await, Err(Error::Lost(Loss::Closed))));
    assert!(!shared.is_held());
}

#[tokio::test]
async fn an_observer_sees_each_leader_through_a_failover() {
    let mut cluster = Cluster::start().await;
    let (a, b) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let mut observer = cluster.client(LONG).await.election("boss").observe().await.unwrap();
    let mut next =
        async || soon(observer.next()).await.unwrap().map(|leader| (leader.value, leader.token));
    assert_eq!(next().await, None);

    let first = a.election("boss").campaign("a").await.unwrap();
    assert_eq!(next().await, Some(("a".into(), first.token())));
    let second = tokio::spawn(async move { b.election("boss").campaign("b").await });
    cluster.until_entries(2).await;
    cluster.kill_leader().await;
    soon(first.resign()).await.unwrap();
    let second = finished(second).await.unwrap();
    assert_eq!(next().await, Some(("b".into(), second.token())));
    drop(second);
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn a_minimum_hold_outlasts_its_release_and_its_session() {
    let cluster = Cluster::start().await;
    let (a, b, started) = (cluster.client(LONG).await, cluster.client(LONG).await, Instant::now());
    for (name, length) in [("hour", Duration::from_secs(3600)), ("short", T / 2)] {
        a.acquire(Lock::exclusive(name).at_least(length).label("备份\n"))
            .await
            .unwrap()
            .release()
            .await
            .unwrap();
    }
    a.close().await.unwrap();

    let busy = b.try_lock("hour").await.unwrap_err();
    assert!(
        busy.to_string()
            .starts_with(&format!("/hour is held by \"备份\\n\", pid {} on ", std::process::id())),
        "{busy}"
    );
    let _guard = soon(b.lock("short")).await.unwrap();
    assert!(started.elapsed() >= T / 2);
}

#[tokio::test]
async fn a_maximum_hold_loses_the_guard_and_the_lock_moves_when_it_is_dropped_or_must_have_lapsed()
{
    let cluster = Cluster::start().await;
    let (patient, hung, next) =
        (cluster.client(10 * LONG).await, cluster.client(T).await, cluster.client(LONG).await);
    let limited = Lock::exclusive("x").at_most(T / 4);

    let guard = patient.acquire(limited.clone()).await.unwrap();
    let mut waiter = queue(&next, Lock::exclusive("x")).await;
    assert_eq!(soon(guard.lost()).await, Loss::Revoked);
    assert!(matches!(guard.commit(Transaction::new()).await, Err(Error::Lost(Loss::Revoked))));
    assert!(waits(&next, &mut waiter).await && guard.reserved_for() > LONG);
    drop(guard);
    drop(soon(waiter).await.unwrap());

    let (guard, session) = (hung.acquire(limited).await.unwrap(), hung.session_id());
    let _next = soon(next.lock("x")).await.unwrap();
    assert!(!guard.is_held() && guard.reserved_for().is_zero());
    assert!(hung.try_lock("y").await.is_ok() && hung.session_id() == session);
}

#[tokio::test]
async fn misuse_is_refused_clearly_and_changes_nothing() {
    let cluster = Cluster::start().await;
    let client = cluster.client(LONG).await;
    let _pool = client.acquire(Lock::permits("pool", 1, 3)).await.unwrap();
    let _boss = client.election("boss").campaign("me").await.unwrap();
    let before = client.exists("/").await.unwrap();
    for (lock, code, words) in [
        (Lock::permits("new", 0, 3), Code::InvalidArgument, "cannot take 0 of 3"),
        (Lock::permits("new", 4, 3), Code::InvalidArgument, "cannot take 4 of 3"),
        (Lock::permits("pool", 1, 4), Code::WrongKind, "a semaphore of 3"),
        (
            Lock::exclusive("new").at_least(LONG).at_most(T),
            Code::InvalidArgument,
            "above the maximum",
        ),
        (Lock::exclusive("new").at_least(Duration::MAX), Code::InvalidArgument, "34 years"),
        (Lock::all([""; 0]), Code::InvalidArgument, "at least one name"),
        (Lock::all(["new", ""]), Code::InvalidPath, "it is empty"),
        (Lock::all(["new", "/new"]), Code::InvalidArgument, "named twice"),
        (Lock::all(["new", "pool"]), Code::WrongKind, "a semaphore of 3"),
        (Lock::shared("boss"), Code::WrongKind, "an election"),
    ] {
        let error = client.acquire(lock).await.unwrap_err();
        assert!(error.code() == Some(code) && error.to_string().contains(words), "{error:?}");
    }
    assert_eq!(client.exists("/").await.unwrap(), before);
    assert_eq!(cluster.counters().await.entries, 2);
}
