//! Every call by its name. Its arguments are read here, in order, on the caller's thread.

use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quorlock_client::{Client, Error, Loss, Settings, Token, escape};

use crate::failure::{Failure, holder, reason};
use crate::guards::{self, Held};
use crate::value::{Args, list};
use crate::{Engine, Value, znodes};

pub(crate) enum Made {
    Value(Value),
    Client(Client),
    /// With what the language is told of it.
    Guard(Held, Value),
}

pub(crate) struct Work {
    pub future: BoxFuture<'static, Result<Made, Failure>>,
    pub may_be_aborted: bool,
}

impl Work {
    pub fn making(future: impl Future<Output = Result<Made, Failure>> + Send + 'static) -> Self {
        Self { future: future.boxed(), may_be_aborted: true }
    }

    fn of<T: Into<Value>>(
        future: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        Self::making(future.map(|result| result.map(|value| Made::Value(value.into()))))
    }

    pub fn failed(failure: Failure) -> Self {
        Self::making(async { Err(failure) })
    }

    fn run_to_the_end(self) -> Self {
        Self { may_be_aborted: false, ..self }
    }
}

fn unknown(name: &str) -> Failure {
    Failure::Argument(format!("there is no call {name:?}"))
}

pub(crate) fn prepare(
    engine: &'static Engine,
    name: &str,
    args: &mut Args,
) -> Result<Work, Failure> {
    let guard = |args: &mut Args| engine.objects.lock().guard(args.next("the guard")?);
    Ok(match name {
        "connect" => {
            let settings = settings(args)?.or_env()?;
            let options = settings.options()?;
            Work::making(async move {
                Ok(Made::Client(Client::connect_with(settings.endpoints(), options).await?))
            })
        }
        "close" => Work::of(close(engine, args.next("the client")?).map(Ok)).run_to_the_end(),
        "next_log_line" => Work::of(engine.log.next().map(Ok)),
        "acquire" => guards::acquire(engine, args)?,
        "release" => {
            let held = engine.objects.lock().remove_guard(args.next("the guard")?)?;
            Work::of(held.release()).run_to_the_end()
        }
        // Aborting it would release the lock.
        "downgrade" => Work::of(guard(args)?.downgrade()).run_to_the_end(),
        "extend" => Work::of(guard(args)?.extend(args.next("the time")?)),
        "commit_guarded" => {
            Work::of(guard(args)?.commit(znodes::transaction(args.next("the steps")?)?))
        }
        "lost" => {
            let signal = guard(args).map(|held| held.signal.clone());
            Work::of(async move {
                let Ok(signal) = signal else { return Ok(reason(Loss::Closed, None)) };
                Ok(reason(signal.lost().await, signal.revocation()))
            })
        }
        #[cfg(test)]
        "panic_at_once" => panic!("at once"),
        #[cfg(test)]
        "panic_later" => Work::of::<()>(async { panic!("later") }),
        "commit" => {
            let client = engine.objects.lock().client(args.next("the client")?)?;
            let transaction = znodes::transaction(args.next("the steps")?)?;
            Work::of(async move { Ok(znodes::applied(client.commit(transaction).await?)) })
        }
        "get" | "exists" | "children" | "holders" | "evict" | "next_leader" => {
            let client = engine.objects.lock().client(args.next("the client")?)?;
            at_path(client, name, args.next("the name")?, args)?
        }
        _ => return Err(unknown(name)),
    })
}

fn at_path(client: Client, name: &str, path: String, args: &mut Args) -> Result<Work, Failure> {
    Ok(match name {
        "get" => Work::of(async move {
            let node = client.get(path).await?;
            Ok(list![&node.value[..], znodes::stat(node.stat)])
        }),
        "exists" => Work::of(async move { Ok(client.exists(path).await?.map(znodes::stat)) }),
        "children" => Work::of(async move { Ok(Value::from_iter(client.children(path).await?)) }),
        "holders" => Work::of(async move {
            Ok(client.holders(path).await?.iter().map(holder).collect::<Value>())
        }),
        "evict" => {
            let (token, why): (_, String) =
                (Token::new(args.next("the token")?), args.next("the reason")?);
            Work::of(async move { Ok(client.evict(path, token, why).await?) })
        }
        "next_leader" => Work::of(next_leader(client, path, args.next("the token")?)),
        _ => return Err(unknown(name)),
    })
}

/// The first leader whose token is not `known`. No leader has the token 0. It lasts through outages.
async fn next_leader(client: Client, name: String, known: Option<u64>) -> Result<Value, Failure> {
    loop {
        let mut leaders = match client.election(&name).observe().await {
            Err(Error::Unavailable(_)) => continue,
            started => started?,
        };
        while let Some(leader) = leaders.next().await {
            if Some(leader.as_ref().map_or(0, |it| it.token.get())) != known {
                return Ok(leader.as_ref().map(holder).into());
            }
        }
    }
}

/// The client stays known until then, so that an exit waits for it.
pub(crate) async fn close(engine: &Engine, id: u64) {
    let client = engine.objects.lock().client(id);
    if let Ok(client) = client
        && let Err(unconfirmed) = client.close().await
    {
        tracing::warn!("{unconfirmed}");
    }
    engine.objects.lock().remove_client(id);
}

fn settings(args: &mut Args) -> Result<Settings, Failure> {
    let mut settings = Settings::default();
    settings.endpoints = args.next("the endpoints")?;
    settings.session_timeout = args.next("the session timeout")?;
    settings.connect_timeout = args.next("the connect timeout")?;
    settings.no_discovery = args.next::<Option<bool>>("discovery")?.map(|is_on| !is_on);
    settings.host_name = args.next("the host name")?;
    settings.secret = args.next("the secret")?;
    settings.digest = args.next::<Option<String>>("the digest")?.map(Into::into);
    for file in [&mut settings.secret_file, &mut settings.ca, &mut settings.cert, &mut settings.key]
    {
        *file = args.next::<Option<String>>("the name of a file")?.map(PathBuf::from);
    }
    Ok(settings)
}

pub(crate) fn answer(engine: &Engine, name: &str, args: &mut Args) -> Result<Value, Failure> {
    let signal = |args: &mut Args| {
        engine.objects.lock().guard(args.next("the guard")?).map(|held| held.signal.clone())
    };
    Ok(match name {
        "escape" => escape(&args.next::<String>("the text")?).into(),
        "check" => {
            let signal = signal(args)?;
            signal
                .loss()
                .map_or(Ok(Value::Null), |loss| Err(Failure::lost(loss, signal.revocation())))?
        }
        "state" => match signal(args) {
            Ok(it) => list![
                it.loss().map(|loss| reason(loss, it.revocation())),
                it.reserved_for(),
                it.hold_left()
            ],
            Err(_) => list![reason(Loss::Closed, None), 0, ()],
        },
        _ => return Err(unknown(name)),
    })
}
