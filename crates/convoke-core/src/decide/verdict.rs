//! Whether an answer passes: its schema, then the checks, then the reviews. And the artifacts made from it.

use super::lifecycle::refused;
use super::{Decider, Progress, Stop};
use crate::builtin::output_schema;
use crate::definition::{Check, Review, Terms, Test};
use crate::grounding::Sources;
use crate::inbox::{Ask, Ruling};
use crate::task::Outcome;
use crate::template::{Scope, render_file};
use crate::text::{clip, is_inner_path, listed};
use crate::value::to_text;
use crate::{
    Artifact, Assignment, CallId, Event, Failure, FailureKind, Hidden, Refusal, Role, Work, digest, prompt,
};
use serde_json::Value;
use std::sync::Arc;

pub(super) enum Objection {
    Check(String),
    /// `last` says that the rounds are used up.
    Review {
        by: String,
        feedback: String,
        last: bool,
    },
}

impl Objection {
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Objection::Check(fault) => FailureKind::Check.because(fault),
            Objection::Review { by, feedback, .. } => {
                FailureKind::Rejected.because(format!("{by} rejected the work: {feedback}"))
            }
        }
    }
}

impl<'a> Decider<'a> {
    /// The agent's or workflow's own terms. They describe its usual work, so they do not bind a verdict.
    fn own_terms(&self) -> Option<&'a Terms> {
        self.world
            .kept
            .terms(&self.task.assignment.work)
            .filter(|_| self.task.assignment.role == Role::Worker)
    }

    /// The verdict on work that has no model to send it back to.
    pub(super) fn insist(&mut self, output: Arc<Value>) -> Progress<Arc<Value>> {
        self.verdict(&output)?.map(|()| output).map_err(|objection| objection.into_failure().into())
    }

    pub(super) fn verdict(&mut self, output: &Value) -> Progress<Result<(), Objection>> {
        if let Err(fault) = output_schema(self.task, self.world).map_or(Ok(()), |schema| schema.check(output))
        {
            return Ok(Err(Objection::Check(format!("the output does not fit its schema: {fault}"))));
        }
        let unexplained = matches!(to_text(&output["feedback"]).trim(), "" | "null" | "[]");
        if self.task.assignment.role != Role::Worker && output["approved"] == false && unexplained {
            return Ok(Err(Objection::Check(
                "a rejection needs `feedback` that says what must change".into(),
            )));
        }
        let terms = [self.own_terms(), self.own_step().map(|step| &step.terms)];
        if terms.iter().flatten().all(|terms| terms.checks.is_empty() && terms.review.is_none()) {
            return Ok(Ok(()));
        }
        let answer = self.answer_key(output);
        let mut faults = Vec::new();
        for (side, terms) in terms.iter().enumerate().filter_map(|(side, terms)| Some((side, (*terms)?))) {
            let scope = if side == 0 { self.own_scope(output) } else { self.step_scope(output) };
            for (position, check) in terms.checks.iter().enumerate() {
                // A tool is not troubled with an answer that is already known to be wrong.
                if faults.is_empty() || !matches!(check.test, Test::Tool(_)) {
                    let call = CallId::new(format!("check.{answer}.{side}.{position}"));
                    faults.extend(self.check(check, &scope, &call)?);
                }
            }
        }
        if !faults.is_empty() {
            return Ok(Err(Objection::Check(faults.join(" "))));
        }
        for (side, review) in
            terms.iter().enumerate().filter_map(|(side, terms)| Some((side, (*terms)?.review.as_ref()?)))
        {
            if let Err(objection) = self.review(side, review, &answer, output)? {
                return Ok(Err(objection));
            }
        }
        Ok(Ok(()))
    }

    /// Names this answer, so that its tool checks and reviews happen once however often it is decided on.
    fn answer_key(&self, output: &Value) -> String {
        let occasion = match self.task.assignment.work {
            Work::Agent(_) => self.task.transcript.turns + u64::from(self.task.remote.sends),
            _ => self.task.attempt.number.into(),
        };
        format!("{occasion}-{}", &digest(output.to_string().as_bytes())[..8])
    }

    fn own_scope(&self, output: &Value) -> Scope {
        let own = self.task.tool_results().filter(|(id, ..)| !id.as_str().starts_with("check."));
        let calls: Value = own
            .map(|(_, sent, result)| {
                serde_json::json!({
                    "tool": sent.tool.to_string(),
                    "args": sent.args,
                    "result": result,
                })
            })
            .collect();
        self.workflow_scope()
            .with_view("needs", self.task.assignment.needs.for_templates())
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

    /// What is wrong, if the check fails. One that cannot be worked out fails too.
    fn check(&mut self, check: &Check, scope: &Scope, call: &CallId) -> Progress<Option<String>> {
        // Each failure is a default message, and a detail that also goes after the file's own message.
        let failure = match &check.test {
            Test::Expr(expression) => match expression.holds(scope) {
                Ok(true) => None,
                Ok(false) => Some((format!("The check `{}` failed.", expression.0), String::new())),
                Err(fault) => Some(("A check failed.".into(), format!("({fault})"))),
            },
            Test::Grounded(expression) => {
                match expression
                    .value(scope)
                    .map(|claimed| Sources::of(self.task, self.view().readable()).lacks(&claimed))
                {
                    Ok(invented) if invented.is_empty() => None,
                    Ok(invented) => {
                        let invented = listed(invented.iter().take(10).map(|value| clip(value, 80)));
                        let detail = format!("Not in the request, the inputs or a tool result: {invented}.");
                        Some((format!("Every value in `{}` must be copied exactly.", expression.0), detail))
                    }
                    Err(fault) => Some(("A check failed.".into(), format!("({fault})"))),
                }
            }
            Test::Tool(tool) => {
                let args = tool
                    .args
                    .value(scope)
                    .map_err(|fault| FailureKind::Template.because(format!("a check's `args`: {fault}")))?;
                match self.gate(call, &tool.tool, args, None)? {
                    Outcome::Value(_) => None,
                    Outcome::Error(fault) | Outcome::Refused(Refusal::BadArguments, fault) => {
                        Some((format!("The check {} failed:", tool.tool), clip(&fault, 2_000).into_owned()))
                    }
                    Outcome::Refused(_, why) => return Err(FailureKind::Refused.because(why).into()),
                }
            }
        };
        Ok(failure.map(|(default, detail)| {
            let message =
                check.message.as_ref().and_then(|message| message.text(scope).ok()).unwrap_or(default);
            format!("{} {detail}", message.trim()).trim_end().to_owned()
        }))
    }

    fn review(
        &mut self,
        side: usize,
        review: &Review,
        answer: &str,
        output: &Value,
    ) -> Progress<Result<(), Objection>> {
        let is_this = |verdict: &&crate::task::Verdict| verdict.review == side && verdict.answer == answer;
        if self.task.reviews.iter().rev().find(is_this).is_some_and(|verdict| verdict.approved) {
            return Ok(Ok(()));
        }
        let name = format!("review.{}", self.task.reviews.len() + 1);
        let (approved, feedback, by) = match &review.by {
            Some(agent) => self.agent_review(&name, agent, output)?,
            None => self.person_review(&name, output)?,
        };
        let event = Event::Reviewed {
            answer: answer.to_owned(),
            review: side,
            approved,
            feedback: feedback.clone(),
            by: by.clone(),
        };
        self.record(event);
        let rounds = self.task.reviews[self.task.attempt.first_review..]
            .iter()
            .filter(|verdict| verdict.review == side && !verdict.approved);
        let last = rounds.count() >= review.rounds as usize;
        Ok(if approved { Ok(()) } else { Err(Objection::Review { by, feedback, last }) })
    }

    fn agent_review(&mut self, name: &str, agent: &str, output: &Value) -> Progress<(bool, String, String)> {
        let id = self.task.id.child(name);
        match self.task.children.get(&id) {
            Some(child) if child.attempt == self.task.attempt.number => {
                let ending = child.ending.as_ref().ok_or(Stop::Wait)?;
                return match (child.output(), &ending.error) {
                    (Some(verdict), _) => {
                        let feedback = verdict["feedback"].as_str().unwrap_or_default().to_owned();
                        Ok((verdict["approved"] == true, feedback, agent.to_owned()))
                    }
                    (None, Some(error)) => {
                        Err(error.kind.because(format!("the reviewer failed: {error}")).into())
                    }
                    (None, None) => Err(Stop::Wait),
                };
            }
            Some(_) => {}
            None => self.ledger.check_room(&self.task.id, 1)?,
        }
        // The root's task is the request.
        let is_isolated = self.world.kept.agents.get(agent).is_some_and(|reviewer| reviewer.isolated);
        let own = &self.task.assignment;
        let assignment = Assignment {
            text: Some(prompt::review(self.task, output, !(is_isolated && self.task.id.is_root()))),
            item: own.item.clone(),
            needs: self.task.assignment.needs.clone(),
            hidden: Hidden { isolated: self.hidden_from_children().isolated, ..own.hidden.clone() },
            role: Role::Reviewer,
            ..self.assignment_for(Work::Agent(agent.to_owned()))
        };
        let given = assignment.given(&[], 0);
        self.start_child(id, None, (assignment, given), None);
        Err(Stop::Wait)
    }

    fn person_review(&mut self, name: &str, output: &Value) -> Progress<(bool, String, String)> {
        let text = self.task.assignment.text.clone();
        let key = format!("{name} {}", self.task.attempt.number);
        match self.ask(&key, || Ask::Review { text, output: output.clone() })? {
            (Ruling::Approved { .. }, by) => Ok((true, String::new(), by)),
            (Ruling::Rejected { reason }, by) => {
                Ok((false, reason.unwrap_or_else(|| "no reason was given".into()), by))
            }
            (ruling, by) => Err(FailureKind::Refused.because(refused("the review", &ruling, &by)).into()),
        }
    }

    pub(super) fn render_artifacts(&mut self, output: &Value) -> Result<Vec<Artifact>, Failure> {
        let Some(terms) = self.own_terms().filter(|terms| !terms.artifacts.is_empty()) else {
            return Ok(Vec::new());
        };
        let scope = self.own_scope(output);
        let mut artifacts = Vec::new();
        for template in &terms.artifacts {
            let fault =
                |fault| FailureKind::Template.because(format!("the artifact {}: {fault}", template.name.0));
            let name = template.name.text(&scope).map_err(fault)?;
            if !is_inner_path(&name) {
                return Err(fault(format!(
                    "its name came out as {:?}, which is not a path inside a folder",
                    clip(&name, 80)
                )));
            }
            let content = render_file(&name, &template.source, &scope).map_err(fault)?.into_bytes();
            let file = digest(&content);
            artifacts.push(Artifact { name, file: file.clone(), size: content.len() as u64 });
            self.decision.blobs.push((file, content));
        }
        Ok(artifacts)
    }
}
