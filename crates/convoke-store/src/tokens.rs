//! The service's tokens. Only their hashes are kept.

use crate::clusters::in_cluster;
use crate::{Error, Result, Store, clock, decode, encode, now};
use convoke_core::{Time, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub caller: String,
    pub scopes: BTreeSet<Scope>,
    /// Names or patterns. `None` is all.
    pub agents: Option<Vec<String>>,
    #[serde(with = "clock")]
    pub created: Time,
    #[serde(with = "clock::optional")]
    pub expires: Option<Time>,
}

impl Store {
    pub async fn add_token(&self, token: &Token, secret: &str) -> Result<()> {
        let sql = "INSERT INTO tokens
            VALUES (?1, ?2, ?3, NULL, ?4) ON CONFLICT (name) DO UPDATE SET hash = ?2, body = ?3, cluster = ?4,
            revoked_at = NULL WHERE tokens.revoked_at IS NOT NULL";
        match self
            .change(sql, (token.name.clone(), digest(secret.as_bytes()), encode(token), self.cluster()))
            .await?
        {
            false => Err(Error::Refused(format!(
                "the store already has a token `{}`. Revoke it, or choose another name",
                token.name
            ))),
            true => Ok(()),
        }
    }

    /// `None` if it is unknown, revoked, expired or another cluster's.
    pub async fn token(&self, secret: &str) -> Result<Option<Token>> {
        let sql =
            concat!("SELECT body FROM tokens WHERE hash = ?2 AND revoked_at IS NULL AND ", in_cluster!());
        let body: Option<String> = self.value(sql, (self.cluster(), digest(secret.as_bytes()))).await?;
        Ok(body
            .as_deref()
            .map(decode::<Token>)
            .transpose()?
            .filter(|token| token.expires.is_none_or(|time| time > now())))
    }

    /// Each with whether it has been revoked.
    pub async fn tokens(&self) -> Result<Vec<(Token, bool)>> {
        let rows: Vec<(String, bool)> = self
            .rows(
                concat!(
                    "SELECT body, revoked_at IS NOT NULL FROM tokens WHERE ",
                    in_cluster!(),
                    " ORDER BY name"
                ),
                [self.cluster()],
            )
            .await?;
        rows.into_iter().map(|(body, revoked)| Ok((decode(&body)?, revoked))).collect()
    }

    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let sql = concat!(
            "UPDATE tokens SET revoked_at = coalesce(revoked_at, ?3) WHERE name = ?2 AND ",
            in_cluster!()
        );
        match self.change(sql, (self.cluster(), name.to_owned(), now().0)).await? {
            false => {
                Err(Error::Refused(format!("there is no token `{name}`. `convoke token list` lists them")))
            }
            true => Ok(()),
        }
    }
}
