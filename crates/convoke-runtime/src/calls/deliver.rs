//! Makes files of the workspace artifacts of the run.

use crate::Runtime;
use crate::calls::outcome::CallOutcome;
use crate::workspace::delivery::{Delivery, DeliveryError};
use convoke_core::data::text::listed;
use convoke_core::{Artifact, CallId, Event, Millis, RunId, digest};
use serde_json::Value;

impl Runtime {
    pub(crate) async fn deliver(self, run: RunId, call: CallId, path: String) -> CallOutcome {
        let read = tokio::task::spawn_blocking(move || {
            let ended = |value: Value, error| Event::CallEnded {
                call,
                value: self.cluster().secrets.mask_value(value).into(),
                verbatim: None,
                version: None,
                error,
                ms: Millis(0),
            };
            let delivery = match self.read_delivery(&run, &path) {
                Ok(delivery) => delivery,
                Err(error) => {
                    return CallOutcome::Events(vec![ended(Value::Null, Some(self.mask(error.to_string())))]);
                }
            };
            let mut events = Vec::new();
            if !delivery.masked.is_empty() {
                let message =
                    format!("one of the cluster's secrets is masked in {}", listed(&delivery.masked));
                events.push(Event::Warned { message: self.mask(message) });
            }
            let result = delivery.describe();
            let mut artifacts = Vec::new();
            let mut blobs = Vec::new();
            for (name, bytes) in delivery.files {
                let file = digest(&bytes);
                artifacts.push(Artifact {
                    name: self.mask(name),
                    file: file.clone(),
                    size: bytes.len() as u64,
                });
                blobs.push((file, bytes));
            }
            events.extend([Event::Delivered { artifacts }, ended(result, None)]);
            CallOutcome::WithFiles { events, blobs }
        });
        read.await.unwrap_or_else(|error| CallOutcome::StoreFailed(std::io::Error::other(error).into()))
    }

    fn read_delivery(&self, run: &RunId, path: &str) -> Result<Delivery, DeliveryError> {
        let environment = self.shared.servers.environment(run);
        let workspace =
            environment.workspace().map_err(|_| DeliveryError("this run has no workspace".into()))?;
        Delivery::read(&workspace.root, path, &self.cluster().secrets)
    }
}
