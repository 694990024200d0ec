//! `eval add`, which writes a run down as a test case.

use super::{folder_of, read_suite};
use crate::arguments::AddCaseArgs;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted, one_line};
use convoke_core::config::tool::{Catalog, Rule};
use convoke_core::data::value::to_text;
use convoke_core::journal::remote::{RemotePhase, send_tool};
use convoke_core::{Event, FileRef, Request, RunId};
use convoke_spec::cases::CASES_FILE;
use convoke_store::{EventType, Record, Store, ThreadKey};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

/// A case gets no more of the thread's earlier turns than this.
const MAX_TURNS: u32 = 100;

pub(super) async fn add(context: &CommandContext, args: AddCaseArgs) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.run(&store.find(&args.run).await?).await?;
    let path = args.into.unwrap_or_else(|| context.file.with_file_name(CASES_FILE));
    let journal = store.events(&run.run, 0).await?;
    let (_, catalog) = store.definitions_of_run(&run.run).await?;
    let name = args.name.unwrap_or_else(|| one_line(&to_text(&run.input), 60));
    let request = request_of(store, &run.run).await?;
    let turns = earlier_turns(store, &run.run, &request, folder_of(&path)).await?;
    let attach = save_attachments(store, &run.run, &request, folder_of(&path)).await?;
    let mocks = recorded_results(&journal, &catalog);

    // Each value is written as JSON, which is also YAML.
    let mut lines = vec![format!("- name: {}", json!(name)), format!("  to: {}", json!(run.to))];
    lines.extend(list("turns", &turns));
    lines.push(format!("  input: {}", run.input));
    lines.extend(list("attach", &attach));
    lines.extend(list("mocks", &mocks));
    lines.extend(list("judge", &args.judge));
    lines.extend(["  expect:".into(), "    state: completed".into()]);
    lines.extend(list("contains", &args.contains).into_iter().map(|line| format!("  {line}")));
    append_case(&path, &lines)?;

    if context.json {
        return output::json(&json!({"file": path, "case": name})).map(|()| ExitCode::Success);
    }
    let parts = [
        counted(turns.len(), "earlier turn"),
        counted(attach.len(), "attachment"),
        counted(mocks.len(), "recorded result"),
    ];
    output::line(&format!("Added \"{name}\" to {}, with {}.", path.display(), parts.join(", ")))?;
    output::note("It holds what people and tools said. Read it before you share it.");
    if journal.iter().any(|record| matches!(record.event, Event::MessageReceived { .. })) {
        output::note("The messages that the run was sent while it worked are not in the case.");
    }
    if !run.not_sent.is_empty() {
        output::note(
            "Some of the run's writes were not sent, so they have no result. If a step needs one, add it under `mocks`.",
        );
    }
    if args.judge.is_empty() && args.contains.is_empty() {
        output::note(
            "So far it expects only that the run completes. Say what a good answer has, under `expect` or `judge`.",
        );
    }
    Ok(ExitCode::Success)
}

fn list(key: &str, items: &[impl serde::Serialize]) -> Vec<String> {
    let heading = (!items.is_empty()).then(|| format!("  {key}:"));
    heading.into_iter().chain(items.iter().map(|item| format!("    - {}", json!(item)))).collect()
}

async fn request_of(store: &Store, run: &RunId) -> CommandResult<Arc<Request>> {
    match store.events_of_types(run, &[EventType::RunStarted]).await?.pop().map(|record| record.event) {
        Some(Event::RunStarted { request }) => Ok(request),
        _ => Err(convoke_store::Error::Damaged(format!("run {run} has no beginning")).into()),
    }
}

/// The turns that the request brought from elsewhere. Before store format 3, `earlier` was a copy of the thread's other runs.
fn imported_turns(request: &Request) -> impl Iterator<Item = Value> {
    let earlier = if request.history.is_some() { &request.earlier[..] } else { &[] };
    earlier.iter().map(|turn| json!({"input": turn.request, "answer": to_text(&turn.answer)}))
}

