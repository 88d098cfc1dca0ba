//! A caller of the HTTP API, which keeps the rule of its manual and nothing more. It hangs up at any
//! moment, sends each call to any node, and has stray copies of its acquire arrive late.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use quorlock_client::Token;
use quorlock_proto::host::{self, Process as _};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::http::Request;

use super::checker::{Attempt, Grant, PERMITS};
use super::network::address;
use super::process::Process;
use super::workload::MUTEXES;

pub const PORT: u16 = 7381;

const LEASE_MS: u64 = 1000;

struct Caller<'a> {
    process: &'a Arc<Process>,
    nodes: usize,
}

impl Caller<'_> {
    /// None if it has hung up, or the connection has broken.
    async fn post(&self, call: &str, body: &Value, patience: Duration) -> Option<Value> {
        let node = address(self.process.world.roll(0..self.nodes), PORT).to_string();
        let request =
            Request::post(format!("/v1/{call}")).header("content-type", "application/json");
        let response = self.process.call(&node, request.body(Body::new(body.to_string())).unwrap());
        let answer = async { response.await.ok()?.into_body().collect().await.ok() };
        let answer: Value =
            serde_json::from_slice(&timeout(patience, answer).await.ok()??.to_bytes()).unwrap();
        let expected = ["busy", "timed_out", "lost", "unavailable", "upgrade_needed"];
        if answer["error"].as_str().is_some_and(|error| !expected.contains(&error)) {
            self.process.world.violate(format_args!("{call} over HTTP failed: {answer}"));
        }
        Some(answer)
    }

    /// With the time until which it is safe to use.
    async fn lease(
        &self,
        call: &str,
        body: &Value,
        patience: Duration,
    ) -> Option<(Value, Duration)> {
        let sent = host::now();
        let answer = self.post(call, body, patience).await?;
        let length =
            Duration::from_millis(answer["waited_ms"].as_u64()? + answer["valid_ms"].as_u64()?);
        Some((answer, sent + length))
    }

    fn patience(&self) -> Duration {
        let world = &self.process.world;
        if world.chance(0.3) { world.millis(0..25) } else { world.millis(500..3000) }
    }
}

pub async fn hold_one(process: &Arc<Process>, nodes: usize) {
    let (world, caller) = (&process.world, Caller { process, nodes });
    let (name, is_shared) = (world.pick(&MUTEXES), world.chance(0.2));
    let claims = vec![(name, if is_shared { 0 } else { PERMITS })];
    let latest_token = world.checker.lock().latest_token(&claims);
    let attempt = Attempt { claims, at_least: Duration::ZERO, started: world.now(), latest_token };
    let acquire = json!({
        "lock": name,
        "shared": is_shared,
        "lease_ms": LEASE_MS,
        "wait_ms": world.pick(&[0, 50, 2000, 2000]),
        "request_id": format!("{:016x}", process.random()),
    });
    let mut granted = None;
    for _ in 0..world.roll(1..4) {
        if granted.is_none() {
            granted = caller.lease("acquire", &acquire, caller.patience()).await;
        }
    }
    let Some((answer, until)) = granted.filter(|(_, until)| host::now() < *until) else { return };
    let (lease, until) = (json!({"lease": answer["lease"]}), Arc::new(Mutex::new(until)));
    let (token, weak) =
        (Token::new(answer["token"].as_str().unwrap().parse().unwrap()), Arc::downgrade(&until));
    let is_held = Box::new(move || weak.upgrade().map(|until| host::now() < *until.lock()));
    world.note("leases granted", format_args!("{token} of {name}"));
    world.check(|checker| {
        checker.granted(&attempt, Grant { token, slots: vec![], is_held }, process)
    });

    for _ in 0..world.roll(0..4) {
        sleep(world.millis(0..300)).await;
        match world.roll(0..4) {
            0 => _ = caller.post("acquire", &acquire, world.millis(0..25)).await,
            1 => {
                let seen =
                    caller.post("inspect", &lease, caller.patience()).await.unwrap_or_default();
                if seen["reason"] == "ended" && host::now() < *until.lock() {
                    world.violate(format_args!("a read missed the lease {token}"));
                }
            }
            _ => {
                let renewed = caller.lease("renew", &lease, caller.patience()).await;
                if let Some((_, later)) = renewed.filter(|_| host::now() < *until.lock()) {
                    world.note("leases renewed", token);
                    let mut until = until.lock();
                    *until = later.max(*until);
                }
            }
        }
    }
    if world.chance(0.3) {
        return sleep(Duration::from_millis(LEASE_MS + 500)).await;
    }
    drop(until);
    caller.post("release", &lease, caller.patience()).await;
}
