//! What waits for a person, and what a person can say to it.

use crate::{CallId, Failure, Secrets, schema::Schema, tool::ToolName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Approval,
    Question,
    Uncertain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum Ask {
    /// A tool call under the `ask` rule.
    Call {
        call: CallId,
        tool: ToolName,
        args: Value,
        schema: Schema,
    },
    /// A task under `approve: true`.
    Start {
        name: String,
        text: Option<String>,
        args: Option<Value>,
        schema: Option<Schema>,
    },
    /// Work under `review: {by: person}`.
    Review {
        text: Option<String>,
        output: Value,
    },
    /// A step that failed under `on_failure: ask`. `schema` is what a value given in its place must fit.
    Failure {
        error: Failure,
        schema: Option<Schema>,
    },
    /// A step's `undo` that failed.
    Undo {
        step: String,
        error: String,
    },
    Question {
        question: String,
    },
    /// An approval that a remote agent has passed on.
    Remote {
        question: String,
    },
    /// A server's question in the middle of a call. `schema` is its form.
    Form {
        call: CallId,
        tool: ToolName,
        question: String,
        schema: Option<Schema>,
    },
    /// A write that may or may not have happened.
    Uncertain {
        call: CallId,
        tool: ToolName,
        args: Value,
        schema: Option<Schema>,
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Ruling {
    Approved {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Value>,
    },
    Rejected {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    Answered {
        answer: Value,
    },
    Expired,
    /// A remote agent has had its answer from someone else.
    Withdrawn,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Approval => "approval",
            Kind::Question => "question",
            Kind::Uncertain => "uncertain",
        }
    }
}

impl Ask {
    pub fn kind(&self) -> Kind {
        match self {
            Ask::Question { .. } | Ask::Form { .. } => Kind::Question,
            Ask::Uncertain { .. } => Kind::Uncertain,
            Ask::Call { .. }
            | Ask::Start { .. }
            | Ask::Review { .. }
            | Ask::Failure { .. }
            | Ask::Remote { .. }
            | Ask::Undo { .. } => Kind::Approval,
        }
    }

    /// Whether a blanket yes, given before the fact, can stand for a person here. It cannot where yes means
    /// "send it again".
    pub fn is_routine(&self) -> bool {
        matches!(self, Ask::Call { .. } | Ask::Start { .. } | Ask::Review { .. })
    }

    /// The arguments of the call that it is about.
    pub(crate) fn arguments(&self) -> Option<&Value> {
        match self {
            Ask::Call { args, .. } | Ask::Uncertain { args, .. } => Some(args),
            _ => None,
        }
    }

    /// Whether `ruling` makes sense here.
    pub fn admits(&self, ruling: &Ruling) -> Result<(), String> {
        // A tool's server checks `format` itself. The other schemas are the cluster's own.
        let check = if self.arguments().is_some() { Schema::check_arguments } else { Schema::check };
        let fits = |schema: Option<&Schema>, value: &Value, what: &str| match schema
            .map(|schema| check(schema, value))
        {
            Some(Err(fault)) => Err(format!("{what} do not fit the schema: {fault}")),
            _ => Ok(()),
        };
        match (self, ruling) {
            (Ask::Question { .. }, Ruling::Approved { .. }) => {
                Err("it is a question: answer or reject it".into())
            }
            (Ask::Form { schema: Some(form), .. }, Ruling::Answered { answer }) => {
                crate::pause::fill(form, Some(answer)).map(drop)
            }
            (Ask::Form { schema: Some(form), .. }, Ruling::Approved { args: None }) => {
                crate::pause::fill(form, None).map(drop)
            }
            (_, Ruling::Approved { args: Some(Value::Null) }) => {
                Err("the new arguments are null. Give them as a JSON object, or leave them out".into())
            }
            (_, Ruling::Approved { args: Some(args) }) => match self {
                Ask::Call { schema, .. } => fits(Some(schema), args, "the new arguments"),
                Ask::Start { schema, .. } | Ask::Uncertain { schema, .. } => {
                    fits(schema.as_ref(), args, "the new arguments")
                }
                _ => Err("it has no arguments to edit".into()),
            },
            (
                Ask::Call { .. } | Ask::Start { .. } | Ask::Remote { .. } | Ask::Review { .. },
                Ruling::Answered { .. },
            ) => Err("it is an approval: approve or reject it".into()),
            (Ask::Failure { schema, .. }, Ruling::Answered { answer }) => {
                fits(schema.as_ref(), answer, "the values in the answer")
            }
            _ => Ok(()),
        }
    }

    /// What is being asked, in full. Arguments are shown whole, because they are what gets approved.
    pub fn wording(&self) -> String {
        let labelled = |label: &str, text: Option<String>| {
            text.map(|text| format!("\n{label}: {text}")).unwrap_or_default()
        };
        match self {
            Ask::Call { tool, args, .. } => format!("Call {tool} with {args}?"),
            Ask::Start { name, text, args, .. } => format!(
                "Start {name}?{}{}",
                labelled("Task", text.clone()),
                labelled("Arguments", args.as_ref().map(ToString::to_string))
            ),
            Ask::Review { text, output } => format!(
                "Accept this work?{}\nOutput: {}",
                labelled("Task", text.clone()),
                crate::value::readable(output)
            ),
            Ask::Failure { error, .. } => format!("The step failed: {error}"),
            Ask::Undo { step, error } => format!("The undo of `{step}` failed: {error}"),
            Ask::Form { tool, question, schema, .. } => format!(
                "{tool} asks: {question}{}",
                labelled("Its form", schema.as_ref().map(|form| form.json()["properties"].to_string()))
            ),
            Ask::Question { question } | Ask::Remote { question } => question.clone(),
            Ask::Uncertain { tool, args, reason, .. } => {
                format!("{tool} was sent with {args}, and may or may not have happened: {reason}")
            }
        }
    }

    /// What is being asked, in a few words.
    pub fn subject(&self) -> String {
        match self {
            Ask::Call { tool, .. } => format!("approval to call {tool}"),
            Ask::Start { name, .. } => format!("approval to start {name}"),
            Ask::Review { .. } => "a person's review".into(),
            Ask::Failure { .. } => "a decision on its failure".into(),
            Ask::Undo { step, .. } => format!("a decision on the failed undo of {step}"),
            Ask::Question { .. } => "an answer to its question".into(),
            Ask::Remote { .. } => "an approval for its remote task".into(),
            Ask::Form { tool, .. } => format!("an answer to a question from {tool}"),
            Ask::Uncertain { tool, .. } => format!("word on whether {tool} happened"),
        }
    }
}

impl Ruling {
    /// An answer to a question is text. One that stands for a result is JSON, if it can be read as that.
    pub fn answer(ask: &Ask, text: String) -> Ruling {
        let parsed = crate::value::read(&text).filter(|_| ask.kind() != Kind::Question);
        Ruling::Answered { answer: parsed.unwrap_or(text.into()) }
    }

    /// Words are masked. Arguments cannot be, since the tool would be sent the mask.
    pub fn masked(self, secrets: &Secrets) -> Result<Ruling, String> {
        Ok(match self {
            Ruling::Approved { args: Some(args) } if secrets.mask_value(args.clone()) != args => {
                return Err("the arguments hold the value of one of the cluster's secrets, which is never \
                    stored. If it is no secret, list its variable under `not_secret`"
                    .into());
            }
            Ruling::Rejected { reason } => {
                Ruling::Rejected { reason: reason.map(|reason| secrets.mask(reason)) }
            }
            Ruling::Answered { answer } => Ruling::Answered { answer: secrets.mask_value(answer) },
            other => other,
        })
    }
}
