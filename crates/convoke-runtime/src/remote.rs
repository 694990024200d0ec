//! Calls to remote agents. Each ends in events, with the cluster's secrets masked.

use crate::effects::{Landing, TimeLeft, with_slack};
use crate::{Notice, Progress, Runtime};
use convoke_a2a::{Agent, Content, KIND_KEY, Message, Origin, Part, Reply, Role, TaskState, Trouble};
use convoke_core::inbox::{Ask, Ruling};
use convoke_core::remote::{Action, Handle, Letter, Phase};
use convoke_core::text::{clip, is_inner_path};
use convoke_core::value::to_text;
use convoke_core::{Artifact, CallId, Event, File, Millis, RunId, Secrets, TaskId, digest};
use convoke_mcp::Screen;
use convoke_store::Item;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A cancel is seen through even when the process is stopping, so it must be short.
const CANCEL_WAIT: Duration = Duration::from_secs(10);
/// The most files that one reply may have us fetch.
const DOWNLOADS: usize = 32;

pub type Blobs = Vec<(String, Vec<u8>)>;

pub(crate) struct RemoteCall {
    pub(crate) run: RunId,
    pub(crate) task: TaskId,
    pub(crate) agent: String,
    pub(crate) traceparent: String,
    pub(crate) left: TimeLeft,
}

impl Runtime {
    pub(crate) fn peer(&self, name: &str) -> Result<&Agent, Trouble> {
        self.0.peers.get(name).ok_or_else(|| Trouble::Refused("is no longer in the cluster file".into()))
    }

    /// Withdraws the item if it is a remote agent's, and someone has settled it over there. Says whether it did.
    pub async fn withdraw_if_settled(&self, item: &Item) -> convoke_store::Result<bool> {
        let Some(agent) = self
            .0
            .peers
            .get(&item.agent)
            .filter(|_| matches!(*item.ask, Ask::Question { .. } | Ask::Remote { .. }))
        else {
            return Ok(false);
        };
        let events = self.0.store.task_events(&item.run, &item.task).await?;
        let Some(handle) = events.iter().rev().find_map(|record| {
            if let Event::RemoteMoved { handle, .. } = &record.event { Some(handle) } else { None }
        }) else {
            return Ok(false);
        };
        match tokio::time::timeout(CANCEL_WAIT, agent.get(handle)).await {
            Ok(Ok(reply)) if !reply.still_asks(handle) => {
                Ok(self.0.store.decide(&item.id, Ruling::Withdrawn, &item.agent).await.is_ok())
            }
            _ => Ok(false),
        }
    }

    pub(crate) async fn call_remote(self, call: RemoteCall, action: Action) -> Landing {
        let (began, name) = (Instant::now(), &call.agent);
        let moved =
            |handle, phase| Event::RemoteMoved { handle, phase, sent: false, ms: began.elapsed().into() };
        match action {
            Action::Send { call: id, letter, follows } => {
                self.send(&call, id, letter, follows).await.unwrap_or_else(Landing::Broken)
            }
            Action::Follow(handle) => {
                let on_setback = |why: &str| {
                    self.tell(Notice::Progress(
                        Some((&call.run, &call.task)),
                        Progress::Setback(self.mask(format!("`{name}` {why}. Trying again"))),
                    ))
                };
                let followed = async {
                    let agent = self.peer(name)?;
                    Ok::<_, Trouble>(
                        read_reply(agent, agent.follow(&handle, &on_setback).await?, &self.0.cluster.secrets)
                            .await,
                    )
                };
                match tokio::time::timeout(with_slack(call.left.0), followed).await {
                    Ok(Ok((handle, phase, blobs))) => Landing::Fetched(vec![moved(handle, phase)], blobs),
                    // As far as we know the task is still open, so winding down cancels it.
                    Ok(Err(trouble)) => Landing::Events(vec![Event::AttemptFailed {
                        error: convoke_core::FailureKind::Remote
                            .because(self.mask(format!("`{name}` {trouble}"))),
                    }]),
                    Err(_) => Landing::Events(vec![Event::AttemptFailed { error: call.left.1 }]),
                }
            }
            Action::Cancel(handle) => {
                let told =
                    tokio::time::timeout(CANCEL_WAIT, async { self.peer(name)?.cancel(&handle).await }).await;
                let warning =
                    told.unwrap_or(Err(Trouble::Lost("gave no reply".into()))).err().map(|trouble| {
                        let task = handle.task.as_deref().unwrap_or_default();
                        Event::Warned {
                            message: self.mask(format!(
                                "`{name}` may still be at work on its task \
                        {task}. When told to cancel, it {trouble}"
                            )),
                        }
                    });
                Landing::Events(
                    warning
                        .into_iter()
                        .chain([moved(handle, Phase::Ended { why: "was canceled".into() })])
                        .collect(),
                )
            }
        }
    }

