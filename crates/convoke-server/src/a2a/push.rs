//! Push notifications. Each webhook has a cursor in the journal, so an update goes out at least once, in order.

use super::view::View;
use super::{Call, Result};
use crate::guard::Base;

use crate::service::Service;
use convoke_a2a::{Hook, Kind, Version};
use convoke_core::{RunId, digest};
use convoke_store::{Webhook, random};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::HashMap;
use std::time::Duration;
use tokio::task::JoinHandle;

const POLL: Duration = Duration::from_millis(250);
const PER_TASK: usize = 16;
/// For each caller, so that one's failing webhooks hold up nobody else's.
const AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
/// The seconds before each try. After the last, the update is given up.
const TRIES: [u64; 6] = [0, 1, 2, 5, 15, 60];

/// What is sealed in the store.
#[derive(Serialize, Deserialize)]
struct Subscription {
    hook: Hook,
    version: Version,
    base: String,
}

fn open(service: &Service, stored: &Webhook) -> Option<Subscription> {
    serde_json::from_slice(&service.seal.unseal(&stored.run, &stored.sealed)?).ok()
}

fn credentials(hook: &Hook) -> Option<HeaderMap> {
    let login = hook
        .authentication
        .as_ref()
        .and_then(|login| Some((AUTHORIZATION, format!("{} {}", login.scheme, login.credentials.as_ref()?))));
    let token = hook.token.clone().map(|token| (HeaderName::from_static("x-a2a-notification-token"), token));
    login
        .into_iter()
        .chain(token)
        .map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?)))
        .collect()
}

fn without_credentials(mut hook: Hook) -> Hook {
    hook.authentication.iter_mut().for_each(|login| login.credentials = None);
    hook
}

impl Call {
    /// It is screened again at each delivery, since a name can come to point elsewhere.
    pub(super) async fn screen_hook(&self, hook: &Hook) -> Result<()> {
        let refused = |why: String| Kind::InvalidParams.because(format!("the webhook cannot be used: {why}"));
        if credentials(hook).is_none() || serde_json::json!(hook).to_string().len() > 16 << 10 {
            return Err(
                refused("it is longer than 16 KiB, or its credentials cannot go in a header".into()).into()
            );
        }
        let url = hook.url.parse().map_err(|why: url::ParseError| refused(why.to_string()))?;
        self.service.current().screen.addresses(&url).await.map_err(refused)?;
        Ok(())
    }

    pub(super) async fn set_hook(&self, run: &RunId, mut hook: Hook, seen: Option<i64>) -> Result<Hook> {
        if hook.id.is_empty() {
            // A 0.3 client may leave the id out to mean the task's one webhook.
            hook.id = if self.version == Version::V03 {
                run.to_string()
            } else {
                digest(&random::<16>())[..16].into()
            };
        }
        hook.task_id = run.to_string();
        if self.service.store.webhooks(run).await?.iter().filter(|other| other.id != hook.id).count()
            >= PER_TASK
        {
            return Err(Kind::InvalidParams.because(format!("a task may have {PER_TASK} webhooks")).into());
        }
        let subscription = serde_json::json!(Subscription {
            hook: hook.clone(),
            version: self.version,
            base: self.base.0.clone()
        });
        let sealed = self.service.seal.seal(run.as_str(), subscription.to_string().into_bytes());
        self.service.store.set_webhook(run, &hook.id, sealed, seen).await?;
        Ok(without_credentials(hook))
    }

    pub(super) async fn hooks(&self, task: &str) -> Result<Vec<Hook>> {
        let stored = self.service.store.webhooks(&self.head(task).await?.run).await?;
        Ok(stored
            .iter()
            .filter_map(|stored| Some(without_credentials(open(&self.service, stored)?.hook)))
            .collect())
    }
}

pub(crate) async fn deliver(service: Service) {
    let mut busy: HashMap<String, HashMap<(String, String), JoinHandle<_>>> = HashMap::new();
    let (store, seal) = (&service.store, &service.seal);
    if store.has_other_seals(seal).await.unwrap_or(false) {
        tracing::warn!(
            "another front end has another key, so console sessions and webhooks do not carry over. Give \
             all the same CONVOKE_STORE_KEY"
        );
    }
    loop {
        if !store.serves_webhooks(seal).await.unwrap_or(false) {
            tokio::time::sleep(4 * POLL).await;
            continue;
        }
        // Before the read, or a delivery that ends during it would start again from its old cursor.
        busy.retain(|_, own| {
            own.retain(|_, delivery| !delivery.is_finished());
            !own.is_empty()
        });
        // On PostgreSQL, a front end with another key may serve the rest.
        let is_ours = |stored: &Webhook| !store.is_postgres() || open(&service, stored).is_some();
        for stored in store.webhooks_behind().await.unwrap_or_default().into_iter().filter(is_ours) {
            let own = busy.entry(stored.caller.clone()).or_default();
            if own.len() < AT_ONCE {
                own.entry((stored.run.clone(), stored.id.clone()))
                    .or_insert_with(|| tokio::spawn(catch_up(service.clone(), stored)));
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn catch_up(service: Service, stored: Webhook) -> convoke_store::Result<bool> {
    let Some((Subscription { hook, version, base }, seen)) = open(&service, &stored).zip(stored.seen) else {
        tracing::warn!(run = stored.run, "a webhook was sealed with another key, and is dropped");
        return service.store.advance_webhook(&stored, None).await;
    };
    let mut view = View::at(&service, &RunId::new(stored.run.as_str()), &Base(base), seen, true).await?;
    let updates = view.catch_up().await?;
    let task = view.task(None);
    let mut bodies: Vec<_> =
        updates.iter().filter_map(|update| version.notification(update, &task)).collect();
    bodies.dedup();
    for body in bodies {
        for (tries, pause) in (1..).zip(TRIES) {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            // This changes nothing, and shows whether the webhook is still wanted.
            if pause > 0 && !service.store.advance_webhook(&stored, stored.seen).await? {
                return Ok(false);
            }
            match post(&service, &hook, &body).await {
                Ok(()) => break,
                Err(error) if tries == TRIES.len() => {
                    tracing::warn!(run = stored.run, error, "a push notification is given up")
                }
                Err(_) => {}
            }
        }
    }
    service.store.advance_webhook(&stored, Some(view.seq).filter(|_| !view.state().is_final())).await
}

async fn post(service: &Service, hook: &Hook, body: &Value) -> std::result::Result<(), String> {
    let url = hook.url.parse().map_err(|why: url::ParseError| why.to_string())?;
    let client = service.current().screen.client(&url).await?;
    let sent = client
        .post(url)
        .headers(credentials(hook).unwrap_or_default())
        .json(body)
        .timeout(PATIENCE)
        .send()
        .await;
    let status = sent.map_err(|error| error.without_url().to_string())?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}")) }
}
