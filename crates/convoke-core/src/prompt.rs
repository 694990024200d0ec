//! What a model is sent and what it replies, in terms that no provider owns. Between a task's turns the prompt
//! grows only at its end, so that providers can cache it, until a tool is newly offered or turns are summarised.

use crate::builtin::{Builtin, Toolbox};
use crate::definition::{Agent, Skill};
use crate::template::{Scope, render_prompt};
use crate::transcript::Entry;
use crate::value::to_text;
use crate::view::{REQUEST, ShownNeeds, ShownOutput, View};
use crate::{Assignment, Attachment, File, Request, Task, World, text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{borrow::Cow, collections::HashMap, sync::Arc};

/// What an image is reckoned at. Providers charge from a few hundred tokens to about this.
const IMAGE_TOKENS: u64 = 1_500;
/// Only the latest images are sent. Their values stay in the text.
const IMAGES: usize = 16;
/// How many of a skill's files are named to the model.
const SKILL_FILES: usize = 60;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Prompt {
    pub system: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Offer>,
    pub expect: Expect,
    /// The model must call this tool, where its provider can make it.
    pub required_tool: Option<String>,
    /// The images' bytes by hash, which the runtime fills in.
    #[serde(skip)]
    pub blobs: HashMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Message {
    User(String),
    Assistant(Arc<Reply>),
    /// One result for each call of the reply before it, in the same order.
    Results(Arc<[ToolResult]>),
    /// The images that the message before it names. A model that takes none is not sent this.
    Images(Vec<File>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub parameters: Arc<Value>,
}

/// What a useful reply looks like now. A model whose output is held to a schema is held to this.
#[derive(Clone, Debug, Default, Serialize)]
pub enum Expect {
    #[default]
    CallsOrText,
    /// The task ends only by `finish`.
    Calls,
    /// The agent's `must_use` asks for this tool next.
    Only(Offer),
    /// The tools, as far as a call to each could still tell the model something. One may come in several forms.
    Among(Vec<Offer>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Why the reply cannot be used as it stands, such as having run out of tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
    /// Provider data, such as signed thinking, that must be sent back unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, valid JSON or not.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub text: String,
    pub files: Vec<File>,
    pub is_error: bool,
}

impl ToolResult {
    /// For wires that have no mark for a failed call.
    pub fn shown(&self) -> Cow<'_, str> {
        match self.text.as_str() {
            text if self.is_error => format!("Error: {text}").into(),
            "" => "(empty)".into(),
            text => text.into(),
        }
    }
}

impl Prompt {
    /// An estimate, for want of the provider's tokenizer.
    pub fn tokens(&self) -> u64 {
        text::tokens(&self.system)
            + self.tool_tokens()
            + self.messages.iter().map(Message::tokens).sum::<u64>()
    }

    pub fn tool_tokens(&self) -> u64 {
        self.tools
            .iter()
            .map(|tool| text::tokens(&tool.description) + text::tokens(&tool.parameters.to_string()) + 8)
            .sum()
    }
}

impl Message {
    pub fn tokens(&self) -> u64 {
        4 + match self {
            Message::Images(images) => images.len() as u64 * IMAGE_TOKENS,
            Message::User(text) => text::tokens(text),
            Message::Assistant(reply) => reply.tokens(),
            Message::Results(results) => results.iter().map(|result| text::tokens(&result.text) + 4).sum(),
        }
    }
}

impl Reply {
    pub fn tokens(&self) -> u64 {
        text::tokens(&self.text)
            + self.calls.iter().map(|call| text::tokens(&call.arguments) + 8).sum::<u64>()
    }
}

pub(crate) fn build(task: &Task, agent: &Agent, toolbox: &Toolbox, world: &World) -> Prompt {
    let (transcript, window) = (&task.transcript, toolbox.window);
    let request = &*toolbox.view.request;
    let upto = transcript.summary.as_ref().map_or(0, |(upto, _)| *upto);
    let is_abridged = world.only_new_messages && window.is_unbounded() && upto == 0;
    let latest_reply = || transcript.entries.iter().rposition(|entry| matches!(entry, Entry::Reply(_)));
    let first = if is_abridged { latest_reply().unwrap_or(0) } else { 0 };
    let mut messages = Vec::new();
    let mut show = |message, mut files: Vec<File>| {
        files.retain(File::is_image);
        messages.extend([message].into_iter().chain((!files.is_empty()).then_some(Message::Images(files))));
    };
    for (position, entry) in transcript.entries.iter().enumerate().skip(first) {
        match entry {
            Entry::Brief(assignment) => {
                let attached = request
                    .attachments
                    .iter()
                    .filter(|_| position == 0)
                    .map(|attachment| attachment.value.clone());
                let needs = assignment.needs.shown(&assignment.hidden.in_needs);
                let given = assignment.args.iter().flat_map(File::within).chain(needs.files.iter().cloned());
                let mut files: Vec<_> = attached.collect();
                files.extend(given.filter(|file| !files.contains(file)).collect::<Vec<_>>());
                show(
                    Message::User(brief(
                        assignment,
                        &needs,
                        position > 0,
                        &transcript.summarised_needs,
                        &toolbox.view,
                    )),
                    files,
                );
            }
            _ if position < upto => {}
            Entry::Note(text) => show(Message::User(text.clone()), Vec::new()),
            Entry::Reply(reply) => show(Message::Assistant(reply.clone()), Vec::new()),
            Entry::Results(turn, results) => show(
                Message::Results(window.fit(*turn, results)),
                results.iter().flat_map(|result| result.files.clone()).collect(),
            ),
        }
        if let Some((_, summary)) = transcript.summary.as_ref().filter(|_| position + 1 == upto) {
            show(Message::User(window.earlier(task, upto, summary, world)), Vec::new());
        }
    }
    Prompt {
        system: system(agent, toolbox, world),
        messages: with_latest_images(messages),
        blobs: HashMap::new(),
        tools: toolbox.offers(),
        expect: toolbox.expect(task),
        required_tool: toolbox.must_finish(task).then(|| Builtin::Finish.name().into()),
    }
}

/// Names the images that there is no room for, so that the model does not answer as if it had seen them.
fn with_latest_images(messages: Vec<Message>) -> Vec<Message> {
    let (mut room, mut newest_first) = (IMAGES, Vec::with_capacity(messages.len()));
    for mut message in messages.into_iter().rev() {
        if let Message::Images(images) = &mut message {
            let unseen = images.split_off(room.min(images.len()));
            room -= images.len();
            if !unseen.is_empty() {
                let names = text::listed(unseen.iter().map(|image| &image.name));
                newest_first
                    .push(Message::User(format!("[Only {IMAGES} images are shown, and not {names}.]")));
            }
        }
        newest_first.push(message);
    }
    newest_first.reverse();
    newest_first
}

fn system(agent: &Agent, toolbox: &Toolbox, world: &World) -> String {
    let kept = world.kept;
    let delegates = agent.delegates.iter().filter(|_| toolbox.may_plan()).map(|name| {
        let card = world.catalog.agents.get(name);
        let input = kept
            .input_of(name)
            .or(card.and_then(|card| card.input.as_ref()))
            .filter(|_| !agent.route)
            .map(|schema| schema.json());
        let description =
            card.map(|card| card.description.as_str()).filter(|_| kept.description_of(name).is_empty());
        json!({"name": name, "description": description.unwrap_or(kept.description_of(name)), "input": input})
    });
    let is_searched = toolbox.has(Builtin::FindSkills);
    let skills =
        agent.skills.iter().take_while(|_| !is_searched).filter_map(|name| {
            Some(json!({"name": name, "description": kept.skills.get(name)?.description}))
        });
    let preloaded = kept.with_dependencies(agent.preload.iter().map(String::as_str));
    let scope = Scope::default()
        .with("instructions", &agent.instructions.trim())
        .with("constraints", &kept.constraints.as_deref().map(str::trim))
        .with("delegates", &delegates.collect::<Vec<_>>())
        .with("skills", &skills.collect::<Vec<_>>())
        .with("searched", &is_searched.then_some(agent.skills.len()))
        .with("preloaded", &(!preloaded.is_empty()).then(|| self::skills(&preloaded, true, toolbox)))
        .with("today", &world.request.today)
        .with("duties", &toolbox.duties().map(|duty| duty.label()).collect::<Vec<_>>());
    render_prompt(include_str!("prompts/system.j2"), &scope)
}

/// Skills' bodies, and the names of their files.
pub(crate) fn skills(skills: &IndexMap<&str, &Skill>, named: bool, toolbox: &Toolbox) -> String {
    let shown = skills.iter().map(|(name, skill)| {
        json!({
            "name": name,
            "body": skill.body,
            "files": skill.files.keys().take(SKILL_FILES).collect::<Vec<_>>(),
            "more": skill.files.len().saturating_sub(SKILL_FILES),
            "scripts": skill.scripts().next().is_some() && toolbox.may_run_scripts(),
        })
    });
    let scope = Scope::default().with("skills", &shown.collect::<Vec<_>>()).with("named", &named);
    render_prompt(include_str!("prompts/skill.j2"), &scope)
}

fn brief(
    assignment: &Assignment,
    needs: &ShownNeeds,
    changed: bool,
    summaries: &HashMap<String, String>,
    view: &View,
) -> String {
    let run = &*view.request;
    let request = &run.input;
    let request_text = to_text(request);
    let repeats_request = request.is_null()
        || assignment.args.as_ref() == Some(request)
        || assignment.text.as_ref().is_some_and(|text| text.contains(&*request_text));
    let needs = needs.outputs.iter().map(|(step, ShownOutput { text: output, preview, .. })| {
        let summary = summaries.get(step).filter(|summary| !summary.trim().is_empty()).map(|summary| {
            format!(
                "{summary}\
                \n[A summary of {} characters. Call read_result with handle \"{step}\" for the whole.]",
                output.chars().count()
            )
        });
        json!({
            "step": step,
            "output": summary.as_ref().or(preview.as_ref()).unwrap_or(output),
        })
    });
    let attachments = run.attachments.iter().filter(|_| !changed).map(|attachment| {
        let text = attachment
            .text
            .as_ref()
            .map(|text| text::preview(text, &attachment_handle(attachment)).unwrap_or_else(|| text.clone()));
        json!({"value": attachment.value, "text": text})
    });
    let earlier = earlier_texts(assignment, run).filter(|_| !changed);
    let earlier: Vec<_> =
        earlier.map(|(handle, text)| text::preview(&text, &handle).unwrap_or(text.into())).collect();
    let earlier = earlier.chunks(2).map(|exchange| json!({"request": exchange[0], "answer": exchange[1]}));
    let item = assignment.item.as_ref().filter(|item| assignment.args.as_ref() != Some(item)).map(to_text);
    let item = item.filter(|item| !assignment.text.as_ref().is_some_and(|text| text.contains(&**item)));
    let handles = view.can_read_whole().then(|| {
        let steps = assignment.hidden.in_needs.iter().filter_map(|pointer| pointer.split('/').nth(1));
        let has_request = !request.is_null() && !assignment.hidden.in_request.is_empty();
        text::listed(has_request.then_some(REQUEST).into_iter().chain(steps))
    });
    let scope = Scope::default()
        .with("changed", &changed)
        .with("text", &assignment.text.as_deref().map(str::trim))
        .with("args", &assignment.args)
        .with("item", &item)
        .with("handles", &handles)
        .with("request", &(!repeats_request).then_some(request_text))
        .with("attachments", &attachments.collect::<Vec<_>>())
        .with("needs", &needs.collect::<Vec<_>>())
        .with("earlier", &earlier.collect::<Vec<_>>());
    render_prompt(include_str!("prompts/brief.j2"), &scope)
}

/// The thread's earlier requests and answers in turn, each with its handle. A planner reads the thread for its
/// specialists, and writes what they need of it into their tasks.
pub(crate) fn earlier_texts<'a>(
    assignment: &Assignment,
    run: &'a Request,
) -> impl Iterator<Item = (String, Cow<'a, str>)> + use<'a> {
    let exchanges = if assignment.hops == run.hops { &run.earlier[..] } else { &[] };
    (1..).zip(exchanges).flat_map(|(number, exchange)| {
        [("request", &exchange.request), ("answer", &exchange.answer)]
            .map(|(part, value)| (format!("{part}.{number}"), to_text(value)))
    })
}

/// A reviewer's task: the author's task and output, and handles to its tool results.
pub(crate) fn review(author: &Task, output: &Value, with_task: bool) -> String {
    let results = author.tool_results().map(|(id, sent, _)| {
        let args = sent.args.to_string();
        json!({
            "handle": format!("{AUTHOR}{id}"),
            "tool": sent.tool.to_string(),
            "args": text::clip(&args, 200),
        })
    });
    let scope = Scope::default()
        .with("author", &author.assignment.work.label())
        .with("text", &author.assignment.text.as_deref().filter(|_| with_task).map(str::trim))
        .with("args", &author.assignment.args.as_ref().filter(|_| with_task))
        .with("output", output)
        .with("results", &results.collect::<Vec<_>>());
    render_prompt(include_str!("prompts/review.j2"), &scope)
}

/// Sets an author's handles apart from the reviewer's own.
pub(crate) const AUTHOR: &str = "author.";

pub(crate) fn attachment_handle(attachment: &Attachment) -> String {
    format!("file.{}", text::prefix(&attachment.value.file, 8))
}
