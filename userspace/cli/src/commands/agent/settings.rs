//! The agent's TOML file. Each key is one of its flags, and is checked by that flag's own parser.

use super::Agent;
use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};
use std::{collections::BTreeMap, ffi::OsString, path::Path};
use toml::{Spanned, Value};

#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
struct Flags {
    #[command(flatten)]
    agent: Agent,
}

fn is_setting(key: &str) -> bool {
    Flags::command().get_arguments().any(|flag| flag.get_long() == Some(&key.replace('_', "-")))
}

/// What is typed comes after what the file says, and so overrides it.
pub fn with_file(path: &Path, typed: Vec<OsString>) -> Result<Agent> {
    let file = crate::toml_file::File::read(path)?;
    let mut words = vec![OsString::from("agent")];
    for (key, value) in file.parse::<BTreeMap<Spanned<String>, Value>>()? {
        let name = key.get_ref().replace('_', "-");
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let mistake = |why: &str| anyhow!("{}: {}: {why}", file.place(key.span().start), key.get_ref());
        let flags: Vec<_> = match &value {
            Value::Table(labels) if name == "labels" => {
                // In TOML, whatever follows a table's heading is in that table.
                if let Some(key) = labels.keys().find(|key| is_setting(key)) {
                    return Err(mistake(&format!("`{key}` is a setting, so it must come before [labels]")));
                }
                labels.iter().map(|(key, value)| format!("--label={key}={}", text(value))).collect()
            }
            _ if name == "labels" => return Err(mistake("it must be a table, as in [labels]")),
            _ if matches!(&*name, "config" | "verbose") => {
                return Err(mistake("it can be given only as a flag"));
            }
            Value::Array(values) => values.iter().map(|value| format!("--{name}={}", text(value))).collect(),
            Value::Boolean(_) => vec![format!("--{name}")],
            other => vec![format!("--{name}={}", text(other))],
        };
        Flags::try_parse_from(["agent".into()].into_iter().chain(flags.clone())).map_err(|error| {
            let why = match error.kind() {
                clap::error::ErrorKind::UnknownArgument => {
                    "there is no such setting; `gpuprof agent --help` lists them".into()
                }
                _ => error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .to_owned(),
            };
            mistake(&why)
        })?;
        let is_typed =
            typed.iter().any(|word| word.to_string_lossy().split('=').next() == Some(&format!("--{name}")));
        words.extend(
            flags.into_iter().filter(|_| value != Value::Boolean(false) && !is_typed).map(OsString::from),
        );
    }
    Ok(Flags::try_parse_from(
        words.into_iter().chain(
            typed.into_iter().filter(|word| !matches!(word.to_str(), Some("-v" | "-vv" | "--verbose"))),
        ),
    )?
    .agent)
}
