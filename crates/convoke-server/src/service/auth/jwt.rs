//! Verifies JWTs from an identity provider.

use super::Caller;
use crate::error::ApiError;
use convoke_spec::service::{JwtKeys, JwtSettings};
use convoke_store::Scope;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

/// A key set is fetched again when it is this old.
const MAX_AGE: Duration = Duration::from_secs(600);
/// It is fetched again sooner when a token names a key that it lacks.
const MAX_AGE_IF_KEY_IS_MISSING: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Why the provider's keys cannot be used. The messages that begin with "has" follow the words `server.jwt`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JwtKeyError {
    #[error("has a key set that is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("has a key set with no key that can verify a token")]
    NoUsableKey,
    #[error("has a `key` that is not an RSA, EC or Ed25519 public key")]
    UnknownPem,
    #[error("has a `key` that cannot be used: {0}")]
    UnusableSecret(String),
    #[error(transparent)]
    Fetch(reqwest::Error),
}

struct VerifyingKey {
    id: Option<String>,
    key: DecodingKey,
}

type KeySet = Arc<[VerifyingKey]>;

struct KeyCache {
    keys: KeySet,
    /// When a fetch was last attempted.
    fetched_at: Option<Instant>,
}

/// Checks JWTs against the `server.jwt` settings.
pub(crate) struct JwtVerifier {
    settings: JwtSettings,
    cache: Mutex<KeyCache>,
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

/// Returns `None` for a key that is for encryption, or of an unknown kind. RFC 7517 asks to skip unknown
/// kinds.
fn parse_key(key: &Value) -> Option<VerifyingKey> {
    let jwk = Jwk::deserialize(key).ok()?;
    if jwk.common.public_key_use == Some(PublicKeyUse::Encryption) {
        return None;
    }
    Some(VerifyingKey { id: jwk.common.key_id.clone(), key: DecodingKey::from_jwk(&jwk).ok()? })
}

fn parse_key_set(text: &str) -> Result<KeySet, JwtKeyError> {
    let set: Value = serde_json::from_str(text).map_err(JwtKeyError::NotJson)?;
    let keys: KeySet = set["keys"].as_array().into_iter().flatten().filter_map(parse_key).collect();
    if keys.is_empty() { Err(JwtKeyError::NoUsableKey) } else { Ok(keys) }
}

async fn download(url: &str) -> reqwest::Result<String> {
    let client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).build()?;
    client.get(url).send().await?.error_for_status()?.text().await
}

async fn fetch_key_set(url: &str) -> Result<KeySet, JwtKeyError> {
    let text = download(url).await.map_err(|error| JwtKeyError::Fetch(error.without_url()))?;
    parse_key_set(&text)
}

impl JwtVerifier {
    pub(crate) fn new(settings: &JwtSettings) -> Result<JwtVerifier, JwtKeyError> {
        let keys = match &settings.keys {
            JwtKeys::Pem(pem) => {
                let parsers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
                let key = parsers
                    .iter()
                    .find_map(|parse| parse(pem.as_bytes()).ok())
                    .ok_or(JwtKeyError::UnknownPem)?;
                KeySet::from([VerifyingKey { id: None, key }])
            }
            JwtKeys::Secret(secret) => {
                let key = DecodingKey::from_secret(secret.as_bytes())
                    .map_err(|error| JwtKeyError::UnusableSecret(error.to_string()))?;
                KeySet::from([VerifyingKey { id: None, key }])
            }
            JwtKeys::Jwks(text) => parse_key_set(text)?,
            JwtKeys::JwksUrl(_) => KeySet::default(),
        };
        Ok(JwtVerifier { settings: settings.clone(), cache: Mutex::new(KeyCache { keys, fetched_at: None }) })
    }

    /// Fetches the keys if they are too old. While the provider is down, the cached keys stay in use.
    async fn current_keys(&self, wanted_id: &Option<String>) -> KeySet {
        let mut cache = self.cache.lock().await;
        let has_key = cache.keys.iter().any(|key| wanted_id.is_none() || key.id == *wanted_id);
        let max_age = if has_key { MAX_AGE } else { MAX_AGE_IF_KEY_IS_MISSING };
        if let JwtKeys::JwksUrl(url) = &self.settings.keys
            && cache.fetched_at.is_none_or(|time| time.elapsed() > max_age)
        {
            match fetch_key_set(url).await {
                Ok(keys) => cache.keys = keys,
                Err(error) => tracing::warn!(error = error.to_string(), "`server.jwt.jwks` cannot be read"),
            }
            cache.fetched_at = Some(Instant::now());
        }
        cache.keys.clone()
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Caller, ApiError> {
        let rejected = |reason: &str| ApiError::unauthorized(format!("the token is not accepted: {reason}"));
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| rejected("it is neither ours nor a JWT"))?;
        let keys = self.current_keys(&header.kid).await;
        if keys.is_empty() {
            return Err(ApiError::unavailable("the identity provider's keys cannot be read"));
        }
        let mut reason = "no key of the issuer's fits it".to_owned();
        for VerifyingKey { id, key } in keys.iter() {
            if id.is_some() && header.kid.is_some() && *id != header.kid {
                continue;
            }
            // The key decides the family of algorithms, so that a forged header cannot choose another.
            let mut validation = Validation::new_for_family(key.family());
            validation.set_issuer(&[&self.settings.issuer]);
            validation.set_audience(&[&self.settings.audience]);
            validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            validation.validate_nbf = true;
            match jsonwebtoken::decode::<Claims>(token, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims.into_caller(token)),
                Err(error) => reason = error.to_string(),
            }
        }
        Err(rejected(&reason))
    }
}

impl Claims {
    fn into_caller(self, token: &str) -> Caller {
        let scope_names = [&self.scope, &self.scp]
            .into_iter()
            .flat_map(convoke_core::data::value::leaves)
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace);
        // A provider's plain `admin` is probably meant for another application, so only `convoke:admin`
        // counts.
        let scopes = scope_names
            .filter(|name| *name != "admin")
            .filter_map(|name| Scope::deserialize(&Value::from(name.trim_start_matches("convoke:"))).ok());
        // The prefix stops a subject from being mistaken for the owner of one of our own tokens.
        let name = format!("jwt:{}", self.sub);
        Caller {
            session: None,
            token: Some(token.into()),
            audit_name: name.clone(),
            name,
            covers: Vec::new(),
            user: None,
            scopes: scopes.collect(),
            agents: self.agents,
        }
    }
}
