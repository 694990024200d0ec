//! Builds the prompt for an agent's next turn. From one turn to the next, the prompt normally grows only at its
//! end, so that providers can cache it. Earlier parts change when the offered tools change, when turns are
//! summarised, or when old images are left out.

use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::{Agent, RequiredUse, Skill};
use crate::config::skill_package::folder_name;
use crate::data::file::{Attachment, FileRef};
use crate::data::schema::Schema;
use crate::data::template::{Scope, render_prompt};
use crate::data::text;
use crate::data::value::to_text;
use crate::decision_context::DecisionContext;
use crate::journal::assignment::{Assignment, Role};
use crate::journal::needs::{ShownNeeds, ShownOutput};
use crate::prompt::{Message, Prompt, ToolResult};
use crate::prompt_files;
use crate::prompting::context::AgentContext;
use crate::prompting::thread::{describe_attachment, user_message};
use crate::prompting::view::{REQUEST_HANDLE, attached_texts, input_texts};
use crate::prompting::window::Room;
use crate::task::Task;
use crate::task::transcript::Entry;
use indexmap::IndexMap;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

/// Only the latest images are sent. Their values stay in the text.
const MAX_IMAGES: usize = 16;

/// How many of the passages that its inputs cite an agent is shown.
const MAX_PASSAGES: usize = 30;

/// How many of a skill's files are named to the model.
const MAX_SKILL_FILES: usize = 60;

/// The prefix of the handles by which a reviewer reads the tool results of the task under review.
pub(crate) const AUTHOR_PREFIX: &str = "author.";

pub(crate) fn build_prompt(
    task: &Task,
    agent: &Agent,
    context: &AgentContext,
    decision_context: &DecisionContext,
) -> Prompt {
    Prompt {
        system: system_message(task, agent, context, decision_context),
        messages: with_latest_images(conversation(task, context, decision_context)),
        blobs: HashMap::new(),
        tools: context.tool_specs(),
        facts: Arc::new(context.facts(task)),
        required_tool: context.must_finish(task).then(|| BuiltinTool::Finish.name().into()),
    }
}

/// Turns the transcript into messages. Its summary replaces the entries that it covers, except assignments and
/// people's messages.
fn conversation(task: &Task, context: &AgentContext, decision_context: &DecisionContext) -> Vec<Message> {
    let transcript = &task.agent.transcript;
    let window = context.window;
    let summarised = transcript.summarised_entries();
    let mut first = 0;
    if decision_context.only_new_messages && window.is_unbounded() && summarised == 0 {
        first = transcript.entries.iter().rposition(|entry| matches!(entry, Entry::Reply(_))).unwrap_or(0);
    }
    let mut messages = if first == 0 { context.thread.messages(window) } else { Vec::new() };
    for (position, entry) in transcript.entries.iter().enumerate().skip(first) {
        match entry {
            Entry::Assignment(assignment) => {
                let is_change = position > 0;
                let needs = assignment.needs.shown(&assignment.hidden.in_needs);
                let mut files: Vec<FileRef> = Vec::new();
                if !is_change {
                    files.extend(
                        context.view.request.attachments.iter().map(|attachment| attachment.value.clone()),
                    );
                }
                let in_inputs =
                    assignment.args.iter().flat_map(FileRef::within).chain(needs.files.iter().cloned());
                let not_attached: Vec<_> = in_inputs.filter(|file| !files.contains(file)).collect();
                files.extend(not_attached);
                let text =
                    assignment_message(assignment, &needs, is_change, &transcript.summarised_needs, context);
                messages.push(Message::User(text));
                messages.extend(images(files));
            }
            Entry::Message { message, follows_answer } => {
                let mut attachments = message.attachments.clone();
                let room = window.room_for(attached_texts(&message.attachments));
                for attachment in &mut attachments {
                    attachment.text = shown_text(attachment, room);
                }
                messages.extend(user_message(&to_text(&message.input), &attachments, *follows_answer));
            }
            _ if position < summarised => {}
            Entry::Note(text) => messages.push(Message::User(text.clone())),
            Entry::Reply(reply) => messages.push(Message::Assistant(reply.clone())),
            Entry::Results(turn, results) => {
                let files = results.iter().flat_map(|result| result.files.clone()).collect();
                let results = window.fit_results(*turn, results);
                messages.push(Message::Results(if context.has(BuiltinTool::Chart) {
                    with_handles(*turn, &results)
                } else {
                    results
                }));
                messages.extend(images(files));
            }
        }
        if position + 1 == summarised
            && let Some(summary) = &transcript.summary
        {
            messages.push(Message::User(window.summary_message(task, summary, decision_context)));
        }
    }
    messages
}

