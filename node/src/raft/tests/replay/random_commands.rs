//! Random commands that mostly fit the state. `tests/cores/` uses this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use quorlock_core::*;
use quorlock_proto::limits::MAX_SESSION_TIMEOUT;
use quorlock_proto::{Code, Path, Refusal, SequencePrefix, SessionId, Token};
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

const SECRET: Secret = Secret([9; 16]);
const HASH: SecretHash = SecretHash([3; 32]);
const NAMES: [&str; 9] = ["a", "a", "a/b", "a/b/c", "l", "l", "m/n", "s", "/"];
const USERS: [&str; 6] = ["ann", "ann", "bob", "admin", "node", "no good"];

/// What a session's client knows.
#[derive(Default)]
struct Client {
    epoch: u64,
    last: u64,
}

pub struct RandomCommands {
    pub state: State,
    dice: SmallRng,
    /// Commands that come before the random ones, last first.
    opening: Vec<Command>,
    has_users: bool,
    /// Whether to make the commands of cluster version 2, which the first release's core cannot read.
    pub has_later_commands: bool,
    time_ms: u64,
    clients: BTreeMap<SessionId, Client>,
    timers: BTreeSet<Timer>,
    nodes: BTreeSet<Path>,
}

/// Each command, with its time and the effects that it has had on the state.
impl Iterator for RandomCommands {
    type Item = (Command, u64, Vec<Effect>);

    fn next(&mut self) -> Option<Self::Item> {
        self.time_ms += self.pick([0, 1, 7, 300]);
        let command = self.opening.pop().unwrap_or_else(|| {
            let command = self.command();
            if self.has_later_commands && self.one_in(4) { self.later(command) } else { command }
        });
        let effects = LogEntry::new(self.time_ms).apply_all(&mut self.state, [command.clone()]);
        effects.iter().for_each(|effect| self.learn(effect));
        Some((command, self.time_ms, effects))
    }
}

impl RandomCommands {
    pub fn new(seed: u64, state: State, mut opening: Vec<Command>) -> Self {
        let data_bytes = if seed % 5 == 1 { 6000 } else { 1 << 30 };
        opening.push(Command::Configure(Quotas { sessions: 9, data_bytes }));
        opening.reverse();
        let timers = [Timer::Quarantine(MAX_SESSION_TIMEOUT.as_millis() as u64)].into();
        Self {
            state,
            dice: SmallRng::seed_from_u64(seed),
            opening,
            has_users: seed.is_multiple_of(2),
            has_later_commands: false,
            time_ms: 1000,
            clients: BTreeMap::new(),
            timers,
            nodes: BTreeSet::new(),
        }
    }

    fn learn(&mut self, effect: &Effect) {
        match effect {
            Effect::Attached(_, it) => {
                self.clients.insert(it.session, Client { epoch: it.epoch, last: it.applied });
            }
            Effect::Reply { session, number, .. } => {
                self.clients.entry(*session).and_modify(|it| it.last = it.last.max(*number));
            }
            Effect::Ended { session, .. } => _ = self.clients.remove(session),
            Effect::StartTimer(timer, _) => _ = self.timers.insert(timer.clone()),
            Effect::StopTimer(timer) => _ = self.timers.remove(timer),
            Effect::Change(it) if it.kind == ChangeKind::Deleted => {
                _ = self.nodes.remove(&*it.node.text())
            }
            Effect::Change(it) => {
                _ = self.nodes.insert(Path::well_formed(&it.node.text()).unwrap())
            }
            _ => {}
        }
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        choices.into_iter().choose(&mut self.dice).unwrap()
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.dice.random_ratio(1, count)
    }

    fn rarely<T>(&mut self, usual: T, odd: impl IntoIterator<Item = T>) -> T {
        if self.one_in(12) { self.pick(odd) } else { usual }
    }

    fn name(&mut self) -> Path {
        Path::parse(self.pick(NAMES)).unwrap()
    }

    fn node(&mut self) -> Path {
        let known = self.nodes.iter().choose(&mut self.dice).cloned();
        known.filter(|_| !self.one_in(5)).unwrap_or_else(|| self.name())
    }

    fn login(&mut self) -> Login {
        let user = self.pick(USERS).to_owned();
        let (admin, secret) =
            (Login::Certificate("admin".into()), Login::Secret(user.clone(), HASH));
        match self.has_users {
            true => {
                self.pick([admin.clone(), admin, Login::Certificate(user), secret, Login::Deferred])
            }
            false => Login::Unchecked,
        }
    }

    fn principal(&mut self) -> Principal {
        let digest = Principal::Digest(format!("user{}:hash", self.pick(0..2)));
        self.pick([digest, Principal::Address([10, 0, 0, 1].into())])
    }

    /// One of the session's, or else a number that names none.
    fn acquisition(&mut self, session: SessionId) -> u64 {
        let own =
            Reader::new(&self.state, session).acquisitions().into_iter().choose(&mut self.dice);
        own.map_or(1, |it| it.number)
    }