    async fn send(
        &self,
        call: &RemoteCall,
        id: CallId,
        letter: Letter,
        follows: Option<Handle>,
    ) -> convoke_store::Result<Landing> {
        let (began, secrets) = (Instant::now(), &self.0.cluster.secrets);
        let mut parts: Vec<Part> = Some(letter.text)
            .filter(|text| !text.is_empty())
            .map(Value::from)
            .into_iter()
            .chain(letter.args)
            .map(Part::from)
            .collect();
        for File { file, name, media_type } in letter.files {
            let bytes = self.0.patient.blob(&call.run, &file).await?;
            parts.extend(bytes.map(|bytes| Part {
                content: Content::Raw(bytes),
                filename: Some(name),
                media_type: Some(media_type),
            }));
        }
        parts.extend(parts.is_empty().then(|| json!({}).into()));
        // A send that a person has us repeat keeps its id, for agents that can tell.
        let message = Message::new(
            digest(format!("{}/{}/{id}", call.run, call.task).as_bytes())[..32].into(),
            Role::User,
            parts,
        );
        let origin = Origin { hops: letter.hops, traceparent: Some(call.traceparent.clone()) };
        let sent = async {
            let agent = self.peer(&call.agent)?;
            Ok(read_reply(agent, agent.send(message, follows.as_ref(), &origin).await?, secrets).await)
        };
        let (sent, ms): (_, Millis) = (sent.await, began.elapsed().into());
        let ended = |value: Value, error| Event::CallEnded {
            call: id.clone(),
            value: Arc::new(value),
            verbatim: None,
            version: None,
            error,
            ms,
        };
        Ok(match sent {
            Ok((handle, phase, blobs)) => Landing::Fetched(
                vec![
                    ended(json!({"task": handle.task}), None),
                    Event::RemoteMoved { handle, phase, sent: true, ms: Millis(0) },
                ],
                blobs,
            ),
            // The task is still open over there. It is followed, so that its question comes back and a cancel
            // reaches it.
            Err(Trouble::Unreachable(why))
                if let Some(handle) = follows.clone().filter(|handle| handle.task.is_some()) =>
            {
                Landing::Events(vec![
                    ended(Value::Null, Some(self.mask(format!("the agent {why}")))),
                    Event::RemoteMoved {
                        handle: Handle { asked: None, ..handle },
                        phase: Phase::Working,
                        sent: true,
                        ms: Millis(0),
                    },
                ])
            }
            Err(Trouble::Unreachable(why) | Trouble::Refused(why)) => {
                Landing::Events(vec![ended(Value::Null, Some(self.mask(format!("the agent {why}"))))])
            }
            Err(Trouble::Lost(why) | Trouble::Invalid(why)) => Landing::Events(vec![Event::CallLost {
                call: id,
                reason: self.mask(format!("the agent {why}")),
                ms,
                ours: false,
            }]),
        })
    }
}