/// `chart` takes its data by handle, so its agent is told the handle of every tool's result.
fn with_handles(turn: u64, results: &[ToolResult]) -> Arc<[ToolResult]> {
    let named = |(position, result): (usize, &ToolResult)| {
        let mut result = result.clone();
        if !result.is_error && BuiltinTool::named(&result.name).is_none() {
            result.text += &format!("\n[Handle: {turn}.{position}]");
        }
        result
    };
    (1..).zip(results).map(named).collect()
}

fn images(mut files: Vec<FileRef>) -> Option<Message> {
    files.retain(FileRef::is_image);
    if files.is_empty() { None } else { Some(Message::Images(files)) }
}

/// An attachment's text, or a preview if it is long.
fn shown_text(attachment: &Attachment, room: Room) -> Option<String> {
    let text = attachment.text.as_ref()?;
    Some(room.preview(text, &attachment_handle(attachment)).unwrap_or_else(|| text.clone()))
}

/// Names the images that there is no room for, so that the model does not answer as if it had seen them.
fn with_latest_images(messages: Vec<Message>) -> Vec<Message> {
    let mut room = MAX_IMAGES;
    let mut newest_first = Vec::with_capacity(messages.len());
    for mut message in messages.into_iter().rev() {
        if let Message::Images(images) = &mut message {
            let unseen = images.split_off(room.min(images.len()));
            room -= images.len();
            if !unseen.is_empty() {
                let names = text::listed(unseen.iter().map(|image| &image.name));
                newest_first
                    .push(Message::User(format!("[Only {MAX_IMAGES} images are shown, and not {names}.]")));
            }
        }
        newest_first.push(message);
    }
    newest_first.reverse();
    newest_first
}

fn system_message(
    task: &Task,
    agent: &Agent,
    context: &AgentContext,
    decision_context: &DecisionContext,
) -> String {
    let definitions = decision_context.stored_definitions;
    let mut delegates = Vec::new();
    if context.has(BuiltinTool::Plan) {
        for name in &agent.delegates {
            // A router finds each delegate's input in the schema of `plan`.
            let input = if agent.route { None } else { context.delegate_input(name).map(Schema::json) };
            let description =
                match (definitions.description_of(name), decision_context.catalog.agents.get(name)) {
                    ("", Some(card)) => card.description.as_str(),
                    (own, _) => own,
                };
            delegates.push(json!({"name": name, "description": description, "input": input}));
        }
    }
    let is_searched = context.has(BuiltinTool::FindSkills);
    let mut listed_skills = Vec::new();
    if !is_searched {
        for name in &agent.skills {
            if let Some(skill) = definitions.skills.get(name) {
                listed_skills.push(json!({"name": name, "description": skill.description}));
            }
        }
    }
    let preloaded = definitions.with_dependencies(agent.preload.iter().map(String::as_str));
    let preloaded =
        if preloaded.is_empty() { None } else { Some(skill_instructions(&preloaded, true, context)) };
    let app_instructions =
        if task.id.is_root() { decision_context.request.instructions.as_deref() } else { None };
    let scope = Scope::default()
        .with("instructions", &agent.instructions.trim())
        .with("constraints", &definitions.constraints.as_deref().map(str::trim))
        .with("app_instructions", &app_instructions)
        .with("delegates", &delegates)
        .with("skills", &listed_skills)
        .with("searched", &is_searched.then_some(agent.skills.len()))
        .with("preloaded", &preloaded)
        .with(
            "cites",
            &(context.is_worker
                && !agent.route
                && task.assignment.work.name().is_some_and(|name| definitions.citing.contains(name))),
        )
        .with("today", &decision_context.request.today)
        .with("duties", &context.required_uses().map(RequiredUse::label).collect::<Vec<_>>());
    render_prompt(prompt_files::SYSTEM_MESSAGE, scope)
}

/// The instructions of these skills, and the names of their files.
pub(crate) fn skill_instructions(
    skills: &IndexMap<&str, &Skill>,
    named: bool,
    context: &AgentContext,
) -> String {
    let shown = skills.iter().map(|(name, skill)| {
        json!({
            "name": name,
            "body": skill.body,
            "files": skill.files.keys().take(MAX_SKILL_FILES).collect::<Vec<_>>(),
            "more": skill.files.len().saturating_sub(MAX_SKILL_FILES),
            "folder": (skill.package.is_some() && context.has_shell()).then(|| folder_name(name)),
            "scripts": skill.scripts().next().is_some() && context.may_run_scripts(),
        })
    });
    let scope = Scope::default().with("skills", &shown.collect::<Vec<_>>()).with("named", &named);
    render_prompt(prompt_files::SKILL_INSTRUCTIONS, scope)
}