async fn earlier_turns(
    store: &Store,
    run: &RunId,
    request: &Request,
    folder: &Path,
) -> CommandResult<Vec<Value>> {
    let thread = store.thread(ThreadKey::of(run, request), Some(run.to_string()), MAX_TURNS).await?;
    let mut turns = Vec::new();
    for own in thread.iter().flat_map(|thread| &thread.runs) {
        let request = request_of(store, &own.run).await?;
        turns.extend(imported_turns(&request));
        let answer = if own.output.is_null() {
            format!("[This turn was {}.]", own.state).into()
        } else {
            Value::clone(&own.output)
        };
        let mut turn = json!({"input": own.input, "answer": answer});
        let attach = save_attachments(store, &own.run, &request, folder).await?;
        if !attach.is_empty() {
            turn["attach"] = attach.into();
        }
        turns.push(turn);
    }
    turns.extend(imported_turns(request));
    Ok(turns)
}

/// Writes the request's files below `folder`, and returns their paths from there.
async fn save_attachments(
    store: &Store,
    run: &RunId,
    request: &Request,
    folder: &Path,
) -> CommandResult<Vec<String>> {
    let mut paths = Vec::new();
    for (number, FileRef { file, name, .. }) in
        (1..).zip(request.attachments.iter().map(|attachment| &attachment.value))
    {
        // A file's name comes from its sender, and must not lead out of the folder.
        let name = Path::new(name).file_name().map_or("file".into(), |name| name.to_string_lossy());
        let path = format!("files/{run}-{number}/{name}");
        let bytes = store
            .blob(run, file)
            .await?
            .ok_or_else(|| convoke_store::Error::Damaged(format!("the attachment {name} is missing")))?;
        output::write_file(&folder.join(&path), &bytes)?;
        paths.push(path);
    }
    Ok(paths)
}

/// Tools in the workspace are left out, since the case must really make its files. So are results that hold files.
fn recorded_results(journal: &[Record], catalog: &Catalog) -> Vec<Value> {
    let mut started = HashMap::new();
    let mut mocks = Vec::new();
    for Record { task, agent, event, .. } in journal {
        match event {
            Event::CallStarted { call, tool, args, rule, .. }
            | Event::CallMocked { call, tool, args, rule, .. } => {
                let is_repeated_read = call.is_for_changes() && *rule == Rule::Read;
                if catalog.get(tool).is_some_and(|tool| !tool.in_workspace) && !is_repeated_read {
                    started.insert((task, call), json!({"tool": tool.to_string(), "args": args}));
                }
            }
            Event::CallEnded { call, value, error, .. } if FileRef::within(value).is_empty() => {
                let Some(mut mock) = started.remove(&(task, call)) else { continue };
                match error {
                    Some(error) => mock["error"] = json!(error),
                    None => mock["result"] = json!(value),
                }
                mocks.push(mock);
            }
            Event::RemoteMoved { phase: RemotePhase::Completed { output, .. }, .. } => {
                mocks.push(json!({"tool": send_tool(agent).to_string(), "result": output}));
            }
            _ => {}
        }
    }
    mocks
}

/// Adds the lines at the file's end, indented like its other cases. The file changes only if it then has one more case.
fn append_case(path: &Path, lines: &[String]) -> CommandResult<()> {
    let unusable = |why: &dyn std::fmt::Display| {
        CommandError::usage(format!(
            "cannot add a case to {}: {why}. Name another file with `--into`",
            path.display()
        ))
    };
    let (old, count) = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => (String::new(), 0),
        Err(error) => return Err(unusable(&error)),
        Ok(text) => (text, read_suite(path)?.cases.len()),
    };
    let has_key =
        old.lines().any(|line| line.trim_start_matches('\u{feff}').to_lowercase().starts_with("cases"));
    let indents = old.lines().filter_map(|line| line.split_once("- ")).map(|(indent, _)| indent);
    let indent =
        indents.filter(|indent| indent.trim().is_empty()).min_by_key(|indent| indent.len()).unwrap_or("  ");
    let line_end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let mut text =
        if old.is_empty() || old.ends_with('\n') { old.clone() } else { format!("{old}{line_end}") };
    text.extend([if has_key { "" } else { "cases:" }, line_end]);
    text.extend(lines.iter().flat_map(|line| [indent, line, line_end]));

    std::fs::create_dir_all(folder_of(path)).map_err(|error| unusable(&error))?;
    let draft = tempfile::NamedTempFile::new_in(folder_of(path)).map_err(|error| unusable(&error))?;
    std::fs::write(draft.path(), &text).map_err(|error| unusable(&error))?;
    if !read_suite(draft.path()).is_ok_and(|suite| suite.cases.len() == count + 1) {
        return Err(unusable(&"it does not end with its list of `cases`, one below the other"));
    }
    output::write_file(path, text.as_bytes())
}
