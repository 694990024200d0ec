//! Converts a remote agent's A2A task to the core's [`Phase`], and downloads the files that its result names.

use crate::calls::outcome::Blobs;
use convoke_a2a::{
    ClientError, Content, KIND_KEY, Message, Part, RemoteAgent, Role, Task, TaskSnapshot, TaskState,
};
use convoke_core::data::text::{clip, is_inner_path};
use convoke_core::data::value::to_text;
use convoke_core::journal::remote::{RemotePhase, RemoteTaskHandle};
use convoke_core::{Artifact, FileRef, Secrets};
use convoke_toolbox::UrlPolicy;
use serde_json::{Value, json};

/// The most files that one result may name by URL.
const MAX_DOWNLOADS: usize = 32;
/// The most that is kept of a question, or of the reason for a failure.
const MAX_STATUS_CHARS: usize = 20_000;

/// Why the files of a result cannot be had. Each message follows the agent's name.
#[derive(Debug, thiserror::Error)]
enum DownloadError {
    #[error("named more than {} files by URL", MAX_DOWNLOADS)]
    TooMany,
    #[error("named a file that cannot be fetched: its URL is wrong: {0}")]
    BadUrl(String),
    #[error("named a file that cannot be fetched: the agent {0}")]
    FromAgent(ClientError),
    #[error("named a file that cannot be fetched: {0}")]
    FromOtherHost(String),
}

/// One artifact of a result, or the message that stands in for the artifacts.
struct ResultSection {
    name: Option<String>,
    parts: Vec<Part>,
}

/// Returns the handle and the phase of a remote task, and the files of its result. Secrets are masked.
pub async fn read_remote_task(
    agent: &RemoteAgent,
    TaskSnapshot { handle, task }: TaskSnapshot,
    secrets: &Secrets,
) -> (RemoteTaskHandle, RemotePhase, Blobs) {
    let status_message = task.status.message.as_ref();
    let detail = status_message.and_then(|message| status_text(message, secrets));
    let mut blobs = Vec::new();
    let phase = match task.status.state {
        TaskState::Unspecified | TaskState::Submitted | TaskState::Working => RemotePhase::Working,
        TaskState::InputRequired => RemotePhase::Asking {
            question: detail.unwrap_or("It needs more input, and does not say what.".into()),
            is_approval: status_message.is_some_and(asks_for_approval),
        },
        TaskState::AuthRequired => RemotePhase::Asking {
            question: format!(
                "It needs authorisation. Give that, then answer here. {}",
                detail.unwrap_or_default()
            ),
            is_approval: false,
        },
        TaskState::Failed => ended("failed", detail),
        TaskState::Canceled => ended("was canceled", detail),
        TaskState::Rejected => ended("rejected the task", detail),
        TaskState::Completed => read_result(agent, &handle, result_sections(task), secrets, &mut blobs)
            .await
            .unwrap_or_else(|error| RemotePhase::Ended { why: secrets.mask(error.to_string()) }),
    };
    (handle, phase, blobs)
}

/// The text of a status message or, if it has none, its data as text.
fn status_text(message: &Message, secrets: &Secrets) -> Option<String> {
    let mut text = message.text();
    if text.is_empty() {
        text = message.data().map(to_text).collect();
    }
    if text.trim().is_empty() {
        return None;
    }
    Some(secrets.mask(clip(&text, MAX_STATUS_CHARS).into()))
}

/// A Convoke server labels each question with the kind of its inbox item. Other agents only ask plain questions.
fn asks_for_approval(message: &Message) -> bool {
    let kind = message.metadata.as_ref().and_then(|metadata| metadata.get(KIND_KEY));
    kind.is_some_and(|kind| kind != "question")
}

fn ended(how: &str, detail: Option<String>) -> RemotePhase {
    let why = match detail {
        Some(detail) => format!("{how}: {detail}"),
        None => how.into(),
    };
    RemotePhase::Ended { why }
}

