//! Runs the transcripts in `scripts/`. `UPDATE_GOLDENFILES=1` rewrites their output.
//!
//! A line is `CLIENT: command arguments`. A client's first line opens its session. Requests are
//! shown as `a#3`, the third of client `a`, and an acquisition is named by that number.

use std::error::Error;
use std::fmt::Write;

use goldenscript::{ArgumentConsumer, Runner};
use quorlock_proto::{SequencePrefix, Token};

use super::*;
use crate::locks::Entry;
use crate::tree::is_built_in;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Script {
    bench: Bench,
    clients: BTreeMap<String, SessionId>,
    epochs: BTreeMap<SessionId, u64>,
    sent: BTreeMap<(SessionId, u64), Operation>,
    /// Steps since `begin`.
    steps: Option<Vec<Step>>,
    show_changes: bool,
    heirs: Vec<AcquisitionId>,
}

fn positional<T: std::str::FromStr<Err: std::fmt::Display>>(
    args: &mut ArgumentConsumer,
) -> Result<T> {
    args.next_pos().ok_or("an argument is missing")?.parse()
}

fn flag(args: &mut ArgumentConsumer, name: &str) -> Result<bool> {
    Ok(args.lookup_parse(name)?.unwrap_or(false))
}

fn hash(secret: &str) -> SecretHash {
    SecretHash(format!("{secret:32}").as_bytes().try_into().unwrap())
}

fn login(args: &mut ArgumentConsumer) -> Result<Login> {
    Ok(match (args.lookup_parse("user")?, args.lookup_parse::<String>("secret")?) {
        (Some(name), Some(secret)) => Login::Secret(name, hash(&secret)),
        (Some(name), None) => Login::Certificate(name),
        _ if flag(args, "deferred")? => Login::Deferred,
        _ => Login::Unchecked,
    })
}

fn user_change(verb: &str, args: &mut ArgumentConsumer) -> Result<UserChange> {
    Ok(match verb {
        "add_user" => UserChange::Add,
        "remove_user" => UserChange::Remove,
        "secret" => UserChange::SetSecret {
            hash: Some(hash(&positional::<String>(args)?)),
            valid_ms: args.lookup_parse("valid")?,
            keep_old_ms: args.lookup_parse("keep_old")?.unwrap_or(0),
        },
        _ => {
            let (level, all) = (
                positional::<String>(args)?,
                [Access::Read, Access::Write, Access::Admin, Access::Backup],
            );
            let access = all.into_iter().find(|it| format!("{it:?}") == level);
            UserChange::Grant { prefix: positional(args)?, access }
        }
    })
}

fn acquire(verb: &str, args: &mut ArgumentConsumer) -> Result<Acquire> {
    let mode = match verb {
        "lock" => Mode::Exclusive,
        "read" => Mode::Shared,
        "campaign" => Mode::Candidate,
        _ => Mode::Permits {
            take: args.lookup_parse("take")?.unwrap_or(1),
            of: args.lookup_parse("of")?.ok_or("of= is missing")?,
        },
    };
    Ok(Acquire {
        claims: args
            .rest_pos()
            .iter()
            .map(|name| Claim { path: path(&name.value), mode })
            .collect(),
        no_wait: flag(args, "try")?,
        label: args.lookup_parse("label")?.unwrap_or_default(),
        at_least_ms: args.lookup_parse("least")?.unwrap_or(0),
        at_most_ms: args.lookup_parse("most")?,
        pass: args.lookup_parse("early")?.map(Pass),
        ..Acquire::default()
    })
}

/// `scheme id letters`, with the letters from `rwcda`.
fn rule(text: &str) -> Rule {
    let [scheme, id, letters] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
    let permissions = letters.chars().map(|letter| 1 << "rwcda".find(letter).unwrap()).sum();
    Rule { permissions, scheme: scheme.into(), id: id.into() }
}

fn step(verb: &str, args: &mut ArgumentConsumer) -> Result<Step> {
    let text: String = positional(args)?;
    let value = args.lookup_parse::<String>("value")?.map(Into::into);
    let version = args.lookup_parse::<u64>("version")?.into();
    let acl = args.lookup_parse::<String>("acl")?.map(|text| text.split(',').map(rule).collect());
    Ok(match verb {
        "set" => Step::Set { path: path(&text), value, version },
        "delete" => Step::Delete { path: path(&text), version },
        "check" => Step::Check { path: path(&text), version },
        "set_acl" => {
            Step::SetAcl { path: path(&text), acl: acl.ok_or("acl= is missing")?, version }
        }
        _ => Step::Create(Create {
            name: match flag(args, "sequential")? {
                true => Name::Sequential(SequencePrefix::parse(&text)?),
                false => Name::Exact(path(&text)),
            },
            value,
            lifetime: match args.next_pos().map(|word| word.value.as_str()) {
                Some("ephemeral") => Lifetime::Ephemeral,
                Some("container") => Lifetime::Container,
                Some("lingering") => Lifetime::LingeringContainer,
                Some(other) => return Err(format!("no lifetime {other}").into()),
                None => args.lookup_parse("ttl")?.map_or(Lifetime::Persistent, Lifetime::Ttl),
            },
            parents: flag(args, "parents")?,
            acl,
        }),
    })
}

