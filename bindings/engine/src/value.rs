//! What crosses between the languages.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::failure::Failure;

/// A time is in milliseconds, and a record is a list of its fields.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
}

/// A list of values of different types.
macro_rules! list {
    ($($item:expr),* $(,)?) => { $crate::Value::List(vec![$($item.into()),*]) };
}
pub(crate) use list;

macro_rules! conversions {
    ($($type:ty: |$it:pat_param| $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($it: $type) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    (): |()| Self::Null;
    bool: |it| Self::Bool(it);
    u64: |it| Self::Int(it.try_into().unwrap_or(i64::MAX));
    &str: |it| Self::Text(it.into());
    String: |it| Self::Text(it);
    &[u8]: |it| Self::Bytes(it.into());
    Duration: |it| (it.as_millis() as u64).into();
    SystemTime: |it| it.duration_since(UNIX_EPOCH).unwrap_or_default().into();
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(it: Option<T>) -> Self {
        it.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// The arguments of a call, or the fields of a record, from left to right.
pub(crate) struct Args(std::vec::IntoIter<Value>);

pub(crate) trait Argument: Sized {
    const KIND: &str;

    fn of(value: Value) -> Option<Self>;
}

impl Args {
    pub fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    /// `what` names it in an error.
    pub fn next<T: Argument>(&mut self, what: &str) -> Result<T, Failure> {
        let problem = || Failure::Argument(format!("{what} must be {}", T::KIND));
        T::of(self.0.next().unwrap_or(Value::Null)).ok_or_else(problem)
    }
}

macro_rules! arguments {
    ($($type:ty, $kind:literal: $variant:ident($it:ident) => $value:expr;)*) => {$(
        impl Argument for $type {
            const KIND: &str = $kind;

            fn of(value: Value) -> Option<Self> {
                if let Value::$variant($it) = value { $value } else { None }
            }
        }
    )*};
}

arguments! {
    bool, "true or false": Bool(it) => Some(it);
    u32, "a whole number from 0 to 4294967295": Int(it) => it.try_into().ok();
    u64, "a whole number that is not negative": Int(it) => it.try_into().ok();
    Duration, "a time that is not negative": Int(it) => it.try_into().ok().map(Duration::from_millis);
    String, "a text": Text(it) => Some(it);
    Vec<u8>, "bytes": Bytes(it) => Some(it);
    Vec<String>, "a list of texts": List(it) => it.into_iter().map(String::of).collect();
    Vec<Args>, "a list of records": List(it) => it.into_iter().map(Args::of).collect();
    Args, "a record": List(it) => Some(Args::new(it));
}

impl<T: Argument> Argument for Option<T> {
    const KIND: &str = T::KIND;

    fn of(value: Value) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::of(value).map(Some) }
    }
}
