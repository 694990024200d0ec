//! The link that `serve` prints, which signs one browser in as an admin.

use super::{issue_token, random_text};
use crate::error::{ApiError, Result};
use crate::service::{Service, lock};
use convoke_core::{Millis, Time, digest};
use convoke_store::{Scope, Token, now};

const CODE_LIFETIME: Millis = Millis(10 * 60_000);

/// The code of a link that has not been used. Only this process knows it.
pub(crate) struct SignInCode {
    hash: String,
    until: Time,
    /// Who started the server.
    person: String,
}

impl Service {
    /// Makes a code, in place of any earlier one.
    pub(crate) fn new_sign_in_code(&self, person: &str) -> String {
        let code = random_text();
        let person = person.chars().filter(|c| c.is_alphanumeric() || "_-".contains(*c)).take(40).collect();
        *lock(&self.sign_in_code) =
            Some(SignInCode { hash: digest(code.as_bytes()), until: now() + CODE_LIFETIME, person });
        code
    }

    /// Exchanges the code for a token, which can be listed and revoked like any other. It replaces the person's earlier one.
    pub(crate) async fn redeem_sign_in_code(&self, code: &str, lifetime: Millis) -> Result<String> {
        let hash = digest(code.as_bytes());
        let Some(SignInCode { person, .. }) =
            lock(&self.sign_in_code).take_if(|own| own.hash == hash && now() < own.until)
        else {
            return Err(ApiError::unauthorized("this link has been used, or is over 10 minutes old"));
        };
        let token = Token {
            name: format!("{person}@{}", self.current().cluster().name),
            caller: convoke_spec::LOCAL_CALLER.into(),
            covers: Vec::new(),
            scopes: [Scope::Admin].into(),
            agents: None,
            created: now(),
            expires: Some(now() + lifetime),
        };
        match self.store.revoke_token(&token.name).await {
            // It is refused if there is no earlier one.
            Ok(()) | Err(convoke_store::Error::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(issue_token(&self.store, &token).await?)
    }
}
