//! Who is calling, and what they may do.

mod jwt;

pub(crate) use jwt::Verifier;

use crate::Error;
use crate::problem::{Problem, Result};

use crate::service::Service;
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_core::value::word;
use convoke_store::{Access, Head, Scope, Store, Token, now, private_file, random};
use governor::clock::Clock;
use std::collections::BTreeSet;
use std::path::PathBuf;
use wildmatch::WildMatch;

/// Sets our tokens apart from JWTs, and lets a scanner find one that has leaked.
const PREFIX: &str = "cvk_";
const RECHECK: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Caller {
    /// Kept to check it again while a stream lasts.
    pub(crate) token: Option<String>,
    /// The console's cookie, if the token came in one.
    pub(crate) session: Option<String>,
    /// Whose runs these are. Several tokens may share it.
    pub(crate) name: String,
    /// What its decisions are recorded as.
    pub(crate) signature: String,
    pub(crate) scopes: BTreeSet<Scope>,
    /// Names or patterns. `None` is all.
    pub(crate) agents: Option<Vec<String>>,
}

impl Caller {
    /// With every right.
    pub(crate) fn trusted(name: &str) -> Caller {
        Caller {
            token: None,
            session: None,
            name: name.into(),
            signature: name.into(),
            scopes: [Scope::Admin].into(),
            agents: None,
        }
    }

    pub(crate) fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    pub(crate) fn needs(&self, scope: Scope) -> Result<()> {
        let lacking = || Problem::forbidden(format!("this needs a token with the `{}` scope", word(&scope)));
        self.has(scope).then_some(()).ok_or_else(lacking)
    }

    /// A refusal names the first.
    pub(crate) fn needs_one_of(&self, scopes: &[Scope]) -> Result<()> {
        self.needs(scopes.iter().copied().find(|scope| self.has(*scope)).unwrap_or(scopes[0]))
    }

    pub(crate) fn may_call(&self, agent: &str) -> bool {
        self.agents
            .as_ref()
            .is_none_or(|agents| agents.iter().any(|pattern| WildMatch::new(pattern).matches(agent)))
    }

    pub(crate) fn calls(&self, agent: &str) -> Result<()> {
        self.may_call(agent)
            .then_some(())
            .ok_or_else(|| Problem::forbidden(format!("this token may not call `{agent}`")))
    }

    pub(crate) fn sees(&self, run: &Head) -> bool {
        (self.has(Scope::Admin) || self.name == run.caller) && self.may_call(&run.to)
    }
}

impl Service {
    /// The runs that [`Caller::sees`], for the store to select.
    pub(crate) fn access(&self, who: &Caller) -> Access {
        let targets = who.agents.as_ref().map(|patterns| {
            let current = self.current();
            let names = current.cluster().definitions.names().filter(|name| who.may_call(name));
            // An agent that has left the file still has its runs.
            names.map(Into::into).chain(patterns.iter().cloned()).collect()
        });
        Access { caller: (!who.has(Scope::Admin)).then(|| who.name.clone()), targets }
    }

    /// Ends once the caller's token has been revoked or has expired, or it has signed out.
    pub(crate) async fn lapse(self, who: Caller) {
        loop {
            tokio::time::sleep(RECHECK).await;
            if let Some(session) = &who.session
                && self.store.has_session(session).await.is_ok_and(|is_open| !is_open)
            {
                return;
            }
            if let Some(token) = &who.token
                && self.identify(token).await.is_err_and(|problem| problem.status == 401)
            {
                return;
            }
        }
    }

    pub(crate) async fn identify(&self, secret: &str) -> Result<Caller> {
        if let Some(verifier) = self.current().jwt.as_ref().filter(|_| !secret.starts_with(PREFIX)) {
            return verifier.verify(secret).await;
        }
        let token = self
            .store
            .token(secret)
            .await?
            .ok_or_else(|| Problem::unauthorized("the token is unknown, revoked or expired"))?;
        Ok(Caller {
            token: Some(secret.into()),
            session: None,
            name: token.caller,
            signature: token.name,
            scopes: token.scopes,
            agents: token.agents,
        })
    }
}

/// Taking it also counts the request against the caller's rate.
impl FromRequestParts<Service> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, service: &Service) -> Result<Caller> {
        let header =
            request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let bearer = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim().to_owned());
        let credentials = match bearer {
            Some(secret) => Some((secret, None)),
            None => crate::console::signed_in(service, request)
                .await?
                .map(|(secret, cookie)| (secret, Some(cookie))),
        };
        let caller = match credentials {
            _ if service.no_auth => Caller::trusted(convoke_spec::LOCAL),
            Some((secret, session)) => Caller { session, ..service.identify(&secret).await? },
            None => {
                return Err(Problem::unauthorized(
                    "send a token as `Authorization: Bearer TOKEN`. `convoke token create` makes one",
                ));
            }
        };
        let current = service.current();
        current.limiter.check_key(&caller.name).map_err(|until| {
            let (count, period) = current.settings().rate;
            let seconds = until.wait_time_from(current.limiter.clock().now()).as_secs() + 1;
            Problem::busy(format!("a caller may make {count} requests in {period}"), seconds)
        })?;
        Ok(caller)
    }
}

fn new_secret() -> String {
    format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random::<32>()))
}

/// Returns the secret, which cannot be had again.
pub async fn issue_token(store: &Store, token: &Token) -> convoke_store::Result<String> {
    let secret = new_secret();
    store.add_token(token, &secret).await.map(|()| secret)
}

/// A store that has never had a token gets one for its admin. Revoking that does not bring another.
pub(crate) async fn first_token(store: &Store) -> std::result::Result<Option<PathBuf>, Error> {
    if !store.for_all_clusters().tokens().await?.is_empty() {
        return Ok(None);
    }
    let (secret, path) = (new_secret(), store.folder().join("token"));
    let unwritten = |error| Error::Setup(format!("cannot write {}: {error}", path.display()));
    // The file comes first, so that no token is stored that cannot be written. It is named last, since
    // another server may be starting too.
    drop(Store::make_folder(store.folder()));
    let file = match private_file(store.folder(), format!("{secret}\n").as_bytes()) {
        // A front end needs no disk, and `token create` works from anywhere.
        Err(_) if store.is_postgres() => return Ok(None),
        file => file.map_err(unwritten)?,
    };
    let token = Token {
        name: "admin".into(),
        caller: convoke_spec::LOCAL.into(),
        scopes: [Scope::Admin].into(),
        agents: None,
        created: now(),
        expires: None,
    };
    // Whoever can read the file can open the store, and so has every cluster in it.
    match store.for_all_clusters().add_token(&token, &secret).await {
        Err(convoke_store::Error::Refused(_)) => return Ok(None),
        added => added?,
    }
    file.persist(&path).map_err(|failed| unwritten(failed.error))?;
    Ok(Some(path))
}
