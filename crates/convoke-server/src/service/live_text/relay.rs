//! On PostgreSQL, copies this process's live text to the store for readers on other machines, and deletes old text.

use super::closes_reply;
use crate::service::Service;
use convoke_core::RunId;
use convoke_runtime::{LiveText, TextChange};
use convoke_store::NewTextRow;
use std::collections::HashSet;
use std::time::Duration;

const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// A reply's rows are deleted this long after its last change. A reader must keep up to within this time.
const RETENTION: Duration = Duration::from_secs(600);

/// Runs until it is dropped. On SQLite it returns at once.
pub(crate) async fn relay_live_text(service: Service) {
    if service.text_hub.is_relayed {
        tokio::join!(write_changes(&service), delete_old_rows(&service));
    }
}

async fn write_changes(service: &Service) {
    let hub = &service.text_hub;
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            () = hub.reply_closed.notified() => {}
            () = tokio::time::sleep(WRITE_INTERVAL) => {}
        }
        batch.extend(hub.take_unsent());
        if batch.is_empty() {
            continue;
        }
        let rows: Vec<_> = batch.iter().map(|(run, text)| to_row(run, text)).collect();
        match service.store.append_live_text(&hub.origin, &rows).await {
            Ok(()) => batch.clear(),
            Err(error) => {
                // `poll_due_runs` warns of a store that is down.
                tracing::debug!(%error, "live text could not be stored");
                batch = withdrawals(batch);
            }
        }
    }
}

/// A write that failed may or may not have taken effect. Its replies are withdrawn, because writing it again
/// could repeat a piece, and going on without it could leave a gap.
fn withdrawals(failed: Vec<(RunId, LiveText)>) -> Vec<(RunId, LiveText)> {
    let mut seen = HashSet::new();
    failed
        .into_iter()
        .filter(|(_, text)| seen.insert(text.reply.clone()))
        .map(|(run, text)| (run, LiveText { change: TextChange::Withdrawn, ..text }))
        .collect()
}

fn to_row(run: &RunId, text: &LiveText) -> NewTextRow {
    NewTextRow {
        run: run.clone(),
        reply: text.reply.clone(),
        is_last: closes_reply(text),
        body: serde_json::json!(text).to_string(),
    }
}

async fn delete_old_rows(service: &Service) {
    loop {
        if let Err(error) = service.store.delete_old_live_text(RETENTION).await {
            tracing::debug!(%error, "old live text could not be deleted");
        }
        tokio::time::sleep(CLEANUP_INTERVAL).await;
    }
}
