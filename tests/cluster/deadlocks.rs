//! Deadlock reports. `node/core/scripts/deadlocks.txt` has the kinds of circle.

use quorlock_client::Client;

use crate::harness::*;

#[tokio::test]
async fn opposite_orders_are_named_by_who_and_the_metrics_and_nothing_is_aborted() {
    let cluster = Cluster::start().await;
    let connect =
        async |host| Client::connect_with(cluster.endpoints(), patient(LONG).host_name(host)).await;
    let (one, two) = (connect("one").await.unwrap(), connect("two").await.unwrap());
    let odd = r#"b "\"#;
    let (first, second) = (one.lock("a").await.unwrap(), two.lock(odd).await.unwrap());
    let watcher = cluster.client(LONG).await;
    let waiting = [(one, odd), (two, "a")]
        .map(|(client, name)| tokio::spawn(async move { client.lock(name).await }));
    until("it has lasted", async || !watcher.deadlocks("/").await.unwrap().is_empty()).await;

    let json = cluster.run(&["who", "--json", "a"]).await.json();
    let waits = json["deadlocks"][0]["waits"].as_array().unwrap().iter();
    let waits =
        waits.map(|it| [&it["waiter"]["host"], &it["waiter"]["path"], &it["blocker"]["host"]]);
    assert_eq!(waits.collect::<Vec<_>>(), [["two", "/a", "one"], ["one", r#"/b "\"#, "two"]]);
    assert!(cluster.run(&["who"]).await.succeeded().contains("Possible deadlock"));
    let pid = std::process::id();
    let series =
        format!(r#"deadlock{{locks="/a, /b \"\\",clients="one pid {pid}, two pid {pid}"}}"#);
    let metrics = cluster.scrape(1).await;
    assert_eq!((metrics["deadlocks"], metrics.get(&series)), (1.0, Some(&1.0)), "{metrics:?}");

    assert!(first.is_held() && second.is_held());
    drop((first, second));
    for waiter in waiting {
        finished(waiter).await.unwrap().release().await.unwrap();
    }
    assert_eq!(watcher.deadlocks("/").await.unwrap(), []);
}
