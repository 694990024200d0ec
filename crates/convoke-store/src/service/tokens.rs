//! The server's access tokens. Only the hash of a token's secret is stored.

use crate::clusters::in_cluster;
use crate::{Error, Result, Store, clock, decode, encode, now};
use convoke_core::{Time, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What a token permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Start, cancel and retry runs, answer their questions, and send events.
    Run,
    Read,
    Approve,
    /// All of these, over every caller's runs.
    Admin,
}

/// An access token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub caller: String,
    /// The other callers whose runs it may read and approve, as names or patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<String>,
    pub scopes: BTreeSet<Scope>,
    /// The agents and workflows that it may use, as names or patterns. `None` allows all.
    pub agents: Option<Vec<String>>,
    #[serde(with = "clock")]
    pub created: Time,
    #[serde(with = "clock::optional")]
    pub expires: Option<Time>,
}

impl Store {
    /// Stores a token. The name of a revoked token may be used again.
    pub async fn add_token(&self, token: &Token, secret: &str) -> Result<()> {
        let sql = "INSERT INTO tokens
            VALUES ($1, $2, $3, NULL, $4) ON CONFLICT (name) DO UPDATE SET hash = $2, body = $3, cluster = $4,
            revoked_at = NULL WHERE tokens.revoked_at IS NOT NULL";
        let row = (token.name.clone(), digest(secret.as_bytes()), encode(token), self.cluster());
        if self.change(sql, row).await? {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the store already has a token `{}`. Revoke it, or choose another name",
            token.name
        )))
    }

    /// The token with this secret, or `None` if it is unknown, revoked, expired or another cluster's.
    pub async fn token(&self, secret: &str) -> Result<Option<Token>> {
        let sql =
            concat!("SELECT body FROM tokens WHERE hash = $2 AND revoked_at IS NULL AND ", in_cluster!());
        let body: Option<String> = self.value(sql, (self.cluster(), digest(secret.as_bytes()))).await?;
        let Some(body) = body else { return Ok(None) };
        let token: Token = decode(&body)?;
        let has_expired = token.expires.is_some_and(|time| time <= now());
        Ok(if has_expired { None } else { Some(token) })
    }

    /// This cluster's tokens, each with whether it has been revoked.
    pub async fn tokens(&self) -> Result<Vec<(Token, bool)>> {
        let sql = concat!(
            "SELECT body, revoked_at IS NOT NULL FROM tokens WHERE ",
            in_cluster!(),
            " ORDER BY name"
        );
        let rows: Vec<(String, bool)> = self.rows(sql, [self.cluster()]).await?;
        rows.into_iter().map(|(body, revoked)| Ok((decode(&body)?, revoked))).collect()
    }

    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let sql = concat!(
            "UPDATE tokens SET revoked_at = coalesce(revoked_at, $3) WHERE name = $2 AND ",
            in_cluster!()
        );
        if self.change(sql, (self.cluster(), name.to_owned(), now().0)).await? {
            return Ok(());
        }
        Err(Error::Refused(format!("there is no token `{name}`. `convoke token list` lists them")))
    }
}
