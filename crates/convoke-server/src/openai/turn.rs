//! Follows the work for one request, and produces its reply piece by piece. Dropping it does not affect the run.

use super::delivery::WorkStart;
use super::downloads::download_url;
use super::journal::{read_request, visit_events};
use super::marker::{ConversationHash, Marker, remove_markers};
use super::outcome::{Outcome, read_outcome};
use super::reply;
use super::request::{ChatRequest, ChatRole};
use super::streamed_text::{StreamedText, can_stream_live};
use crate::error::{ApiError, Result};
use crate::http::middleware::BaseUrl;
use crate::service::Service;
use crate::service::auth::Caller;
use crate::service::live_text::TextFollower;
use crate::service::subscriptions::{RunNotification, RunSubscription};
use convoke_core::{RunId, State, Usage};
use convoke_store::Run;
use futures::future::BoxFuture;

/// The next part of a reply. The parts, joined, are the whole reply.
pub(super) enum Piece {
    Text(String),
    Last { text: String, usage: Usage },
}

/// A request whose reply is being produced.
pub(super) struct Turn {
    service: Service,
    base_url: BaseUrl,
    wants_json: bool,
    /// The hash of the client's messages.
    hash: ConversationHash,
    /// The run that is being followed. It changes when a run passes its unread messages to the next.
    position: WorkStart,
    subscription: RunSubscription,
    /// Set if the model's text is sent as it is written.
    live_text: Option<TextFollower>,
    /// Whether the run may have changed since it was last read.
    is_stale: bool,
    revoked: BoxFuture<'static, ()>,
    text: StreamedText,
    usage: Usage,
    file_links: Vec<String>,
}

impl Turn {
    pub(super) fn new(
        service: Service,
        caller: Caller,
        base_url: BaseUrl,
        request: &ChatRequest,
        hash: ConversationHash,
        start: WorkStart,
    ) -> Turn {
        let is_live = request.is_streamed()
            && !request.wants_json()
            && can_stream_live(&service.current().cluster().definitions, &request.model);
        Turn {
            subscription: service.subscribe_to_run(&start.run),
            live_text: is_live.then(|| service.follow_text(&start.run)),
            revoked: Box::pin(service.clone().wait_for_revocation(caller)),
            service,
            base_url,
            wants_json: request.wants_json(),
            hash,
            position: start,
            is_stale: true,
            text: StreamedText::default(),
            usage: Usage::default(),
            file_links: Vec::new(),
        }
    }

    pub(super) fn run(&self) -> &RunId {
        &self.position.run
    }

    /// Waits for the next piece. Do not call it again after the last piece or an error.
    pub(super) async fn next_piece(&mut self) -> Result<Piece> {
        loop {
            let mut outcome = None;
            if std::mem::take(&mut self.is_stale) {
                outcome = read_outcome(&self.service.store, &self.position.run).await?;
            }
            // This is read second, so that all the text that led to an outcome comes before it.
            if let Some(follower) = &mut self.live_text {
                let changes =
                    if outcome.is_some() { follower.take_last().await } else { follower.take().await };
                for live in changes {
                    self.text.apply(live);
                }
            }
            if let Some(outcome) = outcome {
                self.add_work(&outcome.run).await?;
                match outcome.run.next.clone() {
                    Some(next) => self.follow(next),
                    None => return self.finish(outcome).await,
                }
            }
            let text = self.text.take_unsent();
            if !text.is_empty() {
                return Ok(Piece::Text(text));
            }
            if !self.is_stale {
                self.wait_for_news().await?;
            }
        }
    }

    async fn wait_for_news(&mut self) -> Result<()> {
        tokio::select! {
            notification = self.subscription.next() => {
                let notification = notification.ok_or_else(ApiError::stopping)?;
                self.is_stale = matches!(notification, RunNotification::Changed);
                Ok(())
            }
            () = &mut self.revoked => Err(ApiError::unauthorized("the token has been revoked or has expired")),
        }
    }

    fn follow(&mut self, run: RunId) {
        self.subscription = self.service.subscribe_to_run(&run);
        if self.live_text.is_some() {
            self.live_text = Some(self.service.follow_text(&run));
        }
        self.position = WorkStart { run, seq: 0 };
        self.is_stale = true;
    }

    /// Adds the tokens that the run has used for this request and, once it has ended, its files.
    async fn add_work(&mut self, run: &Run) -> Result<()> {
        if self.position.seq == 0 {
            self.usage += run.usage;
        } else {
            let total = &mut self.usage;
            visit_events(&self.service.store, &run.run, self.position.seq, |event| {
                *total += event.usage().copied().unwrap_or_default();
            })
            .await?;
        }
        if run.state.is_final() {
            for file in &run.artifacts {
                let url = download_url(&self.service.encryption_key, &self.base_url, &run.run, &file.name);
                self.file_links.push(reply::file_link(&file.name, &url));
            }
        }
        Ok(())
    }

    async fn finish(&mut self, outcome: Outcome) -> Result<Piece> {
        let run = &outcome.run;
        if run.state == State::Failed {
            let reason = run.error.as_ref().map_or("no reason was recorded", |error| error.message.as_str());
            // This is not a 5xx, which most clients retry by themselves.
            return Err(ApiError::new(422, "run_failed", format!("run {} failed: {reason}", run.run)));
        }
        let request = read_request(&self.service.store, &run.run).await?;
        if self.wants_json {
            return Ok(Piece::Last {
                text: reply::json(&outcome, &request, &self.base_url),
                usage: self.usage,
            });
        }
        self.text.add_answer(&reply::markdown(&outcome, &request, &self.base_url));
        self.text.add_paragraph(&self.file_links.join("\n"));
        if self.text.whole().is_empty() {
            self.text.add_paragraph("Done.");
        }
        // This may close a code block, so it must come before the hash.
        self.text.start_paragraph();
        let (visible, _) = remove_markers(self.text.whole());
        let hash = self.hash.clone().followed_by(ChatRole::Assistant, &visible);
        let marker = Marker { run: run.run.clone(), seq: outcome.seq, hash };
        self.text.add_paragraph(&marker.to_line(&self.service.encryption_key));
        Ok(Piece::Last { text: self.text.take_unsent(), usage: self.usage })
    }
}
