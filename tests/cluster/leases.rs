//! Locks over HTTP. `tests/bindings/` holds the answers against the OpenAPI file, and has TLS.

use quorlock_client::{Error, Lock, Token};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const JSON: &str = "Content-Type: application/json\r\n";
const ID: &str = "0123456789abcdef";

/// Dropping it hangs up.
struct Sent(TcpStream);

impl Sent {
    async fn raw(cluster: &Cluster, id: u64, call: &str, headers: &str, body: &str) -> Self {
        let mut socket = TcpStream::connect(cluster.http_address(id)).await.unwrap();
        let head =
            format!("POST /v1/{call} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        socket.write_all((head + body).as_bytes()).await.unwrap();
        Self(socket)
    }

    async fn to(cluster: &Cluster, id: u64, call: &str, body: &Value) -> Self {
        Self::raw(cluster, id, call, JSON, &body.to_string()).await
    }

    async fn answer(mut self) -> (u16, Value) {
        let mut text = String::new();
        soon(self.0.read_to_string(&mut text)).await.unwrap();
        let body = text.split_once("\r\n\r\n").unwrap().1;
        (text[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
    }
}

async fn post(cluster: &Cluster, id: u64, call: &str, body: &Value) -> (u16, Value) {
    Sent::to(cluster, id, call, body).await.answer().await
}

#[track_caller]
fn granted((status, answer): (u16, Value)) -> (Value, Token) {
    assert_eq!(status, 200, "{answer}");
    (
        json!({"lease": answer["lease"]}),
        Token::new(answer["token"].as_str().unwrap().parse().unwrap()),
    )
}

async fn start() -> Cluster {
    Cluster::start_with(&["--http-locks"]).await
}

#[tokio::test]
async fn a_lease_shares_a_queue_with_guards_and_works_on_any_node_until_it_ends() {
    let cluster = start().await;
    let client = cluster.client(LONG).await;
    let (status, answer) =
        post(&cluster, 1, "acquire", &json!({"lock": ["x", "a/b"], "lease_ms": 60_000})).await;
    assert!(answer["valid_ms"].as_u64() <= Some(57_000), "{answer}");
    let (lease, token) = granted((status, answer));
    let Err(Error::Busy(holder)) = client.try_lock("x/a%2Fb").await else { panic!("it is free") };
    assert_eq!((holder.token, &*holder.host), (token, "127.0.0.1"));
    assert_eq!(granted(post(&cluster, 2, "renew", &lease).await), (lease.clone(), token));
    assert_eq!(post(&cluster, 3, "inspect", &lease).await.1["token"], token.to_string());
    assert_eq!(post(&cluster, 3, "release", &lease).await, (200, json!({"was_held": true})));
    assert_eq!(post(&cluster, 1, "release", &lease).await, (200, json!({"was_held": false})));
    assert_eq!(
        post(&cluster, 1, "holders", &json!({"lock": "x/a%2Fb"})).await.1,
        json!({"holders": []})
    );

    for call in ["renew", "inspect"] {
        assert_eq!(post(&cluster, 2, call, &lease).await.1["reason"], "ended");
    }
    let (lease, token) =
        granted(post(&cluster, 1, "acquire", &json!({"lock": "y", "lease_ms": 60_000})).await);
    client.evict("y", token, "").await.unwrap();
    for call in ["renew", "inspect"] {
        let (status, answer) = post(&cluster, 2, call, &lease).await;
        assert_eq!((status, &answer["reason"]), (410, &json!("evicted")));
    }
    assert!(client.try_lock("y").await.is_err(), "its caller may still be working");
    assert_eq!(post(&cluster, 3, "release", &lease).await.1["was_held"], false);

    let (_, forgotten) =
        granted(post(&cluster, 1, "acquire", &json!({"lock": "y", "lease_ms": 2000})).await);
    assert!(soon(client.lock("y")).await.unwrap().token() > forgotten);
}

#[tokio::test]
async fn a_repeat_takes_the_place_of_its_first_call_and_never_gives_up_a_granted_lease() {
    let cluster = start().await;
    let client = cluster.client(LONG).await;
    let guard = client.lock("x").await.unwrap();
    let acquire = json!({"lock": "x", "lease_ms": 60_000, "wait_ms": 600_000, "request_id": ID});
    let first = Sent::to(&cluster, 1, "acquire", &acquire).await;
    cluster.until_entries(2).await;
    let place = client.who("x").await.unwrap().locks[0].waiters[0].holder.token;
    let repeat = Sent::to(&cluster, 2, "acquire", &acquire).await;
    assert_eq!(first.answer().await.0, 503);
    guard.release().await.unwrap();
    let (lease, token) = granted(repeat.answer().await);
    assert_eq!(token, place);

    for id in [1, 2, 3].repeat(10) {
        drop(Sent::to(&cluster, id, "acquire", &acquire).await);
    }
    until("the stray copies are over", async || {
        let (status, answer) = post(&cluster, 3, "acquire", &acquire).await;
        status != 503 && granted((status, answer)) == (lease.clone(), token)
    })
    .await;
    let elsewhere = json!({"lock": "y", "lease_ms": 60_000, "request_id": ID});
    assert_ne!(granted(post(&cluster, 3, "acquire", &elsewhere).await).0, lease);
}

#[tokio::test]
async fn a_caller_that_hangs_up_or_times_out_leaves_and_one_that_stays_outlasts_its_lease_time_and_a_leader()
 {
    let mut cluster = start().await;
    let (client, follower) = (cluster.client(LONG).await, cluster.follower().await);
    let guard = client.acquire(Lock::exclusive("x").label("backup")).await.unwrap();
    let waiting = |wait_ms: u64| json!({"lock": "x", "lease_ms": 600_000, "wait_ms": wait_ms, "at_least_ms": 600_000});
    for (wait_ms, error) in [(0, "busy"), (50, "timed_out")] {
        let (status, answer) = post(&cluster, follower, "acquire", &waiting(wait_ms)).await;
        assert_eq!(
            (status, &answer["error"], &answer["holder"]["label"]),
            (409, &json!(error), &json!("backup"))
        );
        assert_eq!(client.sessions().await.unwrap().len(), 1);
    }
    let impatient = Sent::to(&cluster, follower, "acquire", &waiting(600_000)).await;
    cluster.until_entries(2).await;
    drop(impatient);
    for _ in 0..20 {
        // Perhaps before its session is open.
        let sent = Sent::to(&cluster, follower, "acquire", &waiting(600_000)).await;
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        drop(sent);
    }
    post(&cluster, follower, "acquire", &waiting(0)).await;
    until("its session is gone", async || client.sessions().await.unwrap().len() == 1).await;

    let acquire = json!({"lock": "x", "lease_ms": 2 * T.as_millis(), "wait_ms": 600_000});
    let patient = Sent::to(&cluster, follower, "acquire", &acquire).await;
    cluster.until_entries(2).await;
    let place = client.who("x").await.unwrap().locks[0].waiters[0].holder.token;
    cluster.kill_leader().await;
    let unrenewed = json!({"lock": "clock", "lease_ms": 3 * T.as_millis()});
    granted(post(&cluster, follower, "acquire", &unrenewed).await);
    drop(soon(client.lock("clock")).await.unwrap());
    guard.release().await.unwrap();
    let (status, answer) = patient.answer().await;
    assert!(answer["waited_ms"].as_u64() > Some(2 * T.as_millis() as u64), "{answer}");
    assert_eq!(granted((status, answer)).1, place);
}

#[tokio::test]
async fn a_web_page_and_a_malformed_call_are_refused_with_the_cause_and_it_is_off_by_default() {
    let mut cluster = start().await;
    let good = r#"{"lock": "x", "lease_ms": 60000}"#;
    let with = |field: &str| format!(r#"{{"lock": "x", "lease_ms": 60000, {field}}}"#);
    let from_page = format!("{JSON}Origin: http://{}\r\n", cluster.http_address(1));
    for (call, headers, body, status, words) in [
        ("acquire", &*from_page, good, 403, "a web page"),
        ("acquire", "Content-Type: text/plain\r\n", good, 415, "application/json"),
        ("acquire", "", good, 415, "application/json"),
        ("acquire", JSON, "{", 400, "line 1"),
        ("acquire", JSON, r#"{"lock": "x"}"#, 400, "lease_ms"),
        ("acquire", JSON, r#"{"lock": "x", "lease_ms": 30}"#, 400, "from 1000 to 600000"),
        ("acquire", JSON, r#"{"lock": 7, "lease_ms": 1000}"#, 400, "list of texts"),
        ("acquire", JSON, r#"{"lock": "a//b", "lease_ms": 1000}"#, 400, "doubled"),
        ("acquire", JSON, r#"{"lock": [], "lease_ms": 1000}"#, 400, "empty"),
        ("acquire", JSON, &with(r#""wait": 5"#), 400, "wait_ms"),
        ("acquire", JSON, &with(r#""wait_ms": 18446744073709551615"#), 400, "to 3600000"),
        ("acquire", JSON, &with(r#""request_id": "42""#), 400, "UUID"),
        ("acquire", JSON, &with(r#""permits": {"take": 3, "of": 2}"#), 400, "3"),
        ("renew", JSON, r#"{"lease": "7-abc"}"#, 400, "no lease"),
    ] {
        let (got, answer) = Sent::raw(&cluster, 1, call, headers, body).await.answer().await;
        let is_right =
            got == status && answer["message"].as_str().is_some_and(|it| it.contains(words));
        assert!(is_right && answer["retryable"] == false, "{body}: {got} {answer}");
    }
    assert_eq!(cluster.counters().await.sessions, 0);

    cluster.flags.clear();
    cluster.crash_and_restart().await;
    let (status, answer) = Sent::raw(&cluster, 1, "acquire", JSON, good).await.answer().await;
    assert!(status == 404 && answer.to_string().contains("--http-locks"), "{answer}");
}
