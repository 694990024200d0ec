//! Decides whether an answer is accepted: first its schema, then the checks, then the reviews.

use super::{Decider, Progress, Stop};
use crate::config::definition::{Check, CheckKind, Contract, Review, Work};
use crate::data::id::{CallId, digest};
use crate::data::template::Scope;
use crate::data::text::{clip, listed};
use crate::data::value::to_text;
use crate::journal::assignment::{Assignment, Role};
use crate::journal::event::{Event, RefusalReason};
use crate::journal::failure::{Failure, FailureKind};
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::needs::HiddenInputs;
use crate::prompting::context::output_schema;
use crate::prompting::grounding::GroundingSources;
use crate::prompting::prompt_builder::review_task;
use crate::task::CallResult;
use serde_json::{Value, json};
use std::sync::Arc;

/// Why an answer was not accepted.
pub(super) enum Objection {
    /// It failed its schema or a check, for this reason.
    Check(String),
    /// A reviewer rejected it.
    Review { by: String, feedback: String, is_last_round: bool },
}

/// What a reviewing agent or person said.
struct ReviewReply {
    approved: bool,
    feedback: String,
    by: String,
}

impl Objection {
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Objection::Check(message) => FailureKind::Check.because(message),
            Objection::Review { by, feedback, .. } => {
                FailureKind::Rejected.because(format!("{by} rejected the work: {feedback}"))
            }
        }
    }
}

