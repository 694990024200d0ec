//! Tokens from an identity provider.

use super::Caller;
use crate::problem::{Problem, Result};
use convoke_spec::service::{Jwt, Keys};
use convoke_store::Scope;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

/// A fetched set is read again when it is this old or, for a key that it lacks, the shorter age.
const STALE: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);

/// Each key with its id.
type Ring = Arc<[(Option<String>, DecodingKey)]>;

pub(crate) struct Verifier {
    settings: Jwt,
    /// With when it was last fetched, or that was tried.
    ring: Mutex<(Ring, Option<Instant>)>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    #[serde(default)]
    scope: Value,
    #[serde(default)]
    scp: Value,
    agents: Option<Vec<String>>,
}

/// Keys of kinds that we do not know are passed over, as RFC 7517 asks.
fn read_set(text: &str) -> std::result::Result<Ring, String> {
    let set: Value =
        serde_json::from_str(text).map_err(|error| format!("has a key set that is not JSON: {error}"))?;
    let keys = set["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok());
    let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
    let ring: Ring =
        keys.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect();
    if ring.is_empty() { Err("has a key set with no key that can verify a token".into()) } else { Ok(ring) }
}

async fn fetch(url: &str) -> std::result::Result<Ring, String> {
    let text = async {
        reqwest::Client::builder()
            .timeout(RETRY)
            .build()?
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await
    };
    read_set(&text.await.map_err(|error| error.without_url().to_string())?)
}

impl Verifier {
    /// An error follows the key's name.
    pub(crate) fn new(settings: &Jwt) -> std::result::Result<Verifier, String> {
        let ring = match &settings.keys {
            Keys::Pem(pem) => {
                let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
                let key = readers.iter().find_map(|read| read(pem.as_bytes()).ok());
                [(None, key.ok_or("has a `key` that is not an RSA, EC or Ed25519 public key")?)].into()
            }
            Keys::Secret(secret) => [(
                None,
                DecodingKey::from_secret(secret.as_bytes())
                    .map_err(|why| format!("has a `key` that cannot be used: {why}"))?,
            )]
            .into(),
            Keys::Set(text) => read_set(text)?,
            Keys::SetAt(_) => Ring::default(),
        };
        Ok(Verifier { settings: settings.clone(), ring: Mutex::new((ring, None)) })
    }

    /// While the provider is down, the keys that we have stay in use.
    async fn ring(&self, wanted: &Option<String>) -> Ring {
        let (ring, fetched) = &mut *self.ring.lock().await;
        let age = if ring.iter().any(|(id, _)| wanted.is_none() || id == wanted) { STALE } else { RETRY };
        if let Keys::SetAt(url) = &self.settings.keys
            && fetched.is_none_or(|time| time.elapsed() > age)
        {
            match fetch(url).await {
                Ok(fresh) => *ring = fresh,
                Err(error) => tracing::warn!(error, "`server.jwt.jwks` cannot be read"),
            }
            *fetched = Some(Instant::now());
        }
        ring.clone()
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Caller> {
        let refused = |why: &str| Problem::unauthorized(format!("the token is not accepted: {why}"));
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| refused("it is neither ours nor a JWT"))?;
        let (ring, mut why) = (self.ring(&header.kid).await, "no key of the issuer's fits it".to_owned());
        if ring.is_empty() {
            return Err(Problem::unavailable("the identity provider's keys cannot be read"));
        }
        for (_, key) in
            ring.iter().filter(|(id, _)| id.is_none() || header.kid.is_none() || *id == header.kid)
        {
            // The key decides the family of algorithms. The token has no say in that.
            let mut validation = Validation::new_for_family(key.family());
            validation.set_issuer(&[&self.settings.issuer]);
            validation.set_audience(&[&self.settings.audience]);
            validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            validation.validate_nbf = true;
            match jsonwebtoken::decode::<Claims>(token, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims.caller(token)),
                Err(error) => why = error.to_string(),
            }
        }
        Err(refused(&why))
    }
}

impl Claims {
    /// The prefix keeps a subject from being taken for one of our own callers.
    fn caller(self, token: &str) -> Caller {
        let words = [&self.scope, &self.scp]
            .into_iter()
            .flat_map(convoke_core::value::leaves)
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace);
        // A provider's bare `admin` is likely to be about something else.
        let scopes = words
            .filter(|word| *word != "admin")
            .filter_map(|word| Scope::deserialize(&Value::from(word.trim_start_matches("convoke:"))).ok());
        let name = format!("jwt:{}", self.sub);
        Caller {
            session: None,
            token: Some(token.into()),
            signature: name.clone(),
            name,
            scopes: scopes.collect(),
            agents: self.agents,
        }
    }
}
