//! Follows the work for one request, and produces its reply piece by piece. Dropping it does not affect the run.

use super::delivery::{Delivered, WorkStart};
use super::downloads::download_url;
use super::journal::{read_request, visit_events};
use super::marker::{ConversationHash, Marker, remove_markers};
use super::outcome::{Outcome, read_outcome, reply_kind};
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
    /// The message was not passed on, so the reply only reports on the run.
    is_withheld: bool,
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
}

impl Turn {
    pub(super) fn new(
        service: Service,
        caller: Caller,
        base_url: BaseUrl,
        request: &ChatRequest,
        hash: ConversationHash,
        delivered: Delivered,
    ) -> Turn {
        let Delivered { start, is_withheld, unreported } = delivered;
        let is_live = request.is_streamed()
            && !request.wants_json()
            && can_stream_live(&service.current().cluster().definitions, &request.model);
        let mut turn = Turn {
            subscription: service.subscribe_to_run(&start.run),
            live_text: is_live.then(|| service.follow_text(&start.run)),
            revoked: Box::pin(service.clone().wait_for_revocation(caller)),
            service,
            base_url,
            wants_json: request.wants_json(),
            is_withheld,
            hash,
            position: start,
            is_stale: true,
            text: StreamedText::default(),
            usage: Usage::default(),
        };
        if is_withheld && !turn.wants_json {
            turn.text.add_paragraph(reply::WITHHELD_NOTICE);
        }
        if let Some(run) = unreported {
            turn.add_earlier_result(&run);
        }
        turn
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
                self.add_usage(&outcome.run).await?;
                match outcome.run.next.clone() {
                    Some(next) => {
                        self.add_earlier_result(&outcome.run);
                        self.follow(next);
                    }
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

    /// Adds the tokens that the run has used for this request.
    async fn add_usage(&mut self, run: &Run) -> Result<()> {
        if self.position.seq == 0 {
            self.usage += run.usage;
        } else {
            let total = &mut self.usage;
            visit_events(&self.service.store, &run.run, self.position.seq, |event| {
                *total += event.usage().copied().unwrap_or_default();
            })
            .await?;
        }
        Ok(())
    }

    /// Adds the result of an ended run that comes before the one that this reply is about.
    fn add_earlier_result(&mut self, run: &Run) {
        if !self.wants_json {
            self.text.add_answer(&reply::result(run));
            self.add_file_links(run);
        }
    }

    fn add_file_links(&mut self, run: &Run) {
        let mut links = Vec::new();
        for file in &run.artifacts {
            let url = download_url(&self.service.encryption_key, &self.base_url, &run.run, &file.name);
            links.push(reply::file_link(&file.name, &url));
        }
        self.text.add_paragraph(&links.join("\n"));
    }

    async fn finish(&mut self, outcome: Outcome) -> Result<Piece> {
        let run = &outcome.run;
        // An error has no marker, so every later message would be withheld too, and get the same error.
        if run.state == State::Failed && !self.is_withheld {
            let reason = reply::failure_reason(run);
            // This is not a 5xx, which most clients retry by themselves.
            return Err(ApiError::new(422, "run_failed", format!("run {} failed: {reason}", run.run)));
        }
        let request = read_request(&self.service.store, &run.run).await?;
        if self.wants_json {
            let text = if self.is_withheld {
                reply::withheld_json(&outcome, &request, &self.base_url)
            } else {
                reply::json(&outcome, &request, &self.base_url)
            };
            return Ok(Piece::Last { text, usage: self.usage });
        }
        self.text.add_answer(&reply::markdown(&outcome, &request, &self.base_url));
        if run.state.is_final() {
            self.add_file_links(run);
            if self.is_withheld {
                self.text.add_paragraph(reply::NEXT_RUN_NOTICE);
            }
        }
        if self.text.whole().is_empty() {
            self.text.add_paragraph("Done.");
        }
        // This may close a code block, so it must come before the hash.
        self.text.start_paragraph();
        let (visible, _) = remove_markers(self.text.whole());
        let hash = self.hash.clone().followed_by(ChatRole::Assistant, &visible);
        let marker = Marker { run: run.run.clone(), seq: outcome.seq, hash, kind: reply_kind(run) };
        self.text.add_paragraph(&marker.to_line(&self.service.encryption_key));
        Ok(Piece::Last { text: self.text.take_unsent(), usage: self.usage })
    }
}
