//! The run and inbox commands under `--server`. They print what they print without it.

use super::{inbox, records, run};
use crate::arguments::{Command, Request, Working};
use crate::attendant::Keyboard;
use crate::client::Client;
use crate::display::{Display, items};
use crate::exit::{Exit, Outcome, Trouble};
use crate::place::Place;
use crate::{input, output};
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::State;
use convoke_core::inbox::Ruling;
use convoke_core::text::is_inner_path;
use convoke_store::{Item, Record, Run, TaskRow};
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::path::Path;

struct Remote<'a> {
    place: &'a Place,
    client: &'a Client,
}

pub(crate) async fn perform(command: Command, place: &Place, client: &Client) -> Outcome<Exit> {
    let remote = Remote { place, client };
    match command {
        Command::Run(Request { working: Working { model: Some(_), .. }, .. })
        | Command::Resume { working: Working { model: Some(_), .. }, .. }
        | Command::Retry { working: Working { model: Some(_), .. }, .. } => {
            return Err(Trouble::usage("a server chooses its own models. Give `--model` to `convoke serve`"));
        }
        Command::Run(request) => return remote.run(request).await,
        Command::Resume { run: Some(run), working } => {
            return remote
                .see_through(client.get(&["runs", &remote.find(&run).await?], &[]).await?, &working, None)
                .await;
        }
        Command::Resume { run: None, .. } => {
            return Err(Trouble::usage("a server carries its runs on by itself. Name one to wait for it"));
        }
        Command::Retry { run, step, working } => {
            let run =
                client.post(&["runs", &remote.find(&run).await?, "retry"], json!({"step": step})).await?;
            return remote.see_through(run, &working, None).await;
        }
        Command::Cancel { run } => run::print_canceled(
            place,
            &client.post(&["runs", &remote.find(&run).await?, "cancel"], json!({})).await?,
        )?,
        Command::Runs { state, thread, limit } => {
            let filter = [
                ("state", state.map(|state| state.to_string()).unwrap_or_default()),
                ("thread", thread.unwrap_or_default()),
            ];
            let mut runs: Vec<Run> = Vec::new();
            while runs.len() < limit as usize {
                let page = [
                    ("limit", (limit as usize - runs.len()).min(1_000).to_string()),
                    ("before", runs.last().map(|run| run.run.to_string()).unwrap_or_default()),
                ];
                match client.get::<Vec<Run>>(&["runs"], &[filter.clone(), page].concat()).await? {
                    more if more.is_empty() => break,
                    more => runs.extend(more),
                }
            }
            records::print_runs(place, &runs, limit)?;
        }
        Command::Show { graph: true, .. } => {
            return Err(Trouble::usage("`--graph` reads the store. A server shows the graph in its console"));
        }
        Command::Show { run, out, .. } => {
            let id = remote.find(&run).await?;
            let (run, tasks): (Run, Vec<TaskRow>) =
                (client.get(&["runs", &id], &[]).await?, client.get(&["runs", &id, "tasks"], &[]).await?);
            remote.write_artifacts(&run, out.as_deref()).await?;
            records::print_run(place, &run, &tasks, None)?;
        }
        Command::Events { run, follow, mut after } => {
            let run = remote.find(&run).await?;
            loop {
                let is_last = !follow || client.get::<Run>(&["runs", &run], &[]).await?.state.is_final();
                let mut events = client.events(&run, after, follow).await?;
                while let Some((seq, event)) = events.next().await {
                    after = seq;
                    output::line(&event)?;
                }
                if is_last {
                    break;
                }
            }
        }
        Command::Inbox { run: None } => {
            inbox::print_items(place, &client.get::<Vec<Item>>(&["inbox"], &[]).await?)?
        }
        Command::Inbox { run: Some(run) } => inbox::print_items(
            place,
            &client.get::<Run>(&["runs", &remote.find(&run).await?], &[]).await?.inbox,
        )?,
        Command::Approve { id, args } => {
            let args = args.map(|args| input::json(&input::text(&args)?, "`--args`")).transpose()?;
            remote.print_decided(&remote.decide(&id, Ruling::Approved { args }).await?)?;
        }
        Command::Reject { id, reason } => {
            remote.print_decided(&remote.decide(&id, Ruling::Rejected { reason }).await?)?
        }
        Command::Answer { id, text } => remote.print_decided(
            &remote.decide(&id, Ruling::Answered { answer: input::text(&text)?.into() }).await?,
        )?,
        Command::Emit { name, payload } => {
            let heard: Value = client
                .post(&["events", name.trim()], input::json(&input::text(&payload)?, "the payload")?)
                .await?;
            if place.json { output::json(&heard)? } else { output::note("Recorded.") }
        }
        _ => {
            return Err(Trouble::usage(
                "`--server` goes with run, resume, retry, cancel, runs, show, events, inbox, approve, \
                 reject, answer and emit",
            ));
        }
    }
    Ok(Exit::Done)
}