    fn command(&mut self) -> Command {
        if self.state.has_backlog() && self.one_in(4) {
            return Command::Continue;
        }
        let (connection, principals) = (ConnectionId(self.pick(0..99)), vec![self.principal()]);
        let known = self.clients.keys().choose(&mut self.dice).copied();
        let Some(session) = known.filter(|_| self.clients.len() > 3 && !self.one_in(40)) else {
            let identity = Identity { host: "host".into(), pid: 3, is_zookeeper: self.one_in(3) };
            let (timeout_ms, login) = (self.rarely(10_000, [5, 1000, 700_000]), self.login());
            let (secret, identity) = (SECRET, identity.into());
            return Command::Open { connection, secret, timeout_ms, identity, login, principals };
        };
        let Client { epoch, last } = self.clients[&session];
        // Most answers stay unacknowledged, so that the snapshots have them.
        let acknowledged = self.rarely(0, [last.saturating_sub(40)]);
        let (number, pass) = (self.acquisition(session), Pass(NonZero::<u64>::MIN));
        match self.pick(0..40) {
            0 => Command::Resume {
                connection,
                session,
                secret: self.rarely(SECRET, [Secret([0; 16])]),
                epoch: self.pick([None, Some(epoch), Some(epoch + 1)]),
                renews: self.one_in(2),
                login: self.login(),
                principals,
                early_grants: vec![(number, pass)],
            },
            1 => Command::KeepAlive { session, epoch, ticket: last, acknowledged },
            2 | 3 => Command::HandOff(AcquisitionId { session, number }, pass),
            4..=7 => {
                let expires = self.one_in(5);
                let due =
                    self.timers.iter().filter(|it| expires == matches!(it, Timer::Session(_)));
                let timer = due.choose(&mut self.dice).cloned();
                timer.iter().for_each(|timer| _ = self.timers.remove(timer));
                Command::Fire(timer.unwrap_or(Timer::Session(SessionId::new(0))))
            }
            8 => {
                let (login, member) = (self.login(), self.pick(1..9));
                let [host, what, why] = ["host", "what", "why"].map(String::from);
                self.pick([
                    Command::Members((member..member + 3).collect()),
                    Command::Advertise(member, format!("a:{last}")),
                    Command::Administer { login, host, what, why },
                ])
            }
            _ => Command::Request {
                session,
                epoch: self.rarely(epoch, [epoch, epoch, epoch + 1]),
                number: self.rarely(last + 1, [last, last, last / 2, last + 2]),
                acknowledged,
                operation: self.operation(session, number),
            },
        }
    }

    /// A command of version 2 that is akin to this one.
    fn later(&mut self, mut command: Command) -> Command {
        if let Command::Open { connection, timeout_ms, identity, login, principals, .. } = command {
            let secret = Secret([self.pick(1..4); 16]);
            return Command::OpenOnce {
                connection,
                secret,
                timeout_ms,
                identity,
                login,
                principals,
            };
        }
        match &mut command {
            Command::KeepAlive { .. } => return Command::TakeDigest,
            Command::Members(_) => {
                return Command::Digest { member: 1, index: 1, digest: [0; 32], is_copy: false };
            }
            Command::Advertise(..) => {
                return Command::SetLimits(vec![(Limit::WorkPerEntry, self.pick([1, 8192]))]);
            }
            Command::HandOff(AcquisitionId { session, .. }, _) => {
                let client = self.clients.get_mut(session).expect("it was chosen from them");
                client.last += 2;
                return Command::Skip {
                    session: *session,
                    epoch: client.epoch,
                    first: client.last - 1,
                    last: client.last,
                };
            }
            Command::Request { operation, .. } => match operation {
                Operation::Release { acquisition, .. } => {
                    *operation = Operation::Extend {
                        acquisition: *acquisition,
                        length_ms: self.pick([0, 500, 5000, u64::MAX]),
                    };
                }
                Operation::Authenticate(principal, _) => {
                    let scheme = self.pick(["sasl", "x509"]).into();
                    *principal =
                        Principal::Named { scheme, id: "ann".into(), is_super: self.one_in(2) };
                }
                Operation::ChangeUser { change, .. } => {
                    *change =
                        UserChange::Grant { prefix: self.name(), access: Some(Access::Backup) };
                }
                _ => {}
            },
            _ => {}
        }
        command
    }

