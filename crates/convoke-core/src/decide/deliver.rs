//! Makes a task's artifacts: files of the workspace, rendered templates, documents and charts.

use super::{Decider, Effect, Progress, Stop, unless_waiting};
use crate::config::definition::Contract;
use crate::data::file::{Artifact, OutputFormat};
use crate::data::id::{CallId, digest};
use crate::data::template::{TemplateError, render_file};
use crate::data::text::{clip, is_inner_path};
use crate::data::value::to_text;
use crate::journal::failure::FailureKind;
use crate::task::{CallResult, InFlightCall};
use serde_json::Value;

/// What the runtime is to make an artifact of.
#[derive(Debug)]
pub enum Deliverable {
    /// A file or folder of the workspace.
    Path {
        path: String,
        /// The format or the name of the document to make of it.
        convert_to: Option<String>,
        check: CitationCheck,
    },
    /// A rendered template, to be written in the format that its name has.
    Document {
        name: String,
        format: OutputFormat,
        source: String,
    },
    Chart {
        name: String,
        settings: Value,
        data: ChartData,
    },
}

/// What happens to a file whose passages do not support it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CitationCheck {
    None,
    Warn,
    Refuse,
}

#[derive(Debug)]
pub enum ChartData {
    Text(String),
    /// A file of the workspace.
    Path(String),
}

impl Decider<'_> {
    /// Returns the result of the delivery `id`, once it has one.
    pub(super) fn deliver(&mut self, id: &CallId, what: Deliverable) -> Progress<CallResult> {
        if let Some(result) = self.task.calls.get(id).and_then(|call| call.result.clone()) {
            return Ok(result);
        }
        let call = InFlightCall::Tool(id.clone());
        if self.task.in_flight.contains(&call) {
            return Err(Stop::Wait);
        }
        self.launch(call, Effect::Deliver { call: id.clone(), what })
    }

    /// `args` is a path, or `{path, as}`. `check` applies if the task has the check `cited`.
    pub(super) fn path_to_deliver(&self, args: &Value, check: CitationCheck) -> Deliverable {
        let mut contracts = self.own_contract().into_iter().chain(self.own_step().map(|step| &step.contract));
        Deliverable::Path {
            check: if contracts.any(Contract::checks_citations) { check } else { CitationCheck::None },
            path: to_text(args.get("path").unwrap_or(args)).into_owned(),
            convert_to: args["as"]
                .as_str()
                .map(str::trim)
                .filter(|format| !format.is_empty())
                .map(Into::into),
        }
    }

    /// A delivery that the cluster file asks for fails the task if it cannot be made.
    fn deliver_or_fail(&mut self, position: usize, what: Deliverable, subject: &str) -> Progress<()> {
        let id = CallId::of_delivery(self.task.attempt.number, self.task.agent.transcript.turns, position);
        match self.deliver(&id, what)? {
            CallResult::Value(_) => Ok(()),
            CallResult::Error(why) | CallResult::Refused(_, why) => {
                Err(FailureKind::Tool.because(format!("{subject}: {why}")).into())
            }
        }
    }

    /// Delivers what the agent or workflow declares.
    pub(super) fn deliver_declared(&mut self, output: &Value) -> Progress<()> {
        let Some(contract) = self.own_contract().filter(|contract| !contract.deliver.is_empty()) else {
            return Ok(());
        };
        let scope = self.own_scope(output);
        let mut is_waiting = false;
        for (position, template) in contract.deliver.iter().enumerate() {
            let args = template
                .value(&scope)
                .map_err(|error| FailureKind::Template.because(format!("a path in `deliver`: {error}")))?;
            let what = self.path_to_deliver(&args, CitationCheck::Warn);
            is_waiting |= unless_waiting(self.deliver_or_fail(position, what, "`deliver`"))?.is_none();
        }
        if is_waiting { Err(Stop::Wait) } else { Ok(()) }
    }

    /// Returns the artifacts that are text. The others are delivered first, one at a time, so that a document can show a
    /// chart of the same task.
    pub(super) fn render_artifacts(&mut self, output: &Value) -> Progress<Vec<Artifact>> {
        let Some(contract) = self.own_contract().filter(|contract| !contract.artifacts.is_empty()) else {
            return Ok(Vec::new());
        };
        let scope = self.own_scope(output);
        let mut files = Vec::new();
        for template in &contract.artifacts {
            let failure = |error: TemplateError| {
                FailureKind::Template.because(format!("the artifact {}: {error}", template.name.0))
            };
            let name = template.name.text(&scope).map_err(failure)?;
            if !is_inner_path(&name) {
                let message = format!(
                    "its name came out as {:?}, which is not a path inside a folder",
                    clip(&name, 80)
                );
                return Err(failure(TemplateError::new(message)).into());
            }
            let text = render_file(&name, &template.source, &scope).map_err(failure)?;
            let format = OutputFormat::of(&name);
            files.push((format, self.resolve_citations(&name, text), name));
        }
        files.sort_by_key(|(format, ..)| (format.is_none(), *format != Some(OutputFormat::Png)));
        let mut artifacts = Vec::new();
        for (position, (format, source, name)) in (contract.deliver.len()..).zip(files) {
            if let Some(format) = format {
                let subject = format!("the artifact {name}");
                self.deliver_or_fail(position, Deliverable::Document { name, format, source }, &subject)?;
            } else {
                let file = digest(source.as_bytes());
                artifacts.push(Artifact { name, file: file.clone(), size: source.len() as u64 });
                self.decision.blobs.push((file, source.into_bytes()));
            }
        }
        Ok(artifacts)
    }
}
