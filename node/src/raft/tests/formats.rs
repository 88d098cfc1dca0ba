//! Golden bytes. bincode names no fields, so only these notice that a stored type has changed.
//!
//! A change here is a new format, which needs a new cluster version: see docs/maintainers/maintaining.md.

use quorlock_core::*;
use quorlock_proto::{Code, Path, Refusal, SequencePrefix, SessionId, Token, Zxid};

use crate::raft::log::Record;
use crate::raft::records::{Content, Entry, LogId, Payload, RaftMeta, RaftVote};
use crate::raft::{Batch, audit, files, records, state_file};

/// Every kind of command, which between them leave every kind of thing in the state.
pub(super) fn commands() -> Vec<Command> {
    let path = |text| Path::parse(text).unwrap();
    let pass = Pass(std::num::NonZero::new(4).unwrap());
    let acquire = |name, mode| {
        Operation::Acquire(Acquire {
            claims: vec![Claim { path: path(name), mode }],
            no_wait: false,
            label: "label".into(),
            at_least_ms: 5,
            at_most_ms: Some(6),
            value: "value".into(),
            pass: Some(pass),
        })
    };
    let create = |name, lifetime| {
        let acl = Some(vec![Rule { permissions: 31, scheme: "auth".into(), id: "".into() }]);
        Step::Create(Create { name, value: Some("v".into()), lifetime, parents: true, acl })
    };
    let contender = SequencePrefix::parse(&format!("x/{:032}__lock__", 0)).unwrap();
    let acl = vec![Rule { permissions: 1, scheme: "ip".into(), id: "::1".into() }];
    let refuse = Step::Refuse {
        acl: None,
        parent: Some((path("p"), Permission::Write)),
        refusal: Refusal::new(Code::InvalidPath, "why"),
    };
    let steps = vec![
        create(Name::Exact(path("p")), Lifetime::Persistent),
        create(Name::Exact(path("c")), Lifetime::Container),
        create(Name::Exact(path("t")), Lifetime::Ttl(9)),
        create(Name::Exact(path("d")), Lifetime::Persistent),
        create(Name::Sequential(contender), Lifetime::Ephemeral),
        create(Name::Exact(path("l")), Lifetime::LingeringContainer),
        Step::Set { path: path("p"), value: None, version: Version::Exact(0) },
        Step::Check { path: path("p"), version: Version::Low32(1) },
        Step::SetAcl { path: path("c"), acl, version: Version::Any },
        Step::Delete { path: path("d"), version: Version::Any },
    ];
    let busy = Acquire {
        claims: vec![Claim { path: path("e"), mode: Mode::Candidate }],
        no_wait: true,
        ..Acquire::default()
    };
    let hash = SecretHash([3; 32]);
    let set_secret = UserChange::SetSecret { hash: Some(hash), valid_ms: Some(7), keep_old_ms: 8 };
    let change_user =
        |change| Operation::ChangeUser { name: "user".into(), change, reason: "why".into() };
    let operations = [
        acquire("x", Mode::Exclusive),
        acquire("x", Mode::Shared),
        acquire("s", Mode::Permits { take: 2, of: 3 }),
        acquire("s", Mode::Permits { take: 2, of: 3 }),
        acquire("e", Mode::Candidate),
        acquire("e", Mode::Shared),
        Operation::Acquire(busy),
        Operation::Transact { guard: Some(1), steps },
        Operation::Downgrade { acquisition: 1 },
        Operation::Release { acquisition: 2, cancel: false, hands_off: false },
        Operation::Barrier,
        Operation::Authenticate(Principal::Digest("other:hash".into()), Login::Deferred),
        Operation::Transact { guard: None, steps: vec![refuse] },
        Operation::Evict { lock: path("s"), token: Token::new(4), reason: "why".into() },
        change_user(UserChange::Add),
        change_user(set_secret.clone()),
        change_user(set_secret),
        change_user(UserChange::Grant { prefix: path("p"), access: Some(Access::Write) }),
        Operation::ChangeUser {
            name: "nobody".into(),
            change: UserChange::Remove,
            reason: "".into(),
        },
    ];
    let (session, connection, secret) = (SessionId::new(1), ConnectionId(77), Secret([9; 16]));
    let identity: std::sync::Arc<Identity> =
        Identity { host: "host".into(), pid: 300, is_zookeeper: true }.into();
    let id = AcquisitionId { session, number: 5 };
    let principals =
        vec![Principal::Address([10, 0, 0, 1].into()), Principal::Digest("user:hash".into())];
    let open = |login| {
        let identity = std::sync::Arc::clone(&identity);
        Command::Open {
            connection,
            secret,
            timeout_ms: 10_000,
            identity,
            login,
            principals: vec![],
        }
    };
    let mut commands = vec![
        Command::Configure(Quotas { sessions: 10, data_bytes: 1 << 30 }),
        open(Login::Certificate("admin".into())),
        Command::Resume {
            connection,
            session,
            secret,
            epoch: Some(1),
            renews: true,
            login: Login::Certificate("admin".into()),
            principals,
            early_grants: vec![(1, pass)],
        },
        Command::HandOff(id, pass),
        Command::KeepAlive { session, epoch: 1, ticket: 2, acknowledged: 0 },
    ];
    let request = |(number, operation)| Command::Request {
        session,
        epoch: 1,
        number,
        acknowledged: 0,
        operation,
    };
    commands.extend((1..).zip(operations).map(request));
    commands.push(Command::Request {
        session,
        epoch: 0,
        number: 20,
        acknowledged: 0,
        operation: Operation::Close,
    });
    commands.extend(
        [
            Timer::MinimumHold(id),
            Timer::MaximumHold(id),
            Timer::Revocation(AcquisitionId { number: 99, ..id }),
            Timer::Ttl(path("t"), Zxid::new(1)),
            Timer::Sweep(path("l"), Zxid::new(1)),
            Timer::Session(SessionId::new(99)),
            Timer::Quarantine(5000),
            Timer::Dismissal(session),
        ]
        .map(Command::Fire),
    );
    commands
        .extend([Login::Unchecked, Login::Deferred, Login::Secret("user".into(), hash)].map(open));
    commands.extend([[1, 2], [2, 3]].map(|ids| Command::Members(ids.into())));
    commands.push(Command::Advertise(2, "a:1".into()));
    // The last session has the user's secret, so this blocks it.
    let operation = change_user(UserChange::Remove);
    commands.push(Command::Request { session, epoch: 1, number: 20, acknowledged: 0, operation });
    let [host, what, why] = ["host", "what", "why"].map(String::from);
    commands.push(Command::Administer { login: Login::Unchecked, host, what, why });
    commands
}

