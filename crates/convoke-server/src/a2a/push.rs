//! A2A push notifications. Each webhook has a cursor in its run's journal, so updates are delivered in
//! order, at least once.

use super::view::TaskView;
use super::{AgentRequest, Result};
use crate::http::middleware::BaseUrl;
use crate::service::Service;
use convoke_a2a::{Hook, ProtocolErrorKind, Version};
use convoke_core::{RunId, digest};
use convoke_store::{Webhook, random_bytes};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::HashMap;
use std::time::Duration;
use tokio::task::JoinHandle;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_WEBHOOKS_PER_TASK: usize = 16;
/// Limits concurrent deliveries for each caller, so that one caller's failing webhooks do not delay
/// another's.
const MAX_DELIVERIES_PER_CALLER: usize = 64;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds to wait before each attempt. If the last one fails, the update is dropped.
const ATTEMPT_DELAYS: [u64; 6] = [0, 1, 2, 5, 15, 60];

/// What is stored for a webhook. It is encrypted, since it holds credentials.
#[derive(Serialize, Deserialize)]
struct WebhookConfig {
    hook: Hook,
    version: Version,
    #[serde(rename = "base")]
    base_url: String,
}

/// Why one attempt to deliver a notification failed.
#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error(transparent)]
    InvalidUrl(#[from] url::ParseError),
    /// The URL policy refused the address, or the host was not found.
    #[error("{0}")]
    Address(String),
    #[error(transparent)]
    Request(reqwest::Error),
    #[error("the webhook answered {0}")]
    Status(reqwest::StatusCode),
}

fn decrypt_config(service: &Service, stored: &Webhook) -> Option<WebhookConfig> {
    serde_json::from_slice(&service.encryption_key.unseal(&stored.run, &stored.sealed)?).ok()
}

/// Returns `None` if a credential is not a valid header value.
fn credential_headers(hook: &Hook) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(authentication) = &hook.authentication
        && let Some(credentials) = &authentication.credentials
    {
        let value = format!("{} {credentials}", authentication.scheme);
        headers.insert(AUTHORIZATION, HeaderValue::try_from(value).ok()?);
    }
    if let Some(token) = &hook.token {
        headers.insert("x-a2a-notification-token", HeaderValue::try_from(token.clone()).ok()?);
    }
    Some(headers)
}

fn without_credentials(mut hook: Hook) -> Hook {
    if let Some(authentication) = &mut hook.authentication {
        authentication.credentials = None;
    }
    hook
}

impl AgentRequest {
    /// The URL is checked again at each delivery, since its host may later resolve to another address.
    pub(super) async fn validate_webhook(&self, hook: &Hook) -> Result<()> {
        let invalid = |reason: String| {
            ProtocolErrorKind::InvalidParams.because(format!("the webhook cannot be used: {reason}"))
        };
        if credential_headers(hook).is_none() || serde_json::json!(hook).to_string().len() > 16 << 10 {
            return Err(
                invalid("it is longer than 16 KiB, or its credentials cannot go in a header".into()).into()
            );
        }
        let url = hook.url.parse().map_err(|error: url::ParseError| invalid(error.to_string()))?;
        self.service
            .current()
            .url_policy
            .allowed_addresses(&url)
            .await
            .map_err(|error| invalid(error.to_string()))?;
        Ok(())
    }

    /// Stores a webhook that is notified of the events after `cursor`. With no cursor, it is never notified.
    pub(super) async fn set_webhook(&self, run: &RunId, mut hook: Hook, cursor: Option<i64>) -> Result<Hook> {
        if hook.id.is_empty() {
            // A 0.3 client may leave the id out to mean the task's one webhook.
            hook.id = if self.version == Version::V03 {
                run.to_string()
            } else {
                digest(&random_bytes::<16>())[..16].into()
            };
        }
        hook.task_id = run.to_string();
        let existing = self.service.store.webhooks(run).await?;
        if existing.iter().filter(|other| other.id != hook.id).count() >= MAX_WEBHOOKS_PER_TASK {
            return Err(ProtocolErrorKind::InvalidParams
                .because(format!("a task may have {MAX_WEBHOOKS_PER_TASK} webhooks"))
                .into());
        }
        let config = serde_json::json!(WebhookConfig {
            hook: hook.clone(),
            version: self.version,
            base_url: self.base_url.to_string()
        });
        let encrypted = self.service.encryption_key.seal(run.as_str(), config.to_string().into_bytes());
        self.service.store.set_webhook(run, &hook.id, encrypted, cursor).await?;
        Ok(without_credentials(hook))
    }

