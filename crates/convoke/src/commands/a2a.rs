//! `a2a card` and `a2a send`, which call any A2A agent directly. Nothing is recorded in the store.

use crate::arguments::{A2aCommand, RemoteAgentArgs, SendArgs};
use crate::context::{CommandContext, shell_flag};
use crate::exit::{CommandError, CommandResult, ErrorKind, ExitCode};
use crate::{input, output};
use convoke_a2a::{Content, Message, Origin, Part, RemoteAgent, Role};
use convoke_core::config::settings;
use convoke_core::data::text::listed;
use convoke_core::journal::remote::{RemotePhase, RemoteTaskHandle};
use convoke_core::{Millis, Secrets};
use serde_json::{Value, json};

const DEFAULT_TIMEOUT: Millis = Millis(300_000);

pub(crate) async fn a2a(context: &CommandContext, command: A2aCommand) -> CommandResult<ExitCode> {
    match command {
        A2aCommand::Card(remote_agent) => print_card(context, &remote_agent).await,
        A2aCommand::Send(args) => send(context, args).await,
    }
}

async fn print_card(context: &CommandContext, remote_agent: &RemoteAgentArgs) -> CommandResult<ExitCode> {
    let (agent, secrets) = find_agent(context, remote_agent)?;
    let (card, dialect) = agent
        .card(|card| (card.json.clone(), card.dialect))
        .await
        .map_err(|why| CommandError::setup(secrets.mask(format!("the agent {why}"))))?;
    if context.json {
        output::json(&card)?;
    } else {
        output::line(&format!("{card:#}"))?;
    }
    output::note(&format!("Convoke would speak {dialect}."));
    Ok(ExitCode::Success)
}

/// Returns a client for the agent, and the secrets to mask in whatever is printed about it.
fn find_agent(
    context: &CommandContext,
    RemoteAgentArgs { agent, token }: &RemoteAgentArgs,
) -> CommandResult<(RemoteAgent, Secrets)> {
    if agent.contains("://") {
        reqwest::Url::parse(agent)
            .map_err(|why| CommandError::usage(format!("the agent's URL is wrong: {why}")))?;
        let mut secrets = Secrets::default();
        if let Some(token) = token {
            secrets.add(token);
        }
        let peer = settings::RemoteAgentSettings {
            urls: vec![agent.clone()],
            token: token.clone(),
            timeout: DEFAULT_TIMEOUT,
            headers: Default::default(),
            allow: Vec::new(),
            ca: None,
            client_cert: None,
            unusable: None,
        };
        return Ok((RemoteAgent::new(peer), secrets));
    }
    let cluster = if context.file.exists() { context.load_cluster(None)? } else { Default::default() };
    let Some(peer) = cluster.peers.get(agent) else {
        return Err(CommandError::usage(format!(
            "`{agent}` is neither a URL with http:// or https:// nor a remote agent. The file's: {}",
            listed(cluster.peers.keys())
        )));
    };
    Ok((RemoteAgent::new(peer.clone()), cluster.secrets))
}

fn build_message(args: &SendArgs) -> CommandResult<Message> {
    let mut parts: Vec<Part> = Vec::new();
    if let Some(text) = &args.text {
        parts.push(Content::Text(input::text(text)?).into());
    }
    if let Some(data) = &args.data {
        parts.push(Content::Data(input::json(data, "`--data`")?).into());
    }
    for path in &args.attach {
        let file = input::attachment(path)?;
        parts.push(Part {
            content: Content::Raw(file.bytes),
            filename: Some(file.name),
            media_type: Some(file.media_type),
        });
    }
    let id = format!("{:032x}", fastrand::u128(..));
    Ok(Message { context_id: args.context.clone(), ..Message::new(id, Role::User, parts) })
}

async fn send(context: &CommandContext, args: SendArgs) -> CommandResult<ExitCode> {
    let (agent, secrets) = find_agent(context, &args.remote_agent)?;
    let message = build_message(&args)?;
    let agent_error =
        |why: String| CommandError::new(ErrorKind::Remote, secrets.mask(format!("the agent {why}")));
    let mut continued_task = None;
    if let Some(task) = args.task {
        // Fetching the task notes its current question, so that it is not mistaken for a new one afterwards.
        let handle = RemoteTaskHandle { task: Some(task), ..RemoteTaskHandle::default() };
        let reply = agent.get(&handle).await.map_err(|error| agent_error(error.to_string()))?;
        continued_task = Some(reply.handle);
    }

    let timeout = args.timeout.unwrap_or(agent.settings().timeout);
    let deadline = tokio::time::Instant::now() + timeout.into();
    let origin = Origin::default();
    let mut reply = tokio::time::timeout_at(deadline, agent.send(message, continued_task.as_ref(), &origin))
        .await
        .map_err(|_| agent_error(format!("gave no reply within {timeout}, and may have taken the message")))?
        .map_err(|error| agent_error(error.to_string()))?;
    if !reply.task.status.state.is_settled() {
        let handle = reply.handle;
        let on_retry = |why: &str| output::note(&secrets.mask(format!("The agent {why}. Trying again.")));
        let Ok(followed) = tokio::time::timeout_at(deadline, agent.follow(&handle, &on_retry)).await else {
            if let Err(error) = agent.cancel(&handle).await {
                tracing::debug!(error = secrets.mask(error.to_string()), "cannot cancel the remote task");
            }
            return Err(agent_error(format!(
                "did not finish within {timeout}, and was told to cancel. Raise `--timeout`"
            )));
        };
        reply = followed.map_err(|error| agent_error(error.to_string()))?;
    }

    let (handle, phase, blobs) = convoke_runtime::read_remote_task(&agent, reply, &secrets).await;
    let mut report = json!({
        "task": handle.task,
        "context": handle.context,
        "state": "failed",
        "output": null,
        "question": null,
        "error": null,
        "files": [],
    });
    let exit_code = match phase {
        RemotePhase::Completed { output, files } => {
            if let Some(folder) = &args.out {
                for (file, (_, bytes)) in files.iter().zip(&blobs) {
                    output::write_file_and_note(&folder.join(&file.name), bytes)?;
                }
            }
            report["state"] = "completed".into();
            report["output"] = Value::clone(&output);
            report["files"] = files.iter().map(|file| file.name.as_str()).collect();
            if !context.json {
                output::value(&output)?;
            }
            ExitCode::Success
        }
        RemotePhase::Asking { question, .. } => {
            output::note(&format!(
                "It asks: {question}\nTo answer, send again with{}",
                shell_flag("--task", handle.task.as_ref())
            ));
            report["state"] = "input_required".into();
            report["question"] = question.into();
            ExitCode::Waiting
        }
        RemotePhase::Ended { why } => {
            output::note(&format!("error: the agent {why}"));
            report["error"] = json!({"kind": "remote", "message": why});
            ExitCode::Failed
        }
        RemotePhase::Working => return Err(agent_error("is still at work".into())),
    };
    if context.json {
        output::json(&report)?;
    }
    Ok(exit_code)
}