/// A task's result is its artifacts. If it has none, the result is the agent's last message.
fn result_sections(task: Task) -> Vec<ResultSection> {
    let artifacts = task.artifacts.unwrap_or_default();
    if !artifacts.is_empty() {
        return artifacts
            .into_iter()
            .map(|artifact| ResultSection { name: artifact.name, parts: artifact.parts })
            .collect();
    }
    let last_in_history =
        task.history.unwrap_or_default().pop().filter(|message| message.role == Role::Agent);
    match task.status.message.or(last_in_history) {
        Some(message) => vec![ResultSection { name: None, parts: message.parts }],
        None => Vec::new(),
    }
}

/// Builds the output and the artifacts of a completed task. The bytes of its files are added to `blobs`.
async fn read_result(
    agent: &RemoteAgent,
    handle: &RemoteTaskHandle,
    sections: Vec<ResultSection>,
    secrets: &Secrets,
    blobs: &mut Blobs,
) -> Result<RemotePhase, DownloadError> {
    let mut texts_and_files = Vec::new();
    let mut data = Vec::new();
    let mut files: Vec<Artifact> = Vec::new();
    let mut downloads = 0;
    for section in sections {
        let mut text = String::new();
        for Part { content, filename, media_type } in section.parts {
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
                Content::Url(_) if downloads == MAX_DOWNLOADS => return Err(DownloadError::TooMany),
                Content::Url(url) => {
                    downloads += 1;
                    download(agent, handle, &url).await?
                }
            };
            let bytes = secrets.mask_bytes(bytes);
            let mut file =
                FileRef::new(String::new(), media_type.unwrap_or("application/octet-stream".into()), &bytes);
            // The agent chooses the name, so it may be a duplicate or a path that leaves the output folder.
            let is_usable =
                |name: &String| is_inner_path(name) && files.iter().all(|other| other.name != *name);
            file.name = filename
                .into_iter()
                .chain(section.name.clone())
                .map(|name| secrets.mask(name))
                .find(is_usable)
                .unwrap_or_else(|| format!("file-{}", &file.file[..8]));
            files.push(Artifact {
                name: file.name.clone(),
                file: file.file.clone(),
                size: bytes.len() as u64,
            });
            blobs.push((file.file.clone(), bytes));
            texts_and_files.push(json!(file));
        }
        if !text.is_empty() {
            texts_and_files.push(Value::String(text));
        }
    }
    let output = combine_output(texts_and_files, data);
    Ok(RemotePhase::Completed { output: secrets.mask_value(output).into(), files })
}

/// A single value is the output itself. Several texts are joined, and any other mix becomes a list.
fn combine_output(texts_and_files: Vec<Value>, data: Vec<Value>) -> Value {
    // If the only other part is one piece of data, the files are left out. They are still kept as artifacts.
    let is_lone_data = data.len() == 1 && !texts_and_files.iter().any(Value::is_string);
    let mut values = if is_lone_data { Vec::new() } else { texts_and_files };
    values.extend(data);
    if values.len() <= 1 {
        values.pop().unwrap_or_default()
    } else if values.iter().all(Value::is_string) {
        values.iter().map(to_text).collect::<Vec<_>>().join("\n\n").into()
    } else {
        values.into()
    }
}

/// A file at the agent's own origin is fetched with its token. Any other is fetched without it, and only from a
/// public host or one that the agent's `allow` lists.
async fn download(
    agent: &RemoteAgent,
    handle: &RemoteTaskHandle,
    url: &str,
) -> Result<Vec<u8>, DownloadError> {
    let url = reqwest::Url::parse(url).map_err(|error| DownloadError::BadUrl(error.to_string()))?;
    if let Some(result) = agent.download(handle, &url).await {
        return result.map_err(DownloadError::FromAgent);
    }
    let policy = UrlPolicy::new(&[agent.settings().allow.as_slice(), &["*".into()]].concat());
    policy.download(url).await.map_err(|error| DownloadError::FromOtherHost(error.to_string()))
}