    pub(super) async fn list_webhooks(&self, task: &str) -> Result<Vec<Hook>> {
        let stored = self.service.store.webhooks(&self.find_run(task).await?.run).await?;
        Ok(stored
            .iter()
            .filter_map(|stored| Some(without_credentials(decrypt_config(&self.service, stored)?.hook)))
            .collect())
    }
}

/// Polls for webhooks that are behind their runs, and spawns a delivery for each.
pub(crate) async fn deliver_notifications(service: Service) {
    // The keys are the caller, and then the run and the webhook's id.
    let mut in_progress: HashMap<String, HashMap<(String, String), JoinHandle<_>>> = HashMap::new();
    let store = &service.store;
    let key = &service.encryption_key;
    if store.has_other_sealing_keys(key).await.unwrap_or(false) {
        tracing::warn!(
            "another front end has another key, so console sessions and webhooks do not carry over. Give \
             all the same CONVOKE_STORE_KEY"
        );
    }
    loop {
        if !store.serves_webhooks(key).await.unwrap_or(false) {
            tokio::time::sleep(4 * POLL_INTERVAL).await;
            continue;
        }
        // This comes before the query. Otherwise a delivery that ends during the query would start again from
        // its old cursor.
        in_progress.retain(|_, deliveries| {
            deliveries.retain(|_, delivery| !delivery.is_finished());
            !deliveries.is_empty()
        });
        // On PostgreSQL, a front end with another key may deliver the ones that we cannot decrypt.
        let is_ours = |stored: &Webhook| !store.is_postgres() || decrypt_config(&service, stored).is_some();
        for stored in store.pending_webhooks().await.unwrap_or_default().into_iter().filter(is_ours) {
            let deliveries = in_progress.entry(stored.caller.clone()).or_default();
            if deliveries.len() < MAX_DELIVERIES_PER_CALLER {
                deliveries
                    .entry((stored.run.clone(), stored.id.clone()))
                    .or_insert_with(|| tokio::spawn(deliver_updates(service.clone(), stored)));
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Sends the updates after the webhook's cursor, and advances it. Returns false if the webhook has been
/// deleted.
async fn deliver_updates(service: Service, stored: Webhook) -> convoke_store::Result<bool> {
    let Some((config, cursor)) = decrypt_config(&service, &stored).zip(stored.seen) else {
        tracing::warn!(run = stored.run, "a webhook was sealed with another key, and is dropped");
        return service.store.advance_webhook(&stored, None).await;
    };
    let WebhookConfig { hook, version, base_url } = config;
    let run = RunId::new(stored.run.as_str());
    let mut view = TaskView::load(&service, &run, &BaseUrl(base_url), cursor, true).await?;
    let updates = view.catch_up().await?;
    let task = view.task(None);
    let mut bodies: Vec<_> =
        updates.iter().filter_map(|update| version.notification(update, &task)).collect();
    bodies.dedup();
    for body in bodies {
        for (attempt, delay) in (1..).zip(ATTEMPT_DELAYS) {
            tokio::time::sleep(Duration::from_secs(delay)).await;
            // This leaves the cursor where it is, and only checks that the webhook has not been deleted.
            if delay > 0 && !service.store.advance_webhook(&stored, stored.seen).await? {
                return Ok(false);
            }
            match post_notification(&service, &hook, &body).await {
                Ok(()) => break,
                Err(error) if attempt == ATTEMPT_DELAYS.len() => {
                    tracing::warn!(
                        run = stored.run,
                        error = error.to_string(),
                        "a push notification is given up"
                    )
                }
                Err(_) => {}
            }
        }
    }
    let next_cursor = if view.state().is_final() { None } else { Some(view.seq) };
    service.store.advance_webhook(&stored, next_cursor).await
}

async fn post_notification(
    service: &Service,
    hook: &Hook,
    body: &Value,
) -> std::result::Result<(), DeliveryError> {
    let url: url::Url = hook.url.parse()?;
    let client = service
        .current()
        .url_policy
        .client_for(&url)
        .await
        .map_err(|error| DeliveryError::Address(error.to_string()))?;
    let response = client
        .post(url)
        .headers(credential_headers(hook).unwrap_or_default())
        .json(body)
        .timeout(DELIVERY_TIMEOUT)
        .send()
        .await
        .map_err(|error| DeliveryError::Request(error.without_url()))?;
    if response.status().is_success() { Ok(()) } else { Err(DeliveryError::Status(response.status())) }
}