pub(super) fn state() -> State {
    let mut state = State::default();
    LogEntry::new(1000).apply_all(&mut state, commands());
    state
}

pub(super) fn log() -> Vec<Record> {
    let (id, vote) = (LogId { term: 2, index: 300 }, RaftVote::new_committed(2, 3).into());
    let nodes = std::collections::BTreeMap::from([(
        1,
        records::MemberAddress { host_port: "a:1".into(), folder: 5 },
    )]);
    let membership = openraft::Membership::new(vec![[1].into()], nodes).unwrap();
    let batch = Payload::of(&Batch { time_ms: 1000, commands: commands() });
    let contents =
        [Content::Blank, Content::Batch(batch), Content::Membership((&membership).into())];
    let mut records = vec![Record::Checkpoint { vote: Some(vote), purged: Some(id) }];
    records.extend(contents.map(|content| Record::Entry(Entry { id, content })));
    records.extend([Record::Vote(vote), Record::Truncate(7), Record::Purge(id)]);
    records
}

/// What version 2 adds. As one entry, they leave a chore of each kind.
pub(super) fn commands_of_version_2() -> Vec<Command> {
    let limits = Limits::default().to_list(2).into_iter().map(|(limit, value)| (limit, value + 1));
    let acquire = |name, mode| {
        let claims = vec![Claim { path: Path::parse(name).unwrap(), mode }];
        Operation::Acquire(Acquire { claims, ..Acquire::default() })
    };
    let release = |acquisition| Operation::Release { acquisition, cancel: false, hands_off: false };
    let operations = [
        acquire("r", Mode::Exclusive),
        acquire("r", Mode::Shared),
        acquire("r", Mode::Shared),
        acquire("a/b", Mode::Exclusive),
        release(21),
        release(24),
        Operation::Extend { acquisition: 1, length_ms: 9 },
        Operation::Close,
    ];
    let (session, epoch, acknowledged) = (SessionId::new(1), 1, 0);
    let request =
        |(number, operation)| Command::Request { session, epoch, number, acknowledged, operation };
    let mut commands = vec![
        Command::Upgrade(2),
        Command::SetLimits(limits.collect()),
        Command::TakeDigest,
        Command::Digest { member: 2, index: 300, digest: [5; 32], is_copy: true },
        Command::Continue,
        Command::Skip { session, epoch, first: 300, last: 400 },
        Command::OpenOnce {
            connection: ConnectionId(78),
            secret: Secret([8; 16]),
            timeout_ms: 10_000,
            identity: Default::default(),
            login: Login::Unchecked,
            principals: vec![Principal::Named {
                scheme: "sasl".into(),
                id: "ann".into(),
                is_super: true,
            }],
        },
        Command::SetLimits(vec![(Limit::WorkPerEntry, 1)]),
    ];
    commands.extend((21..).zip(operations).map(request));
    commands
}

