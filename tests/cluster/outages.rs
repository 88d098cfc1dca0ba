//! Clients that are cut off, frozen or dead, with every kind of lock.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorlock_client::{Error, Loss};
use tokio::sync::oneshot;

use crate::harness::*;

async fn a_cut_off_holder_loses_its_guards_first(flow: Flow) {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (a, b) = (connect(&proxy.address, T).await, cluster.client(LONG).await);
    let held = Kind::hold_all(&a).await;
    let waiting = Kind::wait_for_all(&b);
    cluster.until_entries(2 * Kind::ENTRIES).await;
    assert!(held.iter().all(|guard| guard.is_held()) && !waiting.iter().any(|w| w.is_finished()));

    proxy.set(flow);
    let each = held.iter().zip(waiting).map(async |(old, waiter)| {
        let new = finished(waiter).await.unwrap();
        assert!(!old.is_held() && new.is_held());
        assert!(new.token() > old.token());
    });
    let work = held[0].while_held(std::future::pending::<()>());
    let (_, stopped) = tokio::join!(join_all(each), soon(work));
    assert!(matches!(stopped, Err(Error::Lost(Loss::Lapsed))), "{stopped:?}");

    proxy.set(Flow::Both);
    soon(a.exists("anything")).await.unwrap();
    assert!(!held.iter().any(|guard| guard.is_held()), "late replies revive nothing");
}

#[tokio::test]
async fn a_holder_whose_packets_are_dropped_is_invalid_before_the_next_grant() {
    a_cut_off_holder_loses_its_guards_first(Flow::Nothing).await;
}

#[tokio::test]
async fn a_holder_whose_replies_are_delayed_is_invalid_before_the_next_grant() {
    a_cut_off_holder_loses_its_guards_first(Flow::RequestsOnly).await;
}

#[tokio::test]
async fn a_frozen_holders_first_check_says_lost() {
    let cluster = Cluster::start().await;
    let (endpoints, (holding, held)) = (cluster.endpoints(), oneshot::channel());
    let (thaw, frozen) = std::sync::mpsc::channel::<()>();
    let a = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let guards = runtime.block_on(async { Kind::hold_all(&connect(endpoints, T).await).await });
        // Its runtime never runs again, so it can make no network call and fire no timer.
        holding.send(guards.iter().all(|guard| guard.is_held())).unwrap();
        _ = frozen.recv();
        guards.iter().map(|guard| (guard.is_held(), guard.token())).collect::<Vec<_>>()
    });
    assert!(soon(held).await.unwrap());

    let granted = join_all(Kind::wait_for_all(&cluster.client(LONG).await).map(finished)).await;
    drop(thaw);
    for ((is_held, old), new) in a.join().unwrap().into_iter().zip(granted) {
        assert!(!is_held && new.unwrap().token() > old);
    }
}

#[tokio::test]
async fn a_waiter_whose_session_ends_gets_an_error_and_only_the_next_is_granted() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let (a, c) = (cluster.client(LONG).await, cluster.client(LONG).await);
    let (expiring, closing) = (connect(&proxy.address, T).await, cluster.client(LONG).await);
    let held = Kind::hold_all(&a).await;
    let mut queue = Vec::new();
    for client in [&expiring, &closing, &c] {
        queue.push(Kind::wait_for_all(client));
        cluster.until_entries((1 + queue.len()) * Kind::ENTRIES).await;
    }
    let [expired, closed, last] = queue.try_into().ok().unwrap();

    closing.close().await.unwrap();
    for waiter in closed {
        assert!(matches!(finished(waiter).await, Err(Error::Closed)));
    }
    proxy.set(Flow::Nothing);
    cluster.until_entries(2 * Kind::ENTRIES).await;
    proxy.set(Flow::Both);
    for waiter in expired {
        assert!(matches!(finished(waiter).await, Err(Error::SessionExpired)));
    }
    assert_eq!(cluster.counters().await.wakeups, 0, "the holder still holds");

    drop(held);
    let granted = join_all(last.map(finished)).await;
    assert!(granted.iter().all(|guard| guard.as_ref().is_ok_and(|guard| guard.is_held())));
    assert_eq!(cluster.counters().await.wakeups, Kind::ALL.len() as u64);
}

#[tokio::test]
async fn a_client_that_lost_a_lock_can_hold_the_next_for_five_timeouts() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let client = connect(&proxy.address, T).await;
    let (old, session) = (client.lock("x").await.unwrap(), client.session_id().unwrap());
    proxy.set(Flow::Nothing);
    assert_eq!(soon(old.lost()).await, Loss::Lapsed);
    cluster.until_entries(0).await;
    proxy.set(Flow::Both);

    let new = soon(client.lock("x")).await.unwrap();
    soon(client.session_ended(session)).await;
    new.while_held(tokio::time::sleep(5 * T)).await.unwrap();
    assert!(matches!(old.release().await, Err(Error::Lost(_))));
    assert_eq!(client.holders("x").await.unwrap()[0].token, new.token());
}

#[tokio::test]
async fn an_outage_well_under_the_timeout_loses_nothing() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let client = connect(&proxy.address, 2 * T).await;
    let (guard, session) = (client.lock("x").await.unwrap(), client.session_id());
    proxy.set(Flow::Nothing);
    proxy.reset();
    tokio::time::sleep(T / 2).await;
    proxy.set(Flow::Both);
    guard.while_held(tokio::time::sleep(2 * T)).await.unwrap();
    assert_eq!(client.session_id(), session);
}

#[tokio::test]
async fn a_lapsed_guards_entry_is_released_when_its_session_turns_out_to_have_survived() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client(2 * T).await;
    let (guard, session) = (client.lock("x").await.unwrap(), client.session_id());
    (1..=3).for_each(|id| cluster.kill(id));
    assert_eq!(soon(guard.lost()).await, Loss::Lapsed);
    cluster.start_all().await.unwrap();

    assert!(soon(client.lock("x")).await.unwrap().token() > guard.token());
    assert_eq!(client.session_id(), session);
    assert!(!guard.is_held());
}

#[tokio::test]
async fn a_holder_that_dies_frees_its_lock_within_the_timeout_and_a_second() {
    let cluster = Cluster::start().await;
    let job = ["lock", "--session-timeout", "2s", "x", "--", "sh", "-c", "echo held; sleep 60"];
    let mut holder = Running::start(&mut cluster.command(&job));
    holder.line().await;
    let client = cluster.client(LONG).await;
    let died = Instant::now();
    holder.child.kill().await.unwrap();
    let _guard = soon(client.lock("x")).await.unwrap();
    // This is the promise itself. A closed connection releases nothing, so it is no sooner either.
    assert!((T / 2..T + Duration::from_secs(1)).contains(&died.elapsed()), "{:?}", died.elapsed());
}

#[tokio::test]
async fn a_slow_connection_is_kept_while_its_node_has_no_room_for_another() {
    let mut cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let client = connect(&proxy.address, Duration::from_secs(15)).await;
    let guard = client.lock("held").await.unwrap();
    let full = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    proxy.divert_new_connections(full.local_addr().unwrap().to_string());
    proxy.set(Flow::Nothing);
    let delay = async {
        soon(full.accept()).await.unwrap();
        drop(full);
        proxy.set(Flow::Both);
    };
    let (next, ()) = tokio::join!(soon(client.lock("next")), delay);
    next.unwrap().release().await.unwrap();
    guard.release().await.unwrap();
}