impl Script {
    /// What `session` sends for this line, if anything.
    fn command(
        &mut self,
        session: SessionId,
        verb: &str,
        args: &mut ArgumentConsumer,
    ) -> Result<Option<Command>> {
        let epoch = args.lookup_parse("epoch")?.unwrap_or(self.epochs[&session]);
        let acknowledged = args.lookup_parse("acknowledged")?.unwrap_or(0);
        let request = |number, operation| Command::Request {
            session,
            epoch,
            number,
            acknowledged,
            operation,
        };
        let operation = match verb {
            "lock" | "read" | "permits" | "campaign" => Operation::Acquire(acquire(verb, args)?),
            "release" | "cancel" => Operation::Release {
                acquisition: positional(args)?,
                cancel: verb == "cancel",
                hands_off: flag(args, "hands_off")?,
            },
            "evict" => Operation::Evict {
                lock: positional(args)?,
                token: Token::new(positional(args)?),
                reason: args.lookup_parse("why")?.unwrap_or_default(),
            },
            "downgrade" => Operation::Downgrade { acquisition: positional(args)? },
            "extend" => {
                Operation::Extend { acquisition: positional(args)?, length_ms: positional(args)? }
            }
            "open_once" => {
                return Ok(Some(Command::OpenOnce {
                    connection: ConnectionId(0),
                    secret: Secret([positional(args)?; 16]),
                    timeout_ms: TIMEOUT_MS,
                    identity: Arc::default(),
                    login: login(args)?,
                    principals: vec![],
                }));
            }
            "close" => Operation::Close,
            "authenticate" => {
                let digest: String = positional(args)?;
                let (name, secret) = digest.split_once(':').ok_or("no secret")?;
                let login = Login::Secret(name.into(), hash(secret));
                Operation::Authenticate(Principal::Digest(digest), login)
            }
            "add_user" | "remove_user" | "secret" | "grant" => Operation::ChangeUser {
                name: positional(args)?,
                change: user_change(verb, args)?,
                reason: args.lookup_parse("why")?.unwrap_or_default(),
            },
            "begin" => {
                self.steps = Some(Vec::new());
                return Ok(None);
            }
            "create" | "set" | "set_acl" | "delete" | "check" => match &mut self.steps {
                Some(steps) => {
                    steps.push(step(verb, args)?);
                    return Ok(None);
                }
                None => Operation::Transact { guard: None, steps: vec![step(verb, args)?] },
            },
            "commit" => Operation::Transact {
                guard: args.lookup_parse("guard")?,
                steps: self.steps.take().ok_or("no transaction")?,
            },
            "resend" => {
                let number = positional(args)?;
                return Ok(Some(request(number, self.sent[&(session, number)].clone())));
            }
            "skip" => {
                let (first, last) = (positional(args)?, positional(args)?);
                if last < 100 {
                    (first..=last).for_each(|_| _ = self.bench.next_number(session));
                }
                return Ok(Some(Command::Skip { session, epoch, first, last }));
            }
            "keepalive" => {
                return Ok(Some(Command::KeepAlive { session, epoch, ticket: 1, acknowledged }));
            }
            "resume" => {
                self.epochs.entry(session).and_modify(|latest| *latest = epoch.max(*latest));
                let secret = if flag(args, "wrong_secret")? { Secret([0; 16]) } else { SECRET };
                return Ok(Some(Command::Resume {
                    connection: ConnectionId(0),
                    session,
                    secret,
                    epoch: Some(epoch),
                    renews: true,
                    login: login(args)?,
                    principals: vec![],
                    early_grants: (args
                        .lookup_parse("granted")?
                        .zip(args.lookup_parse("pass")?.map(Pass)))
                    .into_iter()
                    .collect(),
                }));
            }
            "expire" => return Ok(Some(Command::Fire(Timer::Session(session)))),
            _ => return Err(format!("no command {verb}").into()),
        };
        if args.lookup("arrives").is_some() {
            return Ok(Some(request(args.lookup_parse("number")?.unwrap_or(u64::MAX), operation)));
        }
        let number = self.bench.next_number(session);
        self.sent.insert((session, number), operation.clone());
        Ok((!flag(args, "lost")?).then(|| request(number, operation)))
    }