pub(super) fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub(super) fn snapshot_of(state: &State) -> Vec<u8> {
    state_file::chunks(&records::Coverage::from(&RaftMeta::default()), state).flatten().collect()
}

pub(super) fn state_in(snapshot: &[u8]) -> Result<State, crate::Error> {
    let source = std::io::Cursor::new(snapshot);
    state_file::read::<records::Coverage>(source, "snapshot".as_ref()).map(|(_, state)| state)
}

/// Rewrites a fixture when asked to, unless its format has been released.
fn update(name: &str, bytes: Vec<u8>) {
    let is_released = fixture(name).with_file_name("replays").exists();
    if std::env::var_os("UPDATE_GOLDENFILES").is_some() && !is_released {
        std::fs::write(fixture(name), bytes).unwrap();
    }
}

fn check<T>(name: &str, value: &T)
where
    T: serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let stored = std::fs::read(fixture(name)).unwrap();
    assert_eq!(files::unseal::<T>(&stored, name.as_ref()).unwrap(), *value);
    assert_eq!(files::seal(value), stored);
}

#[test]
fn log_records_keep_their_bytes() {
    check("format-1/records", &log());
    update("format-2/commands", files::seal(&commands_of_version_2()));
    check("format-2/commands", &commands_of_version_2());
}

#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let loaded = state_in(&std::fs::read(fixture("format-1/snapshot")).unwrap()).unwrap();
    // It has its refusals as sentences, where a state that applied the log has them as codes.
    let records = |state: &State| {
        quorlock_core::records(state).map(|it| it.without_wording()).collect::<Vec<_>>()
    };
    assert_eq!(records(&loaded), records(&state()));
    assert_eq!(loaded.counters(), state().counters());
}

#[test]
fn a_snapshot_and_a_digest_of_format_2_keep_their_bytes() {
    let (mut state, mut entry) = (state(), LogEntry::new(1000));
    let mut commands = commands_of_version_2();
    let close = commands.split_off(commands.len() - 1);
    for (commands, name) in [(commands, ""), (close, "-after-close")] {
        commands.into_iter().for_each(|command| entry.apply(&mut state, command));
        let (snapshot, digest) =
            (format!("format-2/snapshot{name}"), format!("format-2/digest{name}"));
        update(&snapshot, snapshot_of(&state));
        let stored = std::fs::read(fixture(&snapshot)).unwrap();
        assert_eq!(state_in(&stored).unwrap(), state);
        assert_eq!(snapshot_of(&state), stored);
        // Members of two builds compare these.
        update(&digest, files::seal(&audit::digest(&state)));
        check(&digest, &audit::digest(&state));
    }
    let shown = format!("{state:?}");
    for chore in ["Release {", "Admit(", "Sweep("] {
        assert!(shown.contains(chore), "{chore}");
    }
}
