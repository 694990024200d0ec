//! `token`, which manages the access tokens for `serve`. It changes the store, so a running server sees each
//! change at once.

use crate::arguments::{TokenCommand, TokenScope};
use crate::context::CommandContext;
use crate::display::local_time;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output;
use convoke_core::data::text::{is_name, listed};
use convoke_core::data::value::variant_name;
use convoke_store::{Scope, Token, now};
use serde_json::{Value, json};
use wildmatch::WildMatch;

pub(crate) async fn token(context: &CommandContext, command: TokenCommand) -> CommandResult<ExitCode> {
    let store = &context.store_for_one_cluster().await?;
    match command {
        TokenCommand::Create { name, scope, agent, caller, expires } => {
            if !is_name(&name) {
                return Err(CommandError::usage("a token's name is 1 to 64 letters, digits, `_` and `-`"));
            }
            let agents: Vec<_> = agent.iter().map(|name| name.trim().to_owned()).collect();
            check_agents(context, &agents)?;
            let scopes = scope.into_iter().map(|scope| match scope {
                TokenScope::Run => Scope::Run,
                TokenScope::Read => Scope::Read,
                TokenScope::Approve => Scope::Approve,
                TokenScope::Admin => Scope::Admin,
            });
            let agents = if agents.is_empty() { None } else { Some(agents) };
            let (caller, covers) = match &caller[..] {
                [only] if !only.contains(['*', '?']) => (only.clone(), Vec::new()),
                _ => (name.clone(), caller),
            };
            let token = Token {
                name,
                caller,
                covers,
                scopes: scopes.collect(),
                agents,
                created: now(),
                expires: expires.map(|age| now() + age),
            };
            if token.caller == token.name
                && token.covers.is_empty()
                && !token.scopes.contains(&Scope::Run)
                && !token.scopes.contains(&Scope::Admin)
            {
                output::note(
                    "warning: it starts no runs, and sees only its own caller's. `--caller` names whose \
                     runs it is for",
                );
            }
            let secret = convoke_server::issue_token(store, &token).await?;
            if context.json {
                output::json(&json_with_field(&token, "token", secret.into()))?;
            } else {
                output::line(&secret)?;
                output::note("Only its hash is kept, so it cannot be shown again.");
            }
        }
        TokenCommand::List => {
            let tokens = store.tokens().await?;
            if context.json {
                let rows = tokens
                    .iter()
                    .map(|(token, revoked)| json_with_field(token, "revoked", (*revoked).into()));
                output::json(&rows.collect::<Value>())?;
            } else if tokens.is_empty() {
                output::note("There are no tokens.");
            } else {
                output::table(["NAME", "CALLER", "SCOPES", "AGENTS", "ENDS"], tokens.iter().map(table_row))?;
            }
        }
        TokenCommand::Revoke { name } => {
            store.revoke_token(name.trim()).await?;
            if context.json {
                output::json(&json!({"name": name.trim(), "revoked": true}))?;
            } else {
                output::line(&format!("Revoked `{}`.", name.trim()))?;
            }
        }
    }
    Ok(ExitCode::Success)
}

/// Checks that each pattern matches an agent or workflow, if there is a cluster file to check against.
fn check_agents(context: &CommandContext, patterns: &[String]) -> CommandResult<()> {
    if patterns.is_empty() || !context.file.exists() {
        return Ok(());
    }
    let definitions = context.load_cluster(None)?.definitions;
    match patterns
        .iter()
        .find(|pattern| !definitions.names().any(|name| WildMatch::new(pattern).matches(name)))
    {
        Some(pattern) => Err(CommandError::usage(format!(
            "there is no agent or workflow `{pattern}`. There are {}",
            listed(definitions.names())
        ))),
        None => Ok(()),
    }
}

fn json_with_field(token: &Token, key: &str, value: Value) -> Value {
    let mut json = json!(token);
    json[key] = value;
    json
}

fn table_row((token, revoked): &(Token, bool)) -> [String; 5] {
    let scopes: Vec<_> = token.scopes.iter().map(variant_name).collect();
    let ends = if *revoked { "revoked".into() } else { token.expires.map_or("never".into(), local_time) };
    [
        token.name.clone(),
        output::one_line(
            &if token.covers.is_empty() { token.caller.clone() } else { token.covers.join(",") },
            64,
        ),
        scopes.join(","),
        token.agents.as_ref().map_or("all".into(), |agents| agents.join(",")),
        ends,
    ]
}