    fn arrive(&mut self, command: &Command) -> String {
        let heir = heir(&self.bench.state, command, |id| self.heirs.contains(&id));
        let Some(Heir { id, status, pass }) = heir else { return "no heir".into() };
        self.heirs.push(id);
        format!(
            "tell {}#{} token={} pass={}",
            self.name(id.session),
            id.number,
            status.token,
            pass.0
        )
    }

    /// Lets time pass, and fires the holds and times to live that run out.
    fn pass(&mut self, milliseconds: u64) -> Vec<Effect> {
        self.bench.time_ms += milliseconds;
        let due =
            running_timers(&self.bench.state, self.bench.time_ms).filter(
                |(timer, left)| match timer {
                    Timer::Revocation(_) => milliseconds >= TIMEOUT_MS.into(),
                    Timer::Sweep(..) => milliseconds >= *left,
                    _ => *left == 0,
                },
            );
        let due: Vec<_> = due.collect();
        due.into_iter().flat_map(|(timer, _)| self.bench.apply(Command::Fire(timer))).collect()
    }

    fn name(&self, session: SessionId) -> &str {
        self.clients.iter().find(|(_, id)| **id == session).map_or("?", |(name, _)| name)
    }

    fn describe(&self, effect: &Effect) -> Option<String> {
        let holder = |holder: &Holder| format!("{} {:?}", holder.identity.host, holder.label);
        let status =
            |AcquisitionStatus { phase, token, slots, revocation, .. }: &AcquisitionStatus| {
                match slots[..] {
                    _ if let Some(cause) = revocation => {
                        format!("{phase:?} token={token} by {cause:?}")
                    }
                    [] => format!("{phase:?} token={token}"),
                    _ => format!("{phase:?} token={token} slots={slots:?}"),
                }
            };
        Some(match effect {
            Effect::Attached(_, to) if to.secret != SECRET => {
                format!("session {} attached at epoch {}", to.session, to.epoch)
            }
            Effect::Attached(_, to) => format!("{} attached", self.name(to.session)),
            Effect::Rejected { refusal, .. } => format!("rejected: {refusal}"),
            Effect::Alive { session, .. } => format!("{} alive", self.name(*session)),
            Effect::ReadsDue(session) => format!("{}'s reads are due", self.name(*session)),
            Effect::Blocked(session) => format!("{} blocked", self.name(*session)),
            Effect::Ending(session) => format!("{} ending", self.name(*session)),
            Effect::Misnumbered { problem, .. } => format!("disconnected: {problem}"),
            Effect::Ended { session, refusal } => {
                format!("{} ended: {refusal}", self.name(*session))
            }
            Effect::Update { session, status: new } => {
                format!("wake {}#{} {}", self.name(*session), new.number, status(new))
            }
            Effect::Reply { session, number, outcome } => {
                let text = match outcome {
                    Outcome::Done => "done".into(),
                    Outcome::Refused(why) => match why.step() {
                        Some(step @ 1..) => format!("{:?} at step {step}: {why}", why.code()),
                        _ => format!("{:?}: {why}", why.code()),
                    },
                    Outcome::Acquisition(now, None) => status(now),
                    Outcome::Acquisition(now, Some(head)) => {
                        format!("{} behind {}", status(now), holder(head))
                    }
                    Outcome::Busy(head) => format!("busy: {}", holder(head)),
                    Outcome::Committed(steps) => {
                        let each = steps.iter().map(|s| format!("{} v{}", s.path, s.stat.version));
                        each.collect::<Vec<_>>().join(", ")
                    }
                };
                format!("{}#{number} {text}", self.name(*session))
            }
            Effect::Change(change) if self.show_changes => {
                format!("{:?} {} zxid={}", change.kind, change.node.text(), change.zxid)
            }
            _ => return None,
        })
    }

    fn draw(&self, parent: &Path, out: &mut String) -> Result<()> {
        let znodes = &self.bench.state.znodes;
        let children = znodes.children((znodes.get(parent).ok_or("no node")?, parent), "");
        for child in children
            .map(|name| parent.child(name.as_str()).unwrap())
            .filter(|it| !is_built_in(it.as_str()))
        {
            let node = znodes.get(&child).ok_or("no node")?;
            write!(out, "{child}")?;
            if let Some(value) = node.value().filter(|value| !value.is_empty()) {
                write!(out, " = {}", String::from_utf8_lossy(&value))?;
            }
            let is_it = |entry: &&Entry| match entry.as_plain() {
                Some(plain) => plain.path == child,
                None => entry_names::name(entry.number) == child.name(),
            };
            if let Some(owner) = node.stat().owner
                && let Some(queue) = znodes.locks.queues.get(parent)
                && let Some(entry) = queue.starting_at(0).find(is_it)
            {
                write!(out, " {} {:?}", self.name(owner), entry.mode())?;
                match queue.watched_by(entry) {
                    Some(number) => write!(out, " watches {number}")?,
                    None if !queue.is_admitted(entry.number) => write!(out, " watches the lock")?,
                    None => {}
                }
            }
            writeln!(out)?;
            self.draw(&child, out)?;
        }
        Ok(())
    }
}

