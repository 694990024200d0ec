//! Reaches people where they are: it sends the notices of `notify`, and runs the bots of `channels`.
//!
//! One server at a time does this for a cluster, so nothing is sent twice. What is owed is in the store, and another
//! server takes over when that one dies.

mod cards;
mod channel;
mod messages;
mod notices;
mod replies;
mod wording;

pub use channel::probe_channels;
pub(crate) use notices::register_addresses;

use crate::service::{Service, lock};
use convoke_channels::Error;
use std::time::Duration;
use tokio::task::JoinSet;

const DUTY: &str = "outreach";
const DUTY_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// Runs for as long as the server does. `local_url` is for links, unless the cluster file has `server.url`.
pub(crate) async fn run(service: Service, local_url: String) {
    // Dropping the set ends its tasks.
    let mut running: Option<(_, JoinSet<()>)> = None;
    let mut must_give_up = false;
    let mut registered = service.current().cluster().notify.clone();
    loop {
        let current = service.current();
        let cluster = current.cluster();
        if registered != cluster.notify && register_addresses(&service).await.is_ok() {
            registered.clone_from(&cluster.notify);
        }
        let has_work = !registered.is_empty() || !cluster.channels.is_empty();
        // While the store is down, no other server can take the duty either.
        let has_duty = has_work && service.store.take_duty(DUTY).await.unwrap_or(running.is_some());
        let base_url = cluster.service.url.clone().unwrap_or_else(|| local_url.clone());
        let wanted = has_duty.then(|| (registered.clone(), cluster.channels.clone(), base_url));
        drop(current);
        if running.as_ref().map(|(settings, _)| settings) != wanted.as_ref() {
            if let Some((_, mut tasks)) = running.take() {
                tasks.shutdown().await;
            }
            lock(&service.health).reported.clear();
            running = wanted.map(|(notify, channels, base_url)| {
                let mut tasks = JoinSet::new();
                for (index, settings) in notify.iter().enumerate() {
                    tasks.spawn(notices::deliver(
                        service.clone(),
                        notices::address_id(&notify, index),
                        index,
                        settings.clone(),
                        base_url.clone(),
                    ));
                }
                for (name, settings) in &channels {
                    tasks.spawn(channel::run(
                        service.clone(),
                        name.clone(),
                        settings.clone(),
                        base_url.clone(),
                    ));
                }
                ((notify, channels, base_url), tasks)
            });
        }
        must_give_up = has_duty || must_give_up && service.store.give_up_duty(DUTY).await.is_err();
        tokio::time::sleep(DUTY_INTERVAL).await;
    }
}

/// Waits longer after each failure in a row.
#[derive(Default)]
struct Backoff {
    failures: u32,
}

impl Backoff {
    async fn wait(&mut self, error: &Error) {
        let own = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.failures)).min(MAX_DELAY);
        let asked = if let Error::Temporary { wait: Some(wait), .. } = error {
            (*wait).min(60 * MAX_DELAY)
        } else {
            Duration::ZERO
        };
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(own.max(asked)).await;
    }
}

/// The store may be back later, and what could not be done is tried again then.
fn store_failed(error: convoke_store::Error) -> Error {
    Error::temporary(format!("the store failed: {error}"))
}
