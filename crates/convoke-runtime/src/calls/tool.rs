//! Calls an MCP tool for a task. It also reads earlier turns and cached results from the store.

use crate::calls::outcome::{CallOutcome, TimeLimit};
use crate::{Notice, Runtime};
use convoke_core::PageRequest;
use convoke_core::config::definition::Definitions;
use convoke_core::config::skills::BuiltinCallContext;
use convoke_core::config::tool::ToolName;
use convoke_core::journal::pause::Resume;
use convoke_core::journal::thread::ThreadHandle;
use convoke_core::{CallId, Event, Millis, RunId};
use convoke_mcp::{CallOwner, CallReport, ToolOutcome, ToolRequest};
use convoke_store::ThreadKey;
use serde_json::Value;
use std::io;
use std::sync::Arc;
use std::time::Instant;

/// A tool call that has passed the gate and been committed, with everything needed to send it.
pub(crate) struct PreparedToolCall {
    pub(crate) party: CallOwner,
    pub(crate) call: CallId,
    pub(crate) tool: ToolName,
    pub(crate) args: Arc<Value>,
    pub(crate) is_write: bool,
    pub(crate) resume: Option<Resume>,
    pub(crate) bounds: Option<Box<BuiltinCallContext>>,
    /// The run's definitions, which have the skills that `bounds` names.
    pub(crate) definitions: Arc<Definitions>,
    pub(crate) hops: u64,
    pub(crate) traceparent: String,
}

impl Runtime {
    /// Reads a page of something that an earlier turn of the thread said or did.
    pub(crate) async fn read_thread(
        self,
        call: CallId,
        thread: ThreadKey,
        handle: ThreadHandle,
        page: PageRequest,
    ) -> CallOutcome {
        let (value, error) = match self.shared.retrying_store.read_thread(thread, handle.clone()).await {
            Ok(Some(text)) => (Arc::new(page.of(&text).into()), None),
            Ok(None) => (Arc::default(), Some(PageRequest::unknown_handle(&handle.to_string()))),
            Err(error) => return CallOutcome::StoreFailed(error),
        };
        CallOutcome::Events(vec![Event::CallEnded {
            call,
            value,
            verbatim: None,
            version: None,
            error,
            ms: Millis(0),
        }])
    }

    pub(crate) async fn call_tool(self, prepared: PreparedToolCall, limit: Option<TimeLimit>) -> CallOutcome {
        let PreparedToolCall {
            party,
            call,
            tool,
            args,
            is_write,
            resume,
            bounds,
            definitions,
            hops,
            traceparent,
        } = prepared;
        let on_progress = |text: String| {
            if let Some(task) = &party.task {
                self.notify(Notice::ToolProgress(task, self.mask(text)));
            }
        };
        let started = Instant::now();
        let request = ToolRequest {
            owner: &party,
            tool: &tool,
            args: &args,
            resume: resume.as_ref(),
            bounds: bounds.as_deref(),
            origin: Some((hops, &traceparent)),
            on_progress: &on_progress,
        };
        let without_reply = |outcome| CallReport { outcome, connection: None };
        let response = async {
            for skill in bounds.iter().flat_map(|bounds| &bounds.skills) {
                if let Some(run) = &party.run
                    && let Err(error) = self.write_out_skill(run, skill, &definitions).await
                {
                    let message = format!("the skill `{skill}` cannot be copied for the shell: {error}");
                    return without_reply(ToolOutcome::Error(message));
                }
            }
            self.shared.servers.call(request).await
        };
        let CallReport { outcome, connection } = match limit {
            Some(limit) => tokio::time::timeout(limit.timeout(), response)
                .await
                .unwrap_or(without_reply(ToolOutcome::Lost(limit.failure.message))),
            None => response.await,
        };
        let ms = started.elapsed().into();
        let mut blobs = Vec::new();
        let event = match outcome {
            ToolOutcome::Value { value, verbatim, version, blobs: files } => {
                blobs = files;
                Event::CallEnded { call, value: value.into(), verbatim, version, error: None, ms }
            }
            // After an internal error of the server, a write may or may not have happened.
            ToolOutcome::ServerFault(why) if is_write => Event::CallLost {
                call,
                reason: format!("the server reported a fault of its own: {why}"),
                ms,
                ours: false,
            },
            ToolOutcome::Error(why) | ToolOutcome::ServerFault(why) => Event::CallEnded {
                call,
                value: Arc::default(),
                verbatim: None,
                version: None,
                error: Some(why),
                ms,
            },
            ToolOutcome::Lost(reason) => Event::CallLost { call, reason, ms, ours: false },
            ToolOutcome::ConnectionGone => Event::CallLost {
                call,
                reason: "Convoke stopped while the server waited for an answer".into(),
                ms,
                ours: true,
            },
            ToolOutcome::Paused(pause) => Event::CallPaused { call, pause: pause.into(), ms },
        };
        CallOutcome::ToolReturned { event, tool, connection, started, blobs }
    }

    /// Gives the run's commands a copy of the skill's folder, as it was when the run began.
    async fn write_out_skill(&self, run: &RunId, name: &str, definitions: &Definitions) -> io::Result<()> {
        let environment = self.shared.servers.environment(run);
        let Some(skill) = definitions.skills.get(name) else { return Ok(()) };
        if environment.has_skill(name) {
            return Ok(());
        }
        let package = match &skill.package {
            Some(package) => self
                .shared
                .retrying_store
                .stored_definitions(&package.hash)
                .await
                .map_err(io::Error::other)?,
            None => skill.text_package(),
        };
        let name = name.to_owned();
        tokio::task::spawn_blocking(move || environment.add_skill(&name, &package)).await?
    }

    /// Looks up a cached result. With `must_miss` it records a miss, whose key is needed to cache the new result.
    pub(crate) async fn read_cache(self, key: String, must_miss: bool) -> CallOutcome {
        let value = match self.shared.retrying_store.cached(&key).await {
            Ok(_) if must_miss => None,
            Ok(value) => value,
            Err(error) => return CallOutcome::StoreFailed(error),
        };
        CallOutcome::Events(vec![Event::CacheRead {
            key,
            hit: value.is_some(),
            value: value.unwrap_or_default().into(),
        }])
    }
}