/// The user message that states the task and its inputs. `changed` says that it replaces an earlier one.
fn assignment_message(
    assignment: &Assignment,
    needs: &ShownNeeds,
    changed: bool,
    summaries: &HashMap<String, String>,
    context: &AgentContext,
) -> String {
    let view = &context.view;
    let run = &*view.request;
    let request = &run.input;
    let request_text = to_text(request);
    let repeats_request = request.is_null()
        || assignment.args.as_ref() == Some(request)
        || assignment.text.as_ref().is_some_and(|text| text.contains(&*request_text));
    let room = context.window.room_for(input_texts(&run.attachments, needs));
    // A step's search result has its passages' text already.
    let is_shown =
        |id: &str| needs.outputs.values().any(|output| output.text.contains(&format!("\"id\":\"{id}\"")));
    let passages: Vec<_> =
        assignment.passages.iter().filter(|passage| !is_shown(&passage.id)).take(MAX_PASSAGES).collect();
    let needs = needs.outputs.iter().map(|(step, ShownOutput { text: output, .. })| {
        let summary = summaries.get(step).filter(|summary| !summary.trim().is_empty()).map(|summary| {
            format!(
                "{summary}\
                \n[A summary of {} characters. Call read_result with handle \"{step}\" for the whole.]",
                output.chars().count()
            )
        });
        json!({
            "step": step,
            "output": summary.or_else(|| room.preview(output, step)).as_ref().unwrap_or(output),
        })
    });
    // The attachments and the thread are shown only with the first assignment.
    let attachments = if changed { &[][..] } else { &run.attachments[..] };
    let attachments = attachments
        .iter()
        .map(|attachment| describe_attachment(&attachment.value, shown_text(attachment, room).as_deref()));
    let item = assignment.item.as_ref().filter(|item| assignment.args.as_ref() != Some(item)).map(to_text);
    let item = item.filter(|item| !assignment.text.as_ref().is_some_and(|text| text.contains(&**item)));
    let handles = view.can_read_whole().then(|| {
        let steps = assignment.hidden.in_needs.iter().filter_map(|pointer| pointer.split('/').nth(1));
        let has_request = !request.is_null() && !assignment.hidden.in_request.is_empty();
        text::listed(has_request.then_some(REQUEST_HANDLE).into_iter().chain(steps))
    });
    let scope = Scope::default()
        .with("changed", &changed)
        .with("is_review", &(assignment.role == Role::Reviewer))
        .with("text", &assignment.text.as_deref().map(str::trim))
        .with("args", &assignment.args)
        .with("item", &item)
        .with("handles", &handles)
        .with("passages", &passages)
        .with("additions", &view.additions)
        .with("request", &(!repeats_request).then_some(request_text))
        .with("attachments", &attachments.collect::<Vec<_>>())
        .with("needs", &needs.collect::<Vec<_>>());
    let scope = if changed {
        scope.with("earlier", &Value::Null)
    } else {
        context.thread.add_as_text(scope, context.window)
    };
    render_prompt(prompt_files::ASSIGNMENT_MESSAGE, scope)
}

/// The text of a reviewer's task: the author's task and output, and handles to its tool results.
pub(crate) fn review_task(author: &Task, output: &Value, with_task: bool) -> String {
    let results = author.tool_results().map(|(id, sent, _)| {
        let args = sent.args.to_string();
        json!({
            "handle": format!("{AUTHOR_PREFIX}{id}"),
            "tool": sent.tool.to_string(),
            "args": text::clip(&args, 200),
        })
    });
    let text = if with_task { author.assignment.text.as_deref().map(str::trim) } else { None };
    let args = if with_task { author.assignment.args.as_ref() } else { None };
    let scope = Scope::default()
        .with("author", &author.assignment.work.label())
        .with("text", &text)
        .with("args", &args)
        .with("output", output)
        .with("results", &results.collect::<Vec<_>>());
    render_prompt(prompt_files::REVIEW_TASK, scope)
}

/// The handle by which `read_result` reads an attachment.
pub(crate) fn attachment_handle(attachment: &Attachment) -> String {
    format!("file.{}", text::prefix(&attachment.value.file, 8))
}
