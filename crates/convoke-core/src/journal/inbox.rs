//! The inbox: the requests that wait for a person, and the decisions that a person can make on them.

use crate::config::tool::ToolName;
use crate::data::error::message_error;
use crate::data::id::CallId;
use crate::data::schema::Schema;
use crate::data::secrets::Secrets;
use crate::data::value;
use crate::journal::changes::{Changes, HoldCause};
use crate::journal::failure::Failure;
use crate::journal::pause;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The broad class of an inbox item, by which listings and `limits.expiry` group items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InboxItemKind {
    Approval,
    Question,
    Uncertain,
}

/// What an inbox item asks of a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum InboxRequest {
    /// A tool call under the `ask` rule.
    Call { call: CallId, tool: ToolName, args: Value, schema: Schema },
    /// A task under `approve: true`.
    Start { name: String, text: Option<String>, args: Option<Value>, schema: Option<Schema> },
    /// Writes that have been held.
    Changes(Changes),
    /// Work under `review: {by: person}`.
    Review { text: Option<String>, output: Value },
    /// A step that failed under `on_failure: ask`. `schema` is what a value given in its place must fit.
    Failure { error: Failure, schema: Option<Schema> },
    /// A step's `undo` that failed.
    Undo { step: String, error: String },
    /// A question from an agent's `ask_user`, or from a remote agent.
    Question { question: String },
    /// An approval that a remote agent has passed on.
    Remote { question: String },
    /// A server's question in the middle of a call. `schema` is its form.
    Form { call: CallId, tool: ToolName, question: String, schema: Option<Schema> },
    /// A write that may or may not have happened.
    Uncertain { call: CallId, tool: ToolName, args: Value, schema: Option<Schema>, reason: String },
}

/// How an inbox item was settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum InboxDecision {
    /// `args`, if given, replace the arguments that were shown.
    Approved {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    },
    Rejected {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    Answered {
        answer: Value,
    },
    Expired,
    /// The remote agent that asked has had its answer from someone else.
    Withdrawn,
}

message_error! {
    /// A person's decision cannot be accepted for this item.
    pub struct InboxDecisionError;
}

impl InboxItemKind {
    pub fn as_str(self) -> &'static str {
        match self {
            InboxItemKind::Approval => "approval",
            InboxItemKind::Question => "question",
            InboxItemKind::Uncertain => "uncertain",
        }
    }
}

impl InboxRequest {
    pub fn kind(&self) -> InboxItemKind {
        match self {
            InboxRequest::Question { .. } | InboxRequest::Form { .. } => InboxItemKind::Question,
            InboxRequest::Uncertain { .. } => InboxItemKind::Uncertain,
            InboxRequest::Call { .. }
            | InboxRequest::Start { .. }
            | InboxRequest::Changes(_)
            | InboxRequest::Review { .. }
            | InboxRequest::Failure { .. }
            | InboxRequest::Remote { .. }
            | InboxRequest::Undo { .. } => InboxItemKind::Approval,
        }
    }

    /// Whether an approval given in advance, as by `--yes`, covers this request. It never covers one where
    /// yes means "send it again", the changes of a dry run, or a second look at changes.
    pub fn is_routine(&self) -> bool {
        match self {
            InboxRequest::Changes(changes) => {
                changes.cause == HoldCause::Setting && changes.changed.is_empty()
            }
            _ => matches!(
                self,
                InboxRequest::Call { .. } | InboxRequest::Start { .. } | InboxRequest::Review { .. }
            ),
        }
    }

    /// The arguments of the call that it is about.
    pub(crate) fn arguments(&self) -> Option<&Value> {
        match self {
            InboxRequest::Call { args, .. } | InboxRequest::Uncertain { args, .. } => Some(args),
            _ => None,
        }
    }

    /// Checks that `decision` is a valid response to this request.
    pub fn check_decision(&self, decision: &InboxDecision) -> Result<(), InboxDecisionError> {
        let invalid = |message: &str| Err(InboxDecisionError::new(message));
        match (self, decision) {
            (InboxRequest::Question { .. }, InboxDecision::Approved { .. }) => {
                invalid("it is a question: answer or reject it")
            }
            (InboxRequest::Changes(changes), InboxDecision::Approved { args, .. }) => {
                changes.problem_with_approval(args.as_ref()).map_or(Ok(()), |problem| invalid(&problem))
            }
            (InboxRequest::Form { schema: Some(form), .. }, InboxDecision::Answered { answer }) => {
                check_form(form, Some(answer))
            }
            (InboxRequest::Form { schema: Some(form), .. }, InboxDecision::Approved { args: None, .. }) => {
                check_form(form, None)
            }
            (_, InboxDecision::Approved { args: Some(Value::Null), .. }) => {
                invalid("the new arguments are null. Give them as a JSON object, or leave them out")
            }
            (_, InboxDecision::Approved { args: Some(args), .. }) => match self {
                InboxRequest::Call { schema, .. } => {
                    self.check_schema(Some(schema), args, "the new arguments")
                }
                InboxRequest::Start { schema, .. } | InboxRequest::Uncertain { schema, .. } => {
                    self.check_schema(schema.as_ref(), args, "the new arguments")
                }
                _ => invalid("it has no arguments to edit"),
            },
            (
                InboxRequest::Call { .. }
                | InboxRequest::Start { .. }
                | InboxRequest::Changes(_)
                | InboxRequest::Remote { .. }
                | InboxRequest::Review { .. },
                InboxDecision::Answered { .. },
            ) => invalid("it is an approval: approve or reject it"),
            (InboxRequest::Failure { schema, .. }, InboxDecision::Answered { answer }) => {
                self.check_schema(schema.as_ref(), answer, "the values in the answer")
            }
            _ => Ok(()),
        }
    }