impl Remote<'_> {
    async fn find(&self, name: &str) -> Outcome<String> {
        if !name.trim().eq_ignore_ascii_case("last") {
            return Ok(name.trim().into());
        }
        let newest = self.client.get::<Vec<Run>>(&["runs"], &[("limit", "1".into())]).await?.pop();
        newest.map(|run| run.run.to_string()).ok_or_else(|| Trouble::refused("there is no run yet"))
    }

    async fn run(&self, Request { input, to, key, thread, attach, working }: Request) -> Outcome<Exit> {
        let file = |path: &_| {
            input::attachment(Path::new(path)).map(|file| {
                json!({
                    "name": file.name,
                    "media_type": file.media_type,
                    "base64": BASE64_STANDARD.encode(file.bytes),
                })
            })
        };
        let (input, attachments) = (
            input.as_deref().map(input::text).transpose()?,
            attach.iter().map(file).collect::<Outcome<Vec<_>>>()?,
        );
        let request = self
            .client
            .request(Method::POST, &["runs"], &[])
            .json(&json!({"input": input, "to": to, "thread": thread, "attachments": attachments}));
        let request =
            key.iter().fold(request, |request, key| request.header("idempotency-key", key.as_bytes()));
        self.see_through(self.client.read(request).await?, &working, Some(0)).await
    }

    async fn decide(&self, id: &str, ruling: Ruling) -> Outcome<Run> {
        let (verb, body) = match ruling {
            Ruling::Approved { args: None } => ("approve", json!({})),
            Ruling::Approved { args } => ("approve", json!({"args": args})),
            Ruling::Answered { answer } => ("answer", json!({"answer": answer})),
            Ruling::Rejected { reason } => ("reject", json!({"reason": reason})),
            Ruling::Expired | Ruling::Withdrawn => ("reject", json!({})),
        };
        self.client.post(&["inbox", id.trim(), verb], body).await
    }

    fn print_decided(&self, run: &Run) -> Outcome<()> {
        if self.place.json {
            return output::json(run);
        }
        output::note(&format!(
            "Recorded. To wait for the run: {}",
            self.place.suggest(&format!("resume {}", run.run))
        ));
        Ok(())
    }

    /// The run goes on at the server whatever becomes of this command. Progress is shown from the event
    /// `after`, or else from now.
    async fn see_through(&self, run: Run, working: &Working, after: Option<i64>) -> Outcome<Exit> {
        let advice = format!(
            "The run is kept. To wait for it: {}",
            self.place.suggest(&format!("resume {}", run.run))
        );
        self.attend(run, working, after).await.map_err(|trouble| match trouble {
            Trouble::Message(exit, kind, why) => Trouble::Message(exit, kind, format!("{why}. {advice}")),
            other => other,
        })
    }

    async fn attend(&self, mut run: Run, working: &Working, mut after: Option<i64>) -> Outcome<Exit> {
        let (id, display, mut keyboard) =
            (run.run.to_string(), Display::start(working.quiet, false), Keyboard::default());
        let attended = !working.no_wait && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        if after.is_none() {
            display.show_earlier(&self.client.get::<Vec<TaskRow>>(&["runs", &id, "tasks"], &[]).await?);
        }
        loop {
            let mut events = self.client.events(&id, after.unwrap_or(0), false).await?;
            let is_shown = after.is_some();
            while let Some((seq, event)) = events.next().await {
                after = Some(seq);
                serde_json::from_str::<Record>(&event)
                    .iter()
                    .filter(|_| is_shown)
                    .for_each(|record| display.record(record));
            }
            let ruling =
                match (run.inbox.iter().find(|item| working.yes && item.ask.is_routine()), run.inbox.first())
                {
                    _ if run.state.is_final() || working.no_wait && run.state == State::WaitingEvent => break,
                    (Some(item), _) => Some((item, Ruling::Approved { args: None })),
                    (_, Some(item)) if attended => {
                        let _paused = display.pause();
                        output::note(&format!("\n{}", items::describe(item)));
                        let Some(ruling) = keyboard.ruling(&item.ask).await else { break };
                        Some((item, ruling))
                    }
                    _ if run.state == State::InputRequired => break,
                    _ => None,
                };
            if let Some((item, ruling)) = ruling {
                match self.decide(item.id.as_str(), ruling).await {
                    Err(Trouble::Message(.., why)) if attended && !working.yes => output::note(&why),
                    decided => drop(decided?),
                }
            }
            run = self.client.get(&["runs", &id], &[("wait", "0.5".into())]).await?;
        }
        display.finish();
        self.write_artifacts(&run, working.out.as_deref()).await?;
        let exit = run::print_standing(self.place, working, &run, false);
        let read_artifact = async |name: &str| self.client.bytes(&["runs", &id, "artifacts", name]).await;
        run::print_result(self.place, working, &run, read_artifact).await?;
        Ok(exit)
    }

    async fn write_artifacts(&self, run: &Run, folder: Option<&Path>) -> Outcome<()> {
        for (artifact, folder) in
            run.artifacts.iter().filter(|artifact| is_inner_path(&artifact.name)).zip(folder.iter().cycle())
        {
            let bytes = self.client.bytes(&["runs", run.run.as_str(), "artifacts", &artifact.name]).await?;
            records::write_file(&folder.join(&artifact.name), &bytes).map_err(Trouble::failed)?;
        }
        Ok(())
    }
}