    fn operation(&mut self, session: SessionId, acquisition: u64) -> Operation {
        let reason = "why".to_owned();
        match self.pick(0..100) {
            0 => self.pick([Operation::Close, Operation::Barrier]),
            1..30 => Operation::Acquire(self.acquire()),
            30..52 => Operation::Release {
                acquisition,
                cancel: self.one_in(4),
                hands_off: self.one_in(2),
            },
            52..55 => Operation::Downgrade { acquisition },
            55..58 => Operation::Authenticate(self.principal(), self.login()),
            58..62 => {
                let entry = self.node();
                let token = Reader::new(&self.state, SessionId::default())
                    .peek(&entry)
                    .map_or(session.get(), |it| it.created_zxid.get());
                let lock = entry.parent().unwrap_or(entry);
                Operation::Evict { lock, token: Token::new(token), reason }
            }
            62..72 if self.has_users => {
                let access =
                    self.pick([None, Some(Access::Read), Some(Access::Write), Some(Access::Admin)]);
                let grant = UserChange::Grant { prefix: self.name(), access };
                let valid_ms = self.pick([None, None, Some(500)]);
                let secret = UserChange::SetSecret { hash: Some(HASH), valid_ms, keep_old_ms: 900 };
                let usual = self.pick([UserChange::Add, secret, grant.clone(), grant]);
                let change = self.rarely(usual, [UserChange::Remove]);
                Operation::ChangeUser { name: self.pick(USERS).into(), change, reason }
            }
            _ => {
                let steps = (0..self.pick([1, 1, 1, 2, 3])).map(|_| self.step()).collect();
                Operation::Transact { guard: self.rarely(None, [Some(acquisition)]), steps }
            }
        }
    }

    fn acquire(&mut self) -> Acquire {
        let count = self.rarely(1, [0, 2, 2, 2, 3]);
        let claims = (0..count).map(|_| {
            let path = self.name();
            let usual = match path.as_str() {
                "/s" => Mode::Permits { take: self.pick(1..3), of: 3 },
                _ => self.pick([Mode::Exclusive, Mode::Exclusive, Mode::Shared]),
            };
            let odd = [(1, 2), (4, 3), (1, 0)].map(|(take, of)| Mode::Permits { take, of });
            Claim { path, mode: self.rarely(usual, odd.into_iter().chain([Mode::Candidate; 3])) }
        });
        Acquire {
            claims: claims.collect(),
            no_wait: self.one_in(5),
            label: self.pick(["", "标签"]).into(),
            at_least_ms: self.rarely(0, [50, 1500, 1230, u64::MAX]),
            at_most_ms: self.rarely(None, [Some(0), Some(1000), Some(1000), Some(20)]),
            value: self.pick(["", "v"]).into(),
            pass: self.pick([None, Some(Pass(NonZero::<u64>::MIN))]),
        }
    }

    fn rules(&mut self) -> Vec<Rule> {
        let names =
            [("world", "anyone"), ("auth", ""), ("digest", "user0:hash"), ("ip", "10.0.0.0/8")];
        let rules = (0..self.rarely(1, [0, 2])).map(|_| {
            let usual = self.pick(names);
            let (scheme, id) = self.rarely(usual, [("mine", "x")]);
            Rule {
                permissions: self.pick([31, 31, 31, 1, 21]),
                scheme: scheme.into(),
                id: id.into(),
            }
        });
        rules.collect()
    }

    fn step(&mut self) -> Step {
        let version =
            self.rarely(Version::Any, [Version::Exact(0), Version::Exact(1), Version::Low32(0)]);
        let (path, value) = (self.node(), self.pick([None, Some("".into()), Some("value".into())]));
        match self.pick(0..20) {
            0..3 => Step::Set { path, value, version },
            3..9 => Step::Delete { path, version },
            9 => Step::Check { path, version },
            10 if self.one_in(2) => Step::SetAcl { path, acl: self.rules(), version },
            10 => {
                let refusal = Refusal::new(Code::InvalidPath, "why");
                Step::Refuse {
                    acl: Some(self.rules()),
                    parent: Some((path, Permission::Create)),
                    refusal,
                }
            }
            _ => Step::Create(self.create(value)),
        }
    }

    fn create(&mut self, value: Option<bytes::Bytes>) -> Create {
        // As Curator's mutex, its reader and its writer, kazoo's lock, and a plain queue name theirs.
        let (uuid, hex) = (format!("_c_{:08}-0000-0000-0000-{:012}-", 0, 0), format!("{:032}", 0));
        let stems = ["lock-", "__READ__", "__WRIT__"].map(|end| format!("{uuid}{end}"));
        let stem = self.pick(stems.into_iter().chain([format!("{hex}__lock__"), "job-".into()]));
        let prefix = format!("{}/{stem}", self.name().as_str().trim_end_matches('/'));
        let name = match self.one_in(2) {
            true => Name::Sequential(SequencePrefix::parse(&prefix).unwrap()),
            false => Name::Exact(self.name()),
        };
        use Lifetime::*;
        let usual =
            self.pick([Ephemeral, Ephemeral, Persistent, Container, LingeringContainer, Ttl(90)]);
        let lifetime = self.rarely(usual, [Ephemeral, Ttl(0)]);
        let acl = self.one_in(8).then(|| self.rules());
        Create { name, value, lifetime, parents: self.one_in(2), acl }
    }
}