impl Runner for Script {
    fn run(&mut self, line: &goldenscript::Command) -> Result<String> {
        let (mut args, mut out) = (line.consume_args(), String::new());
        let mut effects = Vec::new();
        match line.name.as_str() {
            "tree" if self.bench.state.znodes.tree.len() == 0 => out.push_str("empty"),
            "tree" => self.draw(&Path::root(), &mut out)?,
            "stat" => {
                let node = self.bench.state.znodes.require(&positional(&mut args)?);
                write!(out, "{:?}", node.map_err(quorlock_proto::Refusal::from)?.stat())?
            }
            "upgrade" => effects = self.bench.apply(Command::Upgrade(LATEST_VERSION)),
            "expire_session" => {
                let session = SessionId::new(positional(&mut args)?);
                effects = self.bench.apply(Command::Fire(Timer::Session(session)));
            }
            "work_per_entry" => self.bench.bound_work(positional(&mut args)?),
            "continue" if !self.bench.state.has_backlog() => out.push_str("nothing is left"),
            "continue" => effects = self.bench.apply(Command::Continue),
            "show_changes" => self.show_changes = true,
            "open" => {
                let client = line.prefix.clone().ok_or("no client")?;
                match self.bench.log_in(&client, login(&mut args)?) {
                    Ok(session) => _ = self.clients.insert(client, session),
                    Err(why) => write!(out, "{:?}: {why}", why.code())?,
                }
            }
            "pass" => effects = self.pass(positional(&mut args)?),
            verb => {
                let client = line.prefix.clone().ok_or("no client")?;
                let session =
                    *self.clients.entry(client).or_insert_with_key(|name| self.bench.open(name));
                self.epochs.entry(session).or_default();
                let reader = Reader::new(&self.bench.state, session);
                if verb == "look" {
                    let at: Path = positional(&mut args)?;
                    let answers = [
                        ("stat", reader.stat(&at).is_ok()),
                        ("value", reader.get(&at).is_ok()),
                        ("acl", reader.acl(&at).is_ok()),
                        (
                            "children",
                            reader.children(&at).is_ok() || reader.page(&at, "", 0).is_ok(),
                        ),
                        ("descendants", reader.descendants(&at).is_ok()),
                        ("holders", reader.holders(&at).is_ok()),
                        ("changes", reader.may_see(at.as_str(), &Acl::default())),
                        ("users", reader.users().is_ok()),
                    ];
                    let seen = answers.iter().filter(|(_, is_seen)| *is_seen).map(|(what, _)| what);
                    write!(out, "sees {:?}", seen.collect::<Vec<_>>())?;
                } else if verb == "who" {
                    out = super::lock_listing::show(reader.viewer(), &positional(&mut args)?);
                } else if verb == "deadlocks" {
                    let under = positional(&mut args)?;
                    let found = reader.viewer().deadlocks(&under, self.bench.time_ms);
                    writeln!(out, "{} in all", found.count)?;
                    for Wait { waiter, blocker } in found.shown.iter().flat_map(|it| &it.waits) {
                        let [from, to] = [waiter, blocker].map(|it| &it.holder.identity.host);
                        writeln!(out, "{from} waits at {} for {to}", waiter.holder.lock)?;
                    }
                } else if verb == "sessions" {
                    out = super::lock_listing::show_sessions(reader.viewer());
                } else if verb == "acl" {
                    match Reader::new(&self.bench.state, session).acl(&positional(&mut args)?) {
                        Ok((rules, _)) => {
                            rules.iter().try_for_each(|it| writeln!(out, "{it:?}"))?
                        }
                        Err(why) => writeln!(out, "{:?}", why.code())?,
                    }
                } else if let Some(command) = self.command(session, verb, &mut args)? {
                    match line.args.iter().any(|arg| arg.key.as_deref() == Some("arrives")) {
                        true => out = self.arrive(&command),
                        false => effects = self.bench.apply(command),
                    }
                }
            }
        }
        args.reject_rest()?;
        for text in effects.iter().filter_map(|effect| self.describe(effect)) {
            writeln!(out, "{text}")?;
        }
        Ok(out)
    }
}

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            let file = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/", stringify!($name), ".txt");
            goldenscript::run(&mut Script::default(), file).unwrap();
        }
    )*};
}

scripts!(
    mutex,
    exactly_once,
    reads,
    read_write,
    semaphore,
    multi_lock,
    holds,
    extension,
    open_once,
    grants,
    deadlocks,
    hand_off,
    misuse,
    znodes,
    transactions,
    access,
    users,
    who,
    recipes,
    backlog
);
