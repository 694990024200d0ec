//! `token`: who may call `serve`. It works on the store, so a running server follows at once.

use crate::arguments::{self, Token as Command};
use crate::display::local_time;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output;
use crate::place::Place;
use convoke_core::text::{is_name, listed};
use convoke_core::value::word;
use convoke_store::{Scope, Token, now};
use serde_json::{Value, json};
use wildmatch::WildMatch;

pub(crate) async fn token(place: &Place, command: Command) -> Outcome<Exit> {
    let store = &place.store_of_one_cluster().await?;
    match command {
        Command::Create { name, scope, agent, caller, expires } => {
            if !is_name(&name) {
                return Err(Trouble::usage("a token's name is 1 to 64 letters, digits, `_` and `-`"));
            }
            let agents: Vec<_> = agent.iter().map(|name| name.trim().to_owned()).collect();
            check_agents(place, &agents)?;
            let scopes = scope.into_iter().map(|scope| match scope {
                arguments::Scope::Run => Scope::Run,
                arguments::Scope::Read => Scope::Read,
                arguments::Scope::Approve => Scope::Approve,
                arguments::Scope::Admin => Scope::Admin,
            });
            let (agents, caller) =
                (Some(agents).filter(|agents| !agents.is_empty()), caller.unwrap_or(name.clone()));
            let token = Token {
                name,
                caller,
                scopes: scopes.collect(),
                agents,
                created: now(),
                expires: expires.map(|age| now() + age),
            };
            if token.caller == token.name
                && !token.scopes.contains(&Scope::Run)
                && !token.scopes.contains(&Scope::Admin)
            {
                output::note(
                    "warning: it starts no runs, and sees only its own caller's. `--caller` names whose \
                     runs it is for",
                );
            }
            let secret = convoke_server::issue_token(store, &token).await?;
            if place.json {
                output::json(&with(&token, "token", secret.into()))?;
            } else {
                output::line(&secret)?;
                output::note("Only its hash is kept, so it cannot be shown again.");
            }
        }
        Command::List => match store.tokens().await? {
            tokens if place.json => output::json(
                &tokens
                    .iter()
                    .map(|(token, revoked)| with(token, "revoked", (*revoked).into()))
                    .collect::<Value>(),
            )?,
            tokens if tokens.is_empty() => output::note("There are no tokens."),
            tokens => output::table(["NAME", "CALLER", "SCOPES", "AGENTS", "ENDS"], tokens.iter().map(row))?,
        },
        Command::Revoke { name } => {
            store.revoke_token(name.trim()).await?;
            if place.json {
                output::json(&json!({"name": name.trim(), "revoked": true}))
            } else {
                output::line(&format!("Revoked `{}`.", name.trim()))
            }?;
        }
    }
    Ok(Exit::Done)
}

fn check_agents(place: &Place, patterns: &[String]) -> Outcome<()> {
    if patterns.is_empty() || !place.file.exists() {
        return Ok(());
    }
    let definitions = place.cluster(None)?.definitions;
    match patterns
        .iter()
        .find(|pattern| !definitions.names().any(|name| WildMatch::new(pattern).matches(name)))
    {
        Some(pattern) => Err(Trouble::usage(format!(
            "there is no agent or workflow `{pattern}`. There are {}",
            listed(definitions.names())
        ))),
        None => Ok(()),
    }
}

fn with(token: &Token, key: &str, value: Value) -> Value {
    let mut json = json!(token);
    json[key] = value;
    json
}

fn row((token, revoked): &(Token, bool)) -> [String; 5] {
    let scopes: Vec<_> = token.scopes.iter().map(word).collect();
    let ends = if *revoked { "revoked".into() } else { token.expires.map_or("never".into(), local_time) };
    [
        token.name.clone(),
        output::brief(&token.caller, 64),
        scopes.join(","),
        token.agents.as_ref().map_or("all".into(), |agents| agents.join(",")),
        ends,
    ]
}
