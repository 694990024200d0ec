//! Schedules the export of OpenTelemetry traces. `convoke-analysis` builds and sends the spans.

use crate::{Notice, Progress, Runtime};
use convoke_analysis::traces::{ExportError, TraceSource};
use convoke_core::Request;
use convoke_store::Record;
use std::time::Duration;

/// How long an export waits for more tasks to end, so that their spans are sent together.
const EXPORT_DELAY: Duration = Duration::from_millis(500);

impl Runtime {
    /// Arranges for the spans of the tasks that these records end to be exported soon.
    pub(crate) fn queue_traces(&self, request: &Request, records: &[Record]) {
        let Some(tracer) = &self.shared.tracer else { return };
        if tracer.queue_ended_tasks(request, records) {
            let runtime = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(EXPORT_DELAY).await;
                runtime.export_traces().await;
            });
        }
    }

    /// Exports the queued spans now. A failure is reported to the observer, and affects no run.
    pub(crate) async fn export_traces(&self) {
        let Some(tracer) = &self.shared.tracer else { return };
        let source =
            TraceSource { store: self.store(), cluster: self.cluster(), models: &self.shared.models };
        let on_error = |error: ExportError| {
            let message = self.mask(format!("traces could not be exported: {error}"));
            self.notify(Notice::Progress(None, Progress::RecoverableError(message)));
        };
        tracer.export(source, &on_error).await;
    }
}
