//! Why a request was refused, as it is stored: a code and its arguments, and no sentence.
//!
//! A stored refusal counts towards what its session may leave unacknowledged. So each has a weight,
//! which is a rule of the log and stays as it is when its sentence is reworded.

use std::fmt;
use std::time::Duration;

use quorlock_proto::{Code, Path, Refusal};
use serde::{Deserialize, Serialize};

use crate::command::Mode;
use crate::credentials::{Access, Permission};

macro_rules! reasons {
    ($($name:ident($($argument:ident: $type:ty),*): $code:ident, $weight:literal, $sentence:literal;)*) => {
        /// The cause of a [`Refusal`].
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "the sentences say it")]
        pub enum Reason {
            /// Already in words: from a command that carries them, or a snapshot of format 1.
            Given(Refusal),
            $($name($($type),*),)*
        }

        impl Reason {
            pub(crate) fn code(&self) -> Code {
                match self {
                    Self::Given(refusal) => refusal.code(),
                    $(Self::$name(..) => Code::$code,)*
                }
            }

            pub(crate) fn weight(&self) -> usize {
                match self {
                    Self::Given(refusal) => refusal.message().len(),
                    $(Self::$name($($argument),*) => $weight $(+ $argument.weight())*,)*
                }
            }
        }

        impl From<Reason> for Refusal {
            fn from(reason: Reason) -> Self {
                match reason {
                    Reason::Given(refusal) => refusal,
                    $(Reason::$name($($argument),*) => {
                        Self::new(Code::$code, format!($sentence $(, $argument = $argument)*))
                    })*
                }
            }
        }
    };
}

// Name, arguments, code, weight and sentence. Add rows only at the end, and change only sentences.
reasons! {
    Missing(path: Path): NoNode, 15, "{path} does not exist";
    MissingParent(parent: Path): NoNode, 43, "the parent {parent} does not exist; create it first";
    Exists(path: Path): NodeExists, 15, "{path} already exists";
    HasChildren(path: Path): NotEmpty, 32, "{path} has children; delete them first";
    BuiltIn(path: Path): InvalidPath, 35, "{path} is built in, and cannot be deleted";
    EphemeralParent(path: String): EphemeralParent, 56,
        "{path} is ephemeral and can have no children; use another path";
    LockEntry(path: Path): LockEntry, 47, "{path} is a lock entry; only its owner can release it";
    BadVersion(path: Path, present: u64, expected: u64): BadVersion, 36,
        "{path} is at version {present}, not {expected}; read it again";
    SequenceSpent(parent: Path, number: u64): LimitExceeded, 98,
        "the sequence counter of {parent} is at {number}, which ten digits cannot say; delete \
         that node and create it again";
    TooManySteps(most: u64, asked: u64): LimitExceeded, 36,
        "a transaction has up to {most} steps, not {asked}";
    TooManyNodes(most: u64): LimitExceeded, 61,
        "a transaction adds up to {most} nodes, with their parents; split it";
    BadTimeToLive(years: u64): InvalidArgument, 51,
        "a time to live must be from a millisecond to {years} years";
    BadMinimumHold(years: u64): InvalidArgument, 51,
        "a minimum hold must be from a millisecond to {years} years";
    BadMaximumHold(years: u64): InvalidArgument, 51,
        "a maximum hold must be from a millisecond to {years} years";
    HoldsCrossed(least: Millis, most: Millis): InvalidArgument, 43,
        "the minimum hold ({least}) is above the maximum ({most})";
    NoClaim(): InvalidArgument, 36, "a multi-lock needs at least one name";
    TooManyClaims(most: u64, asked: u64): LimitExceeded, 37,
        "a multi-lock takes up to {most} names, not {asked}";
    RootClaimed(): InvalidPath, 56, "the root cannot be locked; give a name such as orders/42";
    ClaimedTwice(path: Path): InvalidArgument, 33, "{path} is named twice in one multi-lock";
    MixedClaims(): InvalidArgument, 50, "a multi-lock takes exclusive and shared locks only";
    BadSemaphoreSize(most: u64, asked: u64): InvalidArgument, 35,
        "a semaphore has 1 to {most} permits, not {asked}";
    BadPermitCount(take: u64, of: u64, most: u64): InvalidArgument, 36,
        "cannot take {take} of {of} permits; take 1 to {most}";
    OtherKind(lock: Path, present: KindOf, wanted: KindOf): WrongKind, 34,
        "{lock} is in use as {present}; give {wanted} another name";
    StrangersQueue(lock: Path): WrongKind, 93,
        "{lock} has contenders of a ZooKeeper recipe that would not wait for a native lock; use \
         another name";
    NativesQueue(lock: Path): WrongKind, 100,
        "{lock} is in use as a native lock, which only Curator's mutex and kazoo's Lock can \
         share; use another name";
    NotDowngradable(): WrongKind, 69,
        "only an exclusive lock can be downgraded, not permits or a leadership";
    NotHeld(): NotHeld, 38, "the lock is not held; acquire it again";
    NoSuchHolder(lock: Path, token: u64): NotHeld, 24, "no holder of {lock} has token {token}";
    PersistentHolder(path: Path): InvalidArgument, 116,
        "{path} is a persistent node, so its holder has no session to end; make sure that it has \
         stopped, and then delete that node";
    EvictionTooWide(): PermissionDenied, 77,
        "this would end a session that also has nodes outside this user's admin grants";
    Quarantined(left: Millis): Recovering, 137,
        "the cluster was restored from a backup, and admits no lock or ephemeral node until the \
         old one's holders must have stopped; try again in {left}";
    DataQuota(most: u64): LimitExceeded, 73,
        "the data would pass its quota of {most} bytes; delete some, or raise --max-data";
    OwnsTooMuch(most: u64): LimitExceeded, 88,
        "a session may own {most} locks, permits and ephemeral nodes; release some, or use more \
         clients";
    TooManyDigests(most: u64): LimitExceeded, 36, "a connection may show up to {most} digests";
    AuthWithoutDigest(): InvalidAcl, 50, "an auth rule needs a caller that has sent a digest";
    RuleNamesNobody(rule: u64): InvalidAcl, 43, "rule {rule} names nobody; use world, digest or ip";
    TooManyRules(most: u64): InvalidAcl, 31, "an access list has up to {most} rules";
    NoRule(): InvalidAcl, 38, "an access list needs at least one rule";
    RulesTooLong(most: u64): InvalidAcl, 43, "the ids in an access list have up to {most} bytes";
    AclDenies(path: String, permission: Permission): PermissionDenied, 89,
        "the access list of {path} gives this client no {permission} permission; connect with a \
         digest that it names";
    NotGranted(user: String, access: Access, path: String): PermissionDenied, 55,
        "user {user} has no {access} access to {path}; an administrator can grant it";
    NotLoggedIn(): PermissionDenied, 33, "this connection has not logged in";
    AnothersNode(path: Path): PermissionDenied, 24, "{path} belongs to another user";
    AnothersSession(): PermissionDenied, 35, "the session belongs to another user";
    LoginAsAnother(): Unauthenticated, 35, "the session belongs to another user";
    UnknownCertificate(name: String): Unauthenticated, 56,
        "the certificate names {name:?}, who is no user of this cluster";
    WrongSecret(): Unauthenticated, 34, "the user's name or secret is wrong";
    SecretExpired(user: String): Unauthenticated, 41,
        "the secret of {user} has expired; get a new one";
    ReservedName(): InvalidArgument, 55,
        "the name \"node\" is kept for the members; choose another";
    BadUserName(most: u64): InvalidArgument, 60,
        "a user's name has 1 to {most} ASCII letters, digits or any of -_.@";
    UserExists(user: String): InvalidArgument, 12, "user {user} exists";
    NoSuchUser(user: String): InvalidArgument, 31, "there is no user {user}; add it first";
    NoSuchGrant(user: String, prefix: Path): InvalidArgument, 25,
        "{user} has no grant on exactly {prefix}";
    LastAdministrator(user: String): InvalidArgument, 51,
        "{user} is the last administrator of /; make another first";
    TooManyUsers(users: u64, bytes: u64): LimitExceeded, 49,
        "a cluster has up to {users} users and {bytes} bytes of prefixes";
    BackupOfAPart(): InvalidArgument, 50, "a backup has the whole tree, so grant backup on /";
}