/// A remote task in our terms, with the files that it names.
pub async fn read_reply(
    agent: &Agent,
    Reply { handle, task }: Reply,
    secrets: &Secrets,
) -> (Handle, Phase, Blobs) {
    let said = task.status.message.as_ref().map(|message| match message.text() {
        text if text.is_empty() => message.data().map(to_text).collect(),
        text => text,
    });
    let said =
        said.filter(|text| !text.trim().is_empty()).map(|text| secrets.mask(clip(&text, 20_000).into()));
    let ended =
        |how: &str| Phase::Ended { why: said.as_ref().map_or(how.into(), |why| format!("{how}: {why}")) };
    let mut blobs = Vec::new();
    let phase = match task.status.state {
        TaskState::Unspecified | TaskState::Submitted | TaskState::Working => Phase::Working,
        TaskState::InputRequired => {
            let is_approval = task
                .status
                .message
                .as_ref()
                .and_then(|message| message.metadata.as_ref()?.get(KIND_KEY))
                .is_some_and(|kind| kind != "question");
            Phase::Asking {
                question: said.unwrap_or("It needs more input, and does not say what.".into()),
                is_approval,
            }
        }
        TaskState::AuthRequired => Phase::Asking {
            question: format!(
                "It needs authorisation. Give that, then answer here. {}",
                said.unwrap_or_default()
            ),
            is_approval: false,
        },
        TaskState::Failed => ended("failed"),
        TaskState::Canceled => ended("was canceled"),
        TaskState::Rejected => ended("rejected the task"),
        TaskState::Completed => {
            let mut groups: Vec<_> = task
                .artifacts
                .into_iter()
                .flatten()
                .map(|artifact| (artifact.name, artifact.parts))
                .collect();
            if groups.is_empty() {
                let last_word = task
                    .history
                    .into_iter()
                    .flatten()
                    .next_back()
                    .filter(|message| message.role == Role::Agent);
                groups.extend(task.status.message.or(last_word).map(|message| (None, message.parts)));
            }
            result(agent, &handle, groups, secrets, &mut blobs)
                .await
                .unwrap_or_else(|why| Phase::Ended { why: secrets.mask(why) })
        }
    };
    (handle, phase, blobs)
}

/// One part is the value itself, and several are a list. Files are artifacts too, and beside lone data only that.
async fn result(
    agent: &Agent,
    handle: &Handle,
    groups: Vec<(Option<String>, Vec<Part>)>,
    secrets: &Secrets,
    blobs: &mut Blobs,
) -> Result<Phase, String> {
    let (mut values, mut files, mut downloads) = (Vec::new(), Vec::new(), 0);
    let mut data = Vec::new();
    for (title, parts) in groups {
        let mut text = String::new();
        for Part { content, filename, media_type } in parts {
            let bytes = match content {
                // An artifact that was streamed has a part for each chunk.
                Content::Text(chunk) => {
                    text += &chunk;
                    continue;
                }
                Content::Data(value) => {
                    data.push(value);
                    continue;
                }
                Content::Raw(bytes) => bytes,
                Content::Url(_) if downloads == DOWNLOADS => {
                    return Err(format!("named more than {DOWNLOADS} files by URL"));
                }
                Content::Url(url) => {
                    downloads += 1;
                    download(agent, handle, &url)
                        .await
                        .map_err(|why| format!("named a file that cannot be fetched: {why}"))?
                }
            };
            let bytes = secrets.mask_bytes(bytes);
            let mut file =
                File::new(String::new(), media_type.unwrap_or("application/octet-stream".into()), &bytes);
            let is_usable = |name: &String| {
                is_inner_path(name) && files.iter().all(|other: &Artifact| other.name != *name)
            };
            file.name = filename
                .into_iter()
                .chain(title.clone())
                .map(|name| secrets.mask(name))
                .find(is_usable)
                .unwrap_or_else(|| format!("file-{}", &file.file[..8]));
            files.push(Artifact {
                name: file.name.clone(),
                file: file.file.clone(),
                size: bytes.len() as u64,
            });
            blobs.push((file.file.clone(), bytes));
            values.push(json!(file));
        }
        values.extend((!text.is_empty()).then(|| text.into()));
    }
    if data.len() == 1 && !values.iter().any(Value::is_string) {
        values.clear();
    }
    values.extend(data);
    let output = match values.len() {
        0 | 1 => values.pop().unwrap_or_default(),
        _ if values.iter().all(Value::is_string) => {
            values.iter().map(to_text).collect::<Vec<_>>().join("\n\n").into()
        }
        _ => values.into(),
    };
    Ok(Phase::Completed { output: secrets.mask_value(output).into(), files })
}

async fn download(agent: &Agent, handle: &Handle, url: &str) -> Result<Vec<u8>, String> {
    let url = url.parse().map_err(|error| format!("its URL is wrong: {error}"))?;
    match agent.download(handle, &url).await {
        Some(bytes) => bytes.map_err(|trouble| format!("the agent {trouble}")),
        None => Screen::new(&[agent.settings().allow.as_slice(), &["*".into()]].concat()).download(url).await,
    }
}
