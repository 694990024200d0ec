//! Turns a token into a [`Caller`], says what that caller may do, and issues tokens.

mod jwt;
mod sign_in_link;

pub(crate) use jwt::{JwtKeyError, JwtVerifier};
pub(crate) use sign_in_link::SignInCode;

use crate::error::{ApiError, Error, Result};
use crate::service::Service;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_core::data::value::variant_name;
use convoke_store::{Access, RunHead, Scope, Store, Token, now, private_file, random_bytes};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;
use wildmatch::WildMatch;

/// Tells our tokens from JWTs, and lets a secret scanner find one that has leaked.
const TOKEN_PREFIX: &str = "cvk_";
/// How often an open stream checks that its caller's credentials are still valid.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// An authenticated client, and its rights.
#[derive(Clone)]
pub(crate) struct Caller {
    /// The token's secret, so that it can be checked again during a stream.
    pub(crate) token: Option<String>,
    /// The console's session cookie, if the token came in one.
    pub(crate) session: Option<String>,
    /// The owner of the runs that it starts. Several tokens may share this name.
    pub(crate) name: String,
    /// The other callers whose runs it may read and approve, as names or patterns.
    pub(crate) covers: Vec<String>,
    /// The person whom this request is for. With one, it reaches only that person's runs.
    pub(crate) user: Option<String>,
    /// The name that its decisions, cancels and retries are recorded under.
    pub(crate) audit_name: String,
    pub(crate) scopes: BTreeSet<Scope>,
    /// The agents and workflows that it may call, as names or patterns. `None` means all.
    pub(crate) agents: Option<Vec<String>>,
}

impl Caller {
    /// A caller with every right and no token.
    pub(crate) fn admin(name: &str) -> Caller {
        Caller {
            token: None,
            session: None,
            name: name.into(),
            covers: Vec::new(),
            user: None,
            audit_name: name.into(),
            scopes: [Scope::Admin].into(),
            agents: None,
        }
    }

    pub(crate) fn has_scope(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    pub(crate) fn require_scope(&self, scope: Scope) -> Result<()> {
        self.require_any_scope(&[scope])
    }

    /// The error names the first of `scopes`.
    pub(crate) fn require_any_scope(&self, scopes: &[Scope]) -> Result<()> {
        if scopes.iter().any(|scope| self.has_scope(*scope)) {
            return Ok(());
        }
        Err(ApiError::forbidden(format!("this needs a token with the `{}` scope", variant_name(&scopes[0]))))
    }

    pub(crate) fn may_call(&self, agent: &str) -> bool {
        self.agents
            .as_ref()
            .is_none_or(|agents| agents.iter().any(|pattern| WildMatch::new(pattern).matches(agent)))
    }

    pub(crate) fn require_agent(&self, agent: &str) -> Result<()> {
        if self.may_call(agent) {
            return Ok(());
        }
        Err(ApiError::forbidden(format!("this token may not call `{agent}`")))
    }

    /// Applies the `user` of a request's body, query or header. They must not disagree.
    pub(crate) fn with_user(mut self, user: Option<String>) -> Result<Caller> {
        let Some(user) = user.as_deref().map(convoke_runtime::user_name).transpose()? else {
            return Ok(self);
        };
        if self.user.as_ref().is_some_and(|earlier| *earlier != user) {
            return Err(ApiError::usage("the request names two different users"));
        }
        self.user = Some(user);
        Ok(self)
    }

    /// Whether it may start, change and delete the runs of this caller.
    pub(crate) fn acts_for(&self, caller: &str) -> bool {
        self.has_scope(Scope::Admin) || self.name == caller
    }

    pub(crate) fn can_see_runs_of(&self, caller: &str) -> bool {
        self.acts_for(caller) || self.covers.iter().any(|pattern| WildMatch::new(pattern).matches(caller))
    }

    pub(crate) fn can_see(&self, run: &RunHead) -> bool {
        self.can_see_runs_of(&run.caller)
            && self.may_call(&run.to)
            && (self.user.is_none() || self.user == run.user)
    }
}

impl Service {
    /// [`Caller::can_see`] as a filter for the store's queries.
    pub(crate) fn run_access(&self, caller: &Caller) -> Access {
        let targets = caller.agents.as_ref().map(|patterns| {
            let current = self.current();
            let names = current.cluster().definitions.names().filter(|name| caller.may_call(name));
            // The patterns count as names too, since an agent that was removed from the file still has runs.
            names.map(Into::into).chain(patterns.iter().cloned()).collect()
        });
        let everyone = Access { user: caller.user.clone(), targets, ..Access::default() };
        if caller.has_scope(Scope::Admin) {
            everyone
        } else if caller.covers.is_empty() {
            Access { caller: Some(caller.name.clone()), ..everyone }
        } else {
            Access {
                callers: Some(caller.covers.iter().chain([&caller.name]).cloned().collect()),
                ..everyone
            }
        }
    }

