//! The words and the JSON for a queue's entries, which `who`, `sessions` and `evict` share.

use quorlock_client::{Contender, Mode, Party, Phase};
use quorlock_proto::words;
use serde_json::{Value, json};

use crate::output::{holder_json, or_dash};

pub fn state(entry: &Contender) -> &'static str {
    match entry.phase {
        Phase::Waiting => words::WAITING,
        Phase::Revoked => words::REVOKED,
        Phase::Released => words::RELEASED,
        Phase::Holding => words::HOLDING,
        _ => "unknown",
    }
}

/// Its name, and the permits that it takes and that there are.
pub fn mode(entry: &Contender) -> (&'static str, Option<(u32, u32)>) {
    match entry.mode {
        Mode::Shared => (words::SHARED, None),
        Mode::Permits { take, of, .. } => (words::PERMITS, Some((take, of))),
        Mode::Candidate => (words::CANDIDATE, None),
        _ => (words::EXCLUSIVE, None),
    }
}

/// The cells HOST and PID. ZooKeeper's protocol tells no pid.
pub fn process(user: Option<&str>, host: &str, pid: u32, is_zookeeper: bool) -> [String; 2] {
    let user = user.map(|user| format!("{user}@")).unwrap_or_default();
    let pid = if is_zookeeper { "zookeeper".into() } else { or_dash((pid != 0).then_some(pid)) };
    [format!("{user}{}", host.escape_debug()), pid]
}

pub fn json(entry: &Contender) -> Value {
    let (mut json, (mode, permits)) = (holder_json(&entry.holder), mode(entry));
    json["path"] = json!(entry.holder.path);
    json["number"] = json!(entry.number);
    json["state"] = json!(state(entry));
    json["mode"] = json!(mode);
    json["permits"] = json!(permits.map(|(take, of)| json!({"take": take, "of": of})));
    json["watches"] = json!(entry.watches);
    json["session"] = json!(entry.session);
    json["user"] = json!(entry.user);
    json["zookeeper"] = json!(entry.is_zookeeper);
    json
}

pub fn party_cells(party: &Party) -> [String; 2] {
    process(party.user.as_deref(), &party.host, party.pid, party.is_zookeeper)
}

pub fn party_json(party: &Party) -> Value {
    json!({"user": party.user, "host": party.host, "pid": party.pid, "zookeeper": party.is_zookeeper})
}
