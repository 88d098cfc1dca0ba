//! Transactions on their way in, and stats on their way out.

use std::time::Duration;

use quorlock_client::{Applied, Create, Stat, Transaction};

use crate::Value;
use crate::failure::Failure;
use crate::value::{Args, list};

pub(crate) fn transaction(steps: Vec<Args>) -> Result<Transaction, Failure> {
    steps.into_iter().try_fold(Transaction::new(), |all, mut step| {
        let (action, path): (String, String) = (step.next("the action")?, step.next("the path")?);
        Ok(match &*action {
            "create" => all.create(create(path, &mut step)?),
            "set" => all.set(path, step.next::<Vec<u8>>("the value")?, step.next("the version")?),
            "delete" => all.delete(path, step.next("the version")?),
            "check" => all.check(path, step.next("the version")?),
            _ => return Err(Failure::Argument(format!("there is no step {action:?}"))),
        })
    })
}

fn create(path: String, step: &mut Args) -> Result<Create, Failure> {
    let mut node = Create::new(path).value(step.next::<Vec<u8>>("the value")?);
    if step.next("parents")? {
        node = node.with_parents();
    }
    if step.next("sequential")? {
        node = node.sequential();
    }
    match (
        step.next("ephemeral")?,
        step.next("container")?,
        step.next::<Option<Duration>>("the time to live")?,
    ) {
        (false, false, None) => Ok(node),
        (true, false, None) => Ok(node.ephemeral()),
        (false, true, None) => Ok(node.container()),
        (false, false, Some(ttl)) => Ok(node.ttl(ttl)),
        _ => Err(Failure::Argument(
            "a node is ephemeral, a container or has a time to live; choose one".into(),
        )),
    }
}

pub(crate) fn stat(it: Stat) -> Value {
    list![it.version, it.created, it.modified, it.children, it.owner.is_some()]
}

pub(crate) fn applied(steps: Vec<Applied>) -> Value {
    steps.into_iter().map(|step| list![step.path, stat(step.stat)]).collect()
}
