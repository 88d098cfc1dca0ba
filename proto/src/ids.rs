//! Numbers that must not be mistaken for one another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(u64);

        impl $name {
            /// Wraps a number that came from the cluster.
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            /// The plain number.
            pub const fn get(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// Names a session. A cluster never uses one twice.
    SessionId
}

number! {
    /// Numbers the cluster's transactions, in commit order.
    Zxid
}

number! {
    /// A fencing token. Each exclusive grant of a lock carries a higher one than the last.
    Token
}

impl Token {
    /// The token as a signed SQL `BIGINT`.
    ///
    /// Tokens count transactions, so none reaches the sign bit.
    pub const fn as_i64(self) -> i64 {
        self.0.cast_signed()
    }
}
