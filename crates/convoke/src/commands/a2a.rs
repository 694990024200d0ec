//! `a2a card` and `a2a send`: any agent, with nothing journalled.

use super::records::write_file;
use crate::arguments::{A2a, Letter, Peer};
use crate::exit::{Exit, Outcome, Trouble};
use crate::place::{Place, flag};
use crate::{input, output};
use convoke_a2a::{Agent, Content, Message, Origin, Part, Role};
use convoke_core::remote::{Handle, Phase};
use convoke_core::text::listed;
use convoke_core::{Millis, Secrets, settings};
use serde_json::{Value, json};

pub(crate) async fn a2a(place: &Place, command: A2a) -> Outcome<Exit> {
    match command {
        A2a::Card(peer) => {
            let (agent, secrets) = find(place, &peer)?;
            let card = agent.card(|card| (card.json.clone(), card.dialect)).await;
            let (card, dialect) =
                card.map_err(|why| Trouble::failed(secrets.mask(format!("the agent {why}"))))?;
            if place.json { output::json(&card) } else { output::line(&format!("{card:#}")) }?;
            output::note(&format!("Convoke would speak {dialect}."));
            Ok(Exit::Done)
        }
        A2a::Send(letter) => send(place, letter).await,
    }
}

fn find(place: &Place, Peer { agent, token }: &Peer) -> Outcome<(Agent, Secrets)> {
    if agent.contains("://") {
        reqwest::Url::parse(agent)
            .map_err(|why| Trouble::usage(format!("the agent's URL is wrong: {why}")))?;
        let (mut secrets, (headers, allow, ca, client_cert, unusable)) =
            (Secrets::default(), Default::default());
        token.iter().for_each(|token| secrets.add(token));
        let peer = settings::Peer {
            urls: vec![agent.clone()],
            token: token.clone(),
            timeout: Millis(300_000),
            headers,
            allow,
            ca,
            client_cert,
            unusable,
        };
        return Ok((Agent::new(peer), secrets));
    }
    let cluster = if place.file.exists() { place.cluster(None)? } else { Default::default() };
    let unknown = || {
        Trouble::usage(format!(
            "`{agent}` is neither a URL with http:// or https:// nor a remote agent. The file's: {}",
            listed(cluster.peers.keys())
        ))
    };
    Ok((Agent::new(cluster.peers.get(agent).ok_or_else(unknown)?.clone()), cluster.secrets))
}

async fn send(place: &Place, letter: Letter) -> Outcome<Exit> {
    let (agent, secrets) = find(place, &letter.peer)?;
    let mut parts: Vec<Part> = Vec::from_iter(
        letter.text.as_deref().map(input::text).transpose()?.map(|text| Content::Text(text).into()),
    );
    parts.extend(
        letter
            .data
            .map(|data| input::json(&input::text(&data)?, "`--data`"))
            .transpose()?
            .map(|data| Content::Data(data).into()),
    );
    for path in &letter.attach {
        let file = input::attachment(path)?;
        parts.push(Part {
            content: Content::Raw(file.bytes),
            filename: Some(file.name),
            media_type: Some(file.media_type),
        });
    }
    let message = Message {
        context_id: letter.context.clone(),
        ..Message::new(format!("{:032x}", fastrand::u128(..)), Role::User, parts)
    };
    let failed =
        |why: String| Trouble::Message(Exit::Failed, "remote", secrets.mask(format!("the agent {why}")));
    let follows = match letter.task {
        // This notes its present question, so that it is not taken for a new one.
        Some(task) => Some(
            agent
                .get(&Handle { task: Some(task), ..Handle::default() })
                .await
                .map_err(|trouble| failed(trouble.to_string()))?
                .handle,
        ),
        None => None,
    };
    let patience = letter.timeout.unwrap_or(agent.settings().timeout);
    let deadline = tokio::time::Instant::now() + patience.into();
    let sent =
        tokio::time::timeout_at(deadline, agent.send(message, follows.as_ref(), &Origin::default())).await;
    let sent =
        sent.map_err(|_| failed(format!("gave no reply within {patience}, and may have taken the message")))?;
    let mut reply = sent.map_err(|trouble| failed(trouble.to_string()))?;
    if !reply.task.status.state.is_settled() {
        let handle = reply.handle;
        let setback = |why: &str| output::note(&secrets.mask(format!("The agent {why}. Trying again.")));
        let Ok(followed) = tokio::time::timeout_at(deadline, agent.follow(&handle, &setback)).await else {
            drop(agent.cancel(&handle).await);
            return Err(failed(format!(
                "did not finish within {patience}, and was told to cancel. Raise `--timeout`"
            )));
        };
        reply = followed.map_err(|trouble| failed(trouble.to_string()))?;
    }
    let (handle, phase, blobs) = convoke_runtime::read_reply(&agent, reply, &secrets).await;
    let mut report = json!({
        "task": handle.task,
        "context": handle.context,
        "state": "failed",
        "output": null,
        "question": null,
        "error": null,
        "files": [],
    });
    let exit = match phase {
        Phase::Completed { output, files } => {
            for ((file, (_, bytes)), folder) in files.iter().zip(&blobs).zip(letter.out.iter().cycle()) {
                write_file(&folder.join(&file.name), bytes).map_err(Trouble::failed)?;
            }
            (report["state"], report["output"]) = ("completed".into(), Value::clone(&output));
            report["files"] = files.iter().map(|file| file.name.as_str()).collect();
            if !place.json {
                output::result(&output)?;
            }
            Exit::Done
        }
        Phase::Asking { question, .. } => {
            output::note(&format!(
                "It asks: {question}\nTo answer, send again with{}",
                flag("--task", handle.task.as_ref())
            ));
            (report["state"], report["question"]) = ("input_required".into(), question.into());
            Exit::Waiting
        }
        Phase::Ended { why } => {
            output::note(&format!("error: the agent {why}"));
            report["error"] = json!({"kind": "remote", "message": why});
            Exit::Failed
        }
        Phase::Working => return Err(failed("is still at work".into())),
    };
    if place.json {
        output::json(&report)?;
    }
    Ok(exit)
}