impl<'a> Decider<'a> {
    /// The contract of the agent or workflow. It describes ordinary work, so it does not apply to a reviewer or judge.
    pub(super) fn own_contract(&self) -> Option<&'a Contract> {
        let assignment = &self.task.assignment;
        if assignment.role == Role::Worker {
            self.decision_context.stored_definitions.contract(&assignment.work)
        } else {
            None
        }
    }

    /// Judges the output of work that has no model to send it back to, so an objection fails the attempt.
    pub(super) fn accept_or_fail(&mut self, output: Arc<Value>) -> Progress<Arc<Value>> {
        match self.judge_output(&output)? {
            Ok(()) => Ok(output),
            Err(objection) => Err(objection.into_failure().into()),
        }
    }

    /// Runs the schema, checks and reviews on `output`, waiting for tools and reviewers as needed.
    pub(super) fn judge_output(&mut self, output: &Value) -> Progress<Result<(), Objection>> {
        if let Some(schema) = output_schema(self.task, self.decision_context)
            && let Err(error) = schema.check(output)
        {
            return Ok(Err(Objection::Check(format!("the output does not fit its schema: {error}"))));
        }
        let lacks_feedback = matches!(to_text(&output["feedback"]).trim(), "" | "null" | "[]");
        if self.task.assignment.role != Role::Worker && output["approved"] == false && lacks_feedback {
            return Ok(Err(Objection::Check(
                "a rejection needs `feedback` that says what must change".into(),
            )));
        }
        // The index of a contract here is stored, in the ids of check calls and in `reviewed` events.
        let contracts = [self.own_contract(), self.own_step().map(|step| &step.contract)];
        if contracts.iter().flatten().all(|contract| contract.checks.is_empty() && contract.review.is_none())
        {
            return Ok(Ok(()));
        }
        let answer_key = self.answer_key(output);
        let mut messages = Vec::new();
        for (index, contract) in contracts.into_iter().enumerate() {
            let Some(contract) = contract else { continue };
            let scope = if index == 0 { self.own_scope(output) } else { self.step_scope(output) };
            for (position, check) in contract.checks.iter().enumerate() {
                // No tool is called for an answer that is already known to be wrong.
                if messages.is_empty() || !matches!(check.test, CheckKind::Tool(_)) {
                    let call = CallId::of_check(&answer_key, index, position);
                    messages.extend(self.run_check(check, &scope, &call)?);
                }
            }
        }
        if !messages.is_empty() {
            return Ok(Err(Objection::Check(messages.join(" "))));
        }
        for (index, contract) in contracts.into_iter().enumerate() {
            let Some(review) = contract.and_then(|contract| contract.review.as_ref()) else { continue };
            if let Err(objection) = self.run_review(index, review, &answer_key, output)? {
                return Ok(Err(objection));
            }
        }
        Ok(Ok(()))
    }

    /// Identifies this answer, so that its tool checks and reviews happen once however often the task is
    /// decided.
    fn answer_key(&self, output: &Value) -> String {
        let occasion = match self.task.assignment.work {
            Work::Agent(_) => self.task.agent.transcript.turns + u64::from(self.task.remote.sends),
            _ => self.task.attempt.number.into(),
        };
        format!("{occasion}-{}", &digest(output.to_string().as_bytes())[..8])
    }

    /// The variables for the checks and artifacts of the agent or workflow itself.
    pub(super) fn own_scope(&self, output: &Value) -> Scope {
        let held = self
            .task
            .held_calls()
            .map(|(tool, args)| json!({"tool": tool.to_string(), "args": args, "result": null}));
        let calls: Value = self
            .task
            .results_of_own_calls()
            .map(|(_, sent, result)| {
                json!({
                    "tool": sent.tool.to_string(),
                    "args": sent.args,
                    "result": result,
                })
            })
            .chain(held)
            .collect();
        self.workflow_scope()
            .with_converted("needs", self.task.assignment.needs.for_templates())
            .with("output", output)
            .with("calls", &calls)
    }

    /// A step's checks see the workflow's names, not those of the agent that does the step.
    fn step_scope(&self, output: &Value) -> Scope {
        let scope = self
            .task
            .assignment
            .scope
            .iter()
            .fold(Scope::default(), |scope, (name, value)| scope.with(name, value));
        scope.with("output", output)
    }

    /// Returns a message if the check fails. A check that cannot be evaluated fails too.
    fn run_check(&mut self, check: &Check, scope: &Scope, call: &CallId) -> Progress<Option<String>> {
        // Each failure is a default message, and a detail that also goes after the file's own message.
        let failure = match &check.test {
            CheckKind::Expr(expression) => match expression.is_true(scope) {
                Ok(true) => None,
                Ok(false) => Some((format!("The check `{}` failed.", expression.0), String::new())),
                Err(error) => Some(("A check failed.".into(), format!("({error})"))),
            },
            CheckKind::Grounded(expression) => {
                match expression.value(scope).map(|claimed| {
                    GroundingSources::of(self.task, self.view().readable()).ungrounded_values(&claimed)
                }) {
                    Ok(invented) if invented.is_empty() => None,
                    Ok(invented) => {
                        let invented = listed(invented.iter().take(10).map(|value| clip(value, 80)));
                        let detail = format!("Not in the request, the inputs or a tool result: {invented}.");
                        Some((format!("Every value in `{}` must be copied exactly.", expression.0), detail))
                    }
                    Err(error) => Some(("A check failed.".into(), format!("({error})"))),
                }
            }
            CheckKind::Cited(expression) => match expression.value(scope) {
                Ok(answer) => self.check_citations(&answer).map(|problems| (String::new(), problems)),
                Err(error) => Some(("A check failed.".into(), format!("({error})"))),
            },
            CheckKind::Tool(tool) => {
                let args = tool
                    .args
                    .value(scope)
                    .map_err(|error| FailureKind::Template.because(format!("a check's `args`: {error}")))?;
                match self.call_tool(call, &tool.tool, args, None)? {
                    CallResult::Value(_) => None,
                    CallResult::Error(error) | CallResult::Refused(RefusalReason::BadArguments, error) => {
                        Some((format!("The check {} failed:", tool.tool), clip(&error, 2_000).into_owned()))
                    }
                    CallResult::Refused(_, why) => return Err(FailureKind::Refused.because(why).into()),
                }
            }
        };
        Ok(failure.map(|(default, detail)| {
            let message =
                check.message.as_ref().and_then(|message| message.text(scope).ok()).unwrap_or(default);
            format!("{} {detail}", message.trim()).trim().to_owned()
        }))
    }

    /// Runs the review of the contract at `index`, unless it has already approved this answer.
    fn run_review(
        &mut self,
        index: usize,
        review: &Review,
        answer_key: &str,
        output: &Value,
    ) -> Progress<Result<(), Objection>> {
        let latest = self
            .task
            .reviews
            .iter()
            .rfind(|result| result.review == index && result.answer_key == answer_key);
        if latest.is_some_and(|result| result.approved) {
            return Ok(Ok(()));
        }
        // A message may have ended a review before its verdict, and that one's name is taken.
        let name = format!("review.{}", self.task.reviews.len() + self.task.messages.taken + 1);
        let ReviewReply { approved, feedback, by } = match &review.by {
            Some(agent) => self.agent_review(&name, agent, output)?,
            None => self.person_review(&name, output)?,
        };
        self.record(Event::Reviewed {
            answer: answer_key.to_owned(),
            review: index,
            approved,
            feedback: feedback.clone(),
            by: by.clone(),
        });
        if approved {
            return Ok(Ok(()));
        }
        let this_attempt = &self.task.reviews[self.task.attempt.first_review..];
        let rejections =
            this_attempt.iter().filter(|result| result.review == index && !result.approved).count();
        Ok(Err(Objection::Review { by, feedback, is_last_round: rejections >= review.rounds as usize }))
    }

    /// Starts the reviewer as a child task, and waits for its verdict.
    fn agent_review(&mut self, name: &str, agent: &str, output: &Value) -> Progress<ReviewReply> {
        let id = self.task.id.child(name);
        match self.task.children.by_id.get(&id) {
            Some(child) if child.attempt == self.task.attempt.number => {
                let ending = child.ending.as_ref().ok_or(Stop::Wait)?;
                return match (child.output(), &ending.error) {
                    (Some(verdict), _) => {
                        let feedback = verdict["feedback"].as_str().unwrap_or_default().to_owned();
                        Ok(ReviewReply {
                            approved: verdict["approved"] == true,
                            feedback,
                            by: agent.to_owned(),
                        })
                    }
                    (None, Some(error)) => {
                        Err(error.kind.because(format!("the reviewer failed: {error}")).into())
                    }
                    (None, None) => Err(Stop::Wait),
                };
            }
            Some(_) => {}
            None => self.ledger.check_task_limit(&self.task.id, 1)?,
        }
        // The root's task is the request, which an isolated reviewer must not see.
        let is_isolated = self
            .decision_context
            .stored_definitions
            .agents
            .get(agent)
            .is_some_and(|reviewer| reviewer.isolated);
        let own = &self.task.assignment;
        let assignment = Assignment {
            text: Some(review_task(self.task, output, !(is_isolated && self.task.id.is_root()))),
            item: own.item.clone(),
            needs: self.task.assignment.needs.clone(),
            hidden: HiddenInputs { isolated: self.hidden_from_children().isolated, ..own.hidden.clone() },
            role: Role::Reviewer,
            ..self.assignment_for(Work::Agent(agent.to_owned()))
        };
        let input_hash = assignment.input_hash(&[], 0);
        self.start_child(id, None, assignment, input_hash, None);
        Err(Stop::Wait)
    }

    fn person_review(&mut self, name: &str, output: &Value) -> Progress<ReviewReply> {
        let text = self.task.assignment.text.clone();
        let key = format!("{name} {}", self.task.attempt.number);
        let resolution = self.ask_person(&key, || InboxRequest::Review { text, output: output.clone() })?;
        let by = resolution.by.clone();
        match &resolution.decision {
            InboxDecision::Approved { note, .. } => {
                Ok(ReviewReply { approved: true, feedback: note.clone().unwrap_or_default(), by })
            }
            InboxDecision::Rejected { reason } => {
                let feedback = reason.clone().unwrap_or_else(|| "no reason was given".into());
                Ok(ReviewReply { approved: false, feedback, by })
            }
            _ => Err(FailureKind::Refused.because(resolution.refusal_message("the review")).into()),
        }
    }
}
