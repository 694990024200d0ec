//! Makes artifacts of the run: files of the workspace, documents and charts.

use crate::Runtime;
use crate::calls::outcome::CallOutcome;
use crate::workspace::conversion::Converter;
use crate::workspace::delivery::{Delivery, DeliveryError};
use convoke_core::data::citations::Passages;
use convoke_core::data::text::listed;
use convoke_core::{Artifact, CallId, Deliverable, Event, FileRef, Millis, RunId, digest};
use serde_json::Value;

impl Runtime {
    /// `attachments` are the files that a document may show besides the workspace's and the run's artifacts.
    pub(crate) async fn deliver(
        self,
        run: RunId,
        call: CallId,
        what: Deliverable,
        attachments: Vec<FileRef>,
        passages: Option<Passages>,
    ) -> CallOutcome {
        let runtime = self.clone();
        let made = tokio::task::spawn_blocking(move || {
            let environment = runtime.shared.servers.environment(&run);
            let converter = Converter {
                run: &run,
                workspace: environment.workspace().ok().map(|workspace| workspace.root.as_path()),
                attachments: &attachments,
                passages: passages.as_ref(),
                store: &runtime.shared.retrying_store,
                secrets: &runtime.cluster().secrets,
            };
            converter.make(what)
        });
        let made = made
            .await
            .unwrap_or_else(|error| Err(DeliveryError(format!("the file could not be made: {error}"))));
        let ended = |value: Value, error| Event::CallEnded {
            call,
            value: self.cluster().secrets.mask_value(value).into(),
            verbatim: None,
            version: None,
            error,
            ms: Millis(0),
        };
        match made {
            Ok(delivery) => {
                let ended = ended(delivery.describe(), None);
                self.record_delivery(delivery, ended)
            }
            Err(error) => CallOutcome::Events(vec![ended(Value::Null, Some(self.mask(error.to_string())))]),
        }
    }

    fn record_delivery(&self, delivery: Delivery, ended: Event) -> CallOutcome {
        let mut warnings = delivery.notes;
        if !delivery.masked.is_empty() {
            warnings.push(format!("one of the cluster's secrets is masked in {}", listed(&delivery.masked)));
        }
        let mut events: Vec<_> =
            warnings.into_iter().map(|message| Event::Warned { message: self.mask(message) }).collect();
        let mut artifacts = Vec::new();
        let mut blobs = Vec::new();
        for (name, bytes) in delivery.files {
            let file = digest(&bytes);
            artifacts.push(Artifact { name: self.mask(name), file: file.clone(), size: bytes.len() as u64 });
            blobs.push((file, bytes));
        }
        events.extend([Event::Delivered { artifacts }, ended]);
        if delivery.has_changed_workspace {
            CallOutcome::WroteInWorkspace { events, blobs }
        } else {
            CallOutcome::WithFiles { events, blobs }
        }
    }
}