    fn check_schema(
        &self,
        schema: Option<&Schema>,
        value: &Value,
        what: &str,
    ) -> Result<(), InboxDecisionError> {
        let Some(schema) = schema else { return Ok(()) };
        // A tool's server checks `format` itself. The other schemas are the cluster's own.
        let checked =
            if self.arguments().is_some() { schema.check_arguments(value) } else { schema.check(value) };
        checked.map_err(|error| InboxDecisionError::new(format!("{what} do not fit the schema: {error}")))
    }

    /// The full text of the request. Arguments are shown whole, because they are what gets approved.
    pub fn wording(&self) -> String {
        let labelled = |label: &str, text: Option<String>| {
            text.map(|text| format!("\n{label}: {text}")).unwrap_or_default()
        };
        match self {
            InboxRequest::Call { tool, args, .. } => format!("Call {tool} with {args}?"),
            InboxRequest::Start { name, text, args, .. } => format!(
                "Start {name}?{}{}",
                labelled("Task", text.clone()),
                labelled("Arguments", args.as_ref().map(ToString::to_string))
            ),
            InboxRequest::Changes(changes) => {
                let warning =
                    if changes.changed.is_empty() { "" } else { "What was read has changed since. " };
                let draft = changes.draft.as_ref().map(value::to_pretty_text);
                format!(
                    "{warning}Send {}?\n{}{}",
                    changes.subject(),
                    changes.details(),
                    labelled("Draft answer", draft)
                )
            }
            InboxRequest::Review { text, output } => format!(
                "Accept this work?{}\nOutput: {}",
                labelled("Task", text.clone()),
                value::to_pretty_text(output)
            ),
            InboxRequest::Failure { error, .. } => format!("The step failed: {error}"),
            InboxRequest::Undo { step, error } => format!("The undo of `{step}` failed: {error}"),
            InboxRequest::Form { tool, question, schema, .. } => format!(
                "{tool} asks: {question}{}",
                labelled("Its form", schema.as_ref().map(|form| form.json()["properties"].to_string()))
            ),
            InboxRequest::Question { question } | InboxRequest::Remote { question } => question.clone(),
            InboxRequest::Uncertain { tool, args, reason, .. } => {
                format!("{tool} was sent with {args}, and may or may not have happened: {reason}")
            }
        }
    }

    /// The request in a few words, to follow "waits for".
    pub fn subject(&self) -> String {
        match self {
            InboxRequest::Call { tool, .. } => format!("approval to call {tool}"),
            InboxRequest::Start { name, .. } => format!("approval to start {name}"),
            InboxRequest::Changes(changes) => format!("approval of {}", changes.subject()),
            InboxRequest::Review { .. } => "a person's review".into(),
            InboxRequest::Failure { .. } => "a decision on its failure".into(),
            InboxRequest::Undo { step, .. } => format!("a decision on the failed undo of {step}"),
            InboxRequest::Question { .. } => "an answer to its question".into(),
            InboxRequest::Remote { .. } => "an approval for its remote task".into(),
            InboxRequest::Form { tool, .. } => format!("an answer to a question from {tool}"),
            InboxRequest::Uncertain { tool, .. } => format!("word on whether {tool} happened"),
        }
    }
}

impl InboxDecision {
    /// An approval with no note.
    pub fn approved(args: Option<Value>) -> InboxDecision {
        InboxDecision::Approved { args, note: None }
    }

    /// Makes an answer from typed text. An answer to a question stays text. One that stands in for a result is
    /// parsed as JSON, if it is JSON.
    pub fn answer(request: &InboxRequest, text: String) -> InboxDecision {
        let parsed =
            if request.kind() == InboxItemKind::Question { None } else { value::parse_lossless(&text) };
        InboxDecision::Answered { answer: parsed.unwrap_or(text.into()) }
    }

    /// Masks secrets in a note, a reason or an answer. Arguments that hold a secret are rejected instead, since the
    /// tool would be sent the mask.
    pub fn masked(self, secrets: &Secrets) -> Result<InboxDecision, InboxDecisionError> {
        Ok(match self {
            InboxDecision::Approved { args: Some(args), .. } if secrets.mask_value(args.clone()) != args => {
                return Err(InboxDecisionError::new(
                    "the arguments hold the value of one of the cluster's secrets, which is never \
                    stored. If it is no secret, list its variable under `not_secret`",
                ));
            }
            InboxDecision::Approved { args, note } => {
                let note = note.filter(|note| !note.trim().is_empty());
                InboxDecision::Approved { args, note: note.map(|note| secrets.mask(note)) }
            }
            InboxDecision::Rejected { reason } => {
                InboxDecision::Rejected { reason: reason.map(|reason| secrets.mask(reason)) }
            }
            InboxDecision::Answered { answer } => {
                InboxDecision::Answered { answer: secrets.mask_value(answer) }
            }
            other => other,
        })
    }
}

fn check_form(form: &Schema, answer: Option<&Value>) -> Result<(), InboxDecisionError> {
    pause::fill(form, answer).map_err(InboxDecisionError::new)?;
    Ok(())
}
