//! Settings from a TOML file. Each key is a flag's name, and its value becomes that flag's default,
//! so variables and flags come first, and each setting is defined once.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Command, ValueHint};
use toml::{Spanned, Value};

pub const FLAG: &str = "config";

pub fn apply(mut command: Command, file: &Path) -> anyhow::Result<Command> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let place = |offset: usize| {
        format!("{}, line {}", file.display(), 1 + text[..offset].matches('\n').count())
    };
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let mut settings: Vec<_> = table.into_iter().collect();
    settings.sort_by_key(|(key, _)| key.span().start);
    let mut seen = Vec::new();
    for (key, value) in settings {
        let (place, name) = (place(key.span().start), key.get_ref().replace('_', "-"));
        ensure!(!seen.contains(&name), "{place}: {name} is set twice");
        command = set(command, &name, value, file).context(place)?;
        seen.push(name);
    }
    Ok(command)
}

fn set(command: Command, name: &str, value: Value, file: &Path) -> anyhow::Result<Command> {
    let flag = command.get_arguments().find(|flag| flag.get_long() == Some(name) && name != FLAG);
    let Some(flag) = flag.cloned() else {
        bail!("there is no setting {name:?}; `quorlock {} --help` lists them", command.get_name());
    };
    let text = match value {
        Value::Boolean(is_set) if !flag.get_action().takes_values() => is_set.to_string(),
        _ if !flag.get_action().takes_values() => bail!("{name} is true or false, without quotes"),
        value => {
            let text = as_typed(value)
                .with_context(|| format!("{name} needs a text in quotes, or a number"))?;
            let alone = Command::new("").no_binary_name(true).arg(flag.clone().env(None));
            if let Err(error) = alone.try_get_matches_from([format!("--{name}={text}")]) {
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                let choices =
                    flag.get_possible_values().into_iter().map(|it| it.get_name().to_owned());
                let choose = || format!("choose from {:?}", choices.collect::<Vec<_>>());
                let unexplained = || if text.is_empty() { "it is empty".into() } else { choose() };
                bail!("{name} cannot be {text:?}: {}", cause.unwrap_or_else(unexplained));
            }
            text
        }
    };
    // A service's working folder is seldom that of its settings.
    let default = match flag.get_value_hint() {
        ValueHint::AnyPath => file.with_file_name("").join(text).into_os_string(),
        _ => text.into(),
    };
    Ok(command.mut_arg(flag.get_id(), |flag| flag.default_value(default)))
}

/// A list has commas between its items, and a table is a list of `key=value`.
fn as_typed(value: Value) -> Option<String> {
    let items: Option<Vec<_>> = match value {
        Value::String(text) => return Some(text),
        Value::Integer(number) => return Some(number.to_string()),
        Value::Array(items) => items.into_iter().map(as_typed).collect(),
        Value::Table(pairs) => {
            pairs.into_iter().map(|(key, it)| Some(format!("{key}={}", as_typed(it)?))).collect()
        }
        _ => None,
    };
    items.map(|items| items.join(","))
}