    /// Returns once the caller's token is revoked or expires, or the caller signs out.
    pub(crate) async fn wait_for_revocation(self, caller: Caller) {
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            if let Some(session) = &caller.session
                && self.store.session(session).await.is_ok_and(|open| open.is_none())
            {
                return;
            }
            if let Some(token) = &caller.token
                && self.authenticate(token).await.is_err_and(|error| error.status == 401)
            {
                return;
            }
        }
    }

    /// Accepts one of our own tokens or, if `server.jwt` is set, a JWT.
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Caller> {
        if !secret.starts_with(TOKEN_PREFIX)
            && let Some(verifier) = &self.current().jwt
        {
            return verifier.verify(secret).await;
        }
        let Some(token) = self.store.token(secret).await? else {
            return Err(ApiError::unauthorized("the token is unknown, revoked or expired"));
        };
        Ok(Caller {
            token: Some(secret.into()),
            session: None,
            name: token.caller,
            covers: token.covers,
            user: None,
            audit_name: token.name,
            scopes: token.scopes,
            agents: token.agents,
        })
    }
}

pub(crate) fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<32>())
}

fn new_secret() -> String {
    format!("{TOKEN_PREFIX}{}", random_text())
}

/// Stores a new token and returns its secret, which cannot be recovered later.
pub async fn issue_token(store: &Store, token: &Token) -> convoke_store::Result<String> {
    let secret = new_secret();
    store.add_token(token, &secret).await?;
    Ok(secret)
}

/// Creates an admin token if the store has never had a token, and returns the file that holds its secret.
/// Revoking that token does not cause another to be created.
pub(crate) async fn create_first_token(store: &Store) -> std::result::Result<Option<PathBuf>, Error> {
    if !store.for_all_clusters().tokens().await?.is_empty() {
        return Ok(None);
    }
    let secret = new_secret();
    let path = store.folder().join("token");
    let write_error = |error| Error::Setup(format!("cannot write {}: {error}", path.display()));
    if let Err(error) = Store::make_folder(store.folder()) {
        // Writing the file then fails too, and that error is handled.
        tracing::debug!(error = error.to_string(), "the folder for the first token could not be created");
    }
    // The file is written first, so that no token is stored whose secret is lost. It gets its name last,
    // since another server may be starting too.
    let file = match private_file(store.folder(), format!("{secret}\n").as_bytes()) {
        // On PostgreSQL a server needs no disk, and `token create` works from any machine.
        Err(_) if store.is_postgres() => return Ok(None),
        file => file.map_err(write_error)?,
    };
    let token = Token {
        name: "admin".into(),
        caller: convoke_spec::LOCAL_CALLER.into(),
        covers: Vec::new(),
        scopes: [Scope::Admin].into(),
        agents: None,
        created: now(),
        expires: None,
    };
    // The token covers every cluster, since whoever can read the file can also open the store.
    match store.for_all_clusters().add_token(&token, &secret).await {
        // Another server has created it first.
        Err(convoke_store::Error::Refused(_)) => return Ok(None),
        added => added?,
    }
    file.persist(&path).map_err(|failed| write_error(failed.error))?;
    Ok(Some(path))
}