/// A [`Reason`], and the step of a transaction that it is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refused {
    pub reason: Reason,
    pub step: Option<usize>,
}

impl From<Reason> for Refused {
    fn from(reason: Reason) -> Self {
        Self { reason, step: None }
    }
}

impl From<Refused> for Refusal {
    fn from(Refused { reason, step }: Refused) -> Self {
        step.into_iter().fold(reason.into(), Self::at_step)
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", Duration::from_millis(self.0))
    }
}

/// The kind of lock that takes entries of this mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KindOf(pub Mode);

impl fmt::Display for KindOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Mode::Exclusive | Mode::Shared => f.write_str("a lock"),
            Mode::Permits { of, .. } => write!(f, "a semaphore of {of}"),
            Mode::Candidate => f.write_str("an election"),
        }
    }
}

/// What an argument adds to a weight: the bytes that version 1 took to say it.
trait Argument {
    fn weight(&self) -> usize;
}

impl Argument for String {
    fn weight(&self) -> usize {
        self.len()
    }
}

impl Argument for Path {
    fn weight(&self) -> usize {
        self.as_str().len()
    }
}

impl Argument for u64 {
    fn weight(&self) -> usize {
        self.checked_ilog10().unwrap_or(0) as usize + 1
    }
}

impl Argument for Millis {
    fn weight(&self) -> usize {
        match (self.0 / 1000, self.0 % 1000) {
            (0, millis) => millis.weight() + 2,
            (seconds, 0) => seconds.weight() + 1,
            (seconds, millis) => {
                seconds.weight() + 3 + usize::from(millis % 100 > 0) + usize::from(millis % 10 > 0)
            }
        }
    }
}

impl Argument for KindOf {
    fn weight(&self) -> usize {
        match self.0 {
            Mode::Exclusive | Mode::Shared => 6,
            Mode::Permits { of, .. } => 15 + u64::from(of).weight(),
            Mode::Candidate => 11,
        }
    }
}

impl Argument for Access {
    fn weight(&self) -> usize {
        match self {
            Self::Read => 4,
            Self::Write | Self::Admin => 5,
            Self::Backup => 6,
        }
    }
}

impl Argument for Permission {
    fn weight(&self) -> usize {
        match self {
            Self::Read => 4,
            Self::Write | Self::Admin => 5,
            Self::Create | Self::Delete => 6,
        }
    }
}
