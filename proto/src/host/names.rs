//! Host names. A name server that is slow or down must not stop an election, so a name keeps the
//! addresses that it last had, and an answer that comes late counts for the next caller.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::failure::NameNotFound;

/// How long a look-up may take before the old addresses are used in its place.
const PATIENCE: Duration = Duration::from_millis(25);

static NAMES: Mutex<BTreeMap<String, watch::Sender<Name>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Name {
    addresses: Vec<IpAddr>,
    /// Why the latest look-up found none.
    problem: String,
    /// When the look-up that is under way began. There is one at a time.
    asked: Option<Instant>,
}

/// At least one. `host` may be an address itself.
pub async fn addresses_of(host: &str) -> Result<Vec<IpAddr>, NameNotFound> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return Ok(vec![address]);
    }
    let name = NAMES.lock().entry(host.into()).or_default().clone();
    let owned = host.to_owned();
    let ask = move || Ok((&*owned, 0).to_socket_addrs()?.map(|it| it.ip()).collect());
    look_up(name, ask).await.map_err(|cause| NameNotFound { name: host.into(), cause })
}

async fn look_up(
    name: watch::Sender<Name>,
    ask: impl FnOnce() -> io::Result<Vec<IpAddr>> + Send + 'static,
) -> Result<Vec<IpAddr>, String> {
    let mut news = name.subscribe();
    if name.send_if_modified(|it| it.asked.is_none() && it.asked.replace(Instant::now()).is_none())
    {
        let told = name.clone();
        // Not on a runtime's pool, which would wait for it at shutdown.
        let thread = std::thread::Builder::new().name("quorlock-names".into());
        let spawned = thread.spawn(move || {
            let answer = ask();
            told.send_modify(|it| it.learn(answer));
        });
        if let Err(cause) = spawned {
            name.send_modify(|it| it.learn(Err(cause)));
        }
    }
    let patience = name.borrow().patience();
    _ = tokio::time::timeout(patience, news.wait_for(|it| it.asked.is_none())).await;
    let Name { addresses, problem, .. } = &*name.borrow();
    if addresses.is_empty() { Err(problem.clone()) } else { Ok(addresses.clone()) }
}

impl Name {
    fn patience(&self) -> Duration {
        match self.asked {
            Some(asked) if !self.addresses.is_empty() => PATIENCE.saturating_sub(asked.elapsed()),
            _ => Duration::MAX,
        }
    }

    fn learn(&mut self, answer: io::Result<Vec<IpAddr>>) {
        self.asked = None;
        match answer {
            Ok(addresses) if addresses.is_empty() => self.problem = "it has no address".into(),
            Ok(mut addresses) => {
                addresses.sort();
                addresses.dedup();
                self.addresses = addresses;
            }
            Err(cause) => self.problem = cause.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_keeps_its_addresses_while_its_server_fails_and_takes_a_late_answer() {
        let name = watch::Sender::new(Name::default());
        let [old, new] = [1, 2].map(|last| vec![IpAddr::from([10, 0, 0, last])]);
        let fail = || Err(io::Error::other("down"));
        let answer = |addresses: &Vec<IpAddr>| {
            let addresses = addresses.clone();
            || Ok(addresses)
        };
        let settle = async || _ = name.subscribe().wait_for(|it| it.asked.is_none()).await;
        assert_eq!(look_up(name.clone(), fail).await, Err("down".into()));
        assert_eq!(look_up(name.clone(), answer(&old)).await, Ok(old.clone()));
        assert_eq!(look_up(name.clone(), fail).await, Ok(old.clone()));
        settle().await;

        let (release, held) = std::sync::mpsc::channel();
        let slow = move || held.recv().map_err(io::Error::other);
        assert_eq!(look_up(name.clone(), slow).await, Ok(old.clone()));
        assert_eq!(look_up(name.clone(), answer(&new)).await, Ok(old), "one at a time");
        release.send(new.clone()).unwrap();
        settle().await;
        assert_eq!(look_up(name.clone(), fail).await, Ok(new));
    }
}
