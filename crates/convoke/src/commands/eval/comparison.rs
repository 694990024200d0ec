//! `eval --against`: says which cases the current version of the cluster and another really differ on.

use super::report::CaseResult;
use crate::display::format_usage;
use crate::exit::CommandResult;
use crate::output::{self, one_line};
use convoke_analysis::eval::chance::{self, SIGNIFICANCE, Tally};
use convoke_core::Usage;
use convoke_core::data::text::listed;
use serde::Serialize;

const MAX_FILES_NAMED: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    #[default]
    Same,
    WithinChance,
    Better,
    Worse,
    /// One of the versions has no attempt that its judge decided.
    NotCompared,
}

#[derive(Serialize)]
pub(super) struct ComparedCase {
    pub(super) suite: String,
    pub(super) case: String,
    model: Option<String>,
    /// The runs that the verdict rests on. They are the further ones, if there were any.
    before: Tally,
    now: Tally,
    pub(super) verdict: Verdict,
    #[serde(skip)]
    pub(super) differs: bool,
}

#[derive(Default, Serialize)]
pub(super) struct Comparison {
    pub(super) cases: Vec<ComparedCase>,
    /// On all the cases together.
    verdict: Verdict,
    /// What the further runs have used. The totals leave it out, so that they stay comparable.
    pub(super) further_usage: Usage,
    /// What the cluster's folder has and the other version lacks.
    pub(super) missing_files: Vec<String>,
}

fn tally(result: &CaseResult) -> Tally {
    let judged = result.attempts.iter().filter(|attempt| !attempt.is_unjudged);
    Tally {
        passed: judged.clone().filter(|attempt| attempt.failures.is_empty()).count(),
        runs: judged.count(),
    }
}

/// How many more passes the current version has than an equal share would give it.
fn gain((before, now): &(Tally, Tally)) -> f64 {
    let share = (before.passed + now.passed) as f64 / (before.runs + now.runs).max(1) as f64;
    now.passed as f64 - share * now.runs as f64
}

fn direction(cases: &[(Tally, Tally)]) -> Verdict {
    if cases.iter().map(gain).sum::<f64>() > 0.0 { Verdict::Better } else { Verdict::Worse }
}

impl ComparedCase {
    pub(super) fn of(before: &CaseResult, now: &CaseResult) -> ComparedCase {
        let (suite, case, model) = (now.suite.clone(), now.case.clone(), now.variant.model.clone());
        let (before, now) = (tally(before), tally(now));
        ComparedCase {
            suite,
            case,
            model,
            before,
            now,
            verdict: Verdict::Same,
            differs: before.passed * now.runs != now.passed * before.runs,
        }
    }

    /// The first runs are left out, since the case was picked for their difference.
    pub(super) fn confirm(&mut self, before: &CaseResult, now: &CaseResult) {
        (self.before, self.now) = (tally(before), tally(now));
    }

    fn probability(&self) -> f64 {
        chance::probability(&[(self.before, self.now)])
    }
}

impl Comparison {
    pub(super) fn decide(&mut self) {
        let differing: Vec<_> = self.cases.iter_mut().filter(|case| case.differs).collect();
        let threshold = chance::threshold(&Vec::from_iter(differing.iter().map(|case| case.probability())));
        if !differing.is_empty() {
            self.verdict = Verdict::WithinChance;
        }
        for case in differing {
            let is_real = case.probability() <= threshold;
            case.verdict =
                if is_real { direction(&[(case.before, case.now)]) } else { Verdict::WithinChance };
        }
        for case in self.cases.iter_mut().filter(|case| case.before.runs == 0 || case.now.runs == 0) {
            case.verdict = Verdict::NotCompared;
        }
        let all: Vec<_> = self.cases.iter().map(|case| (case.before, case.now)).collect();
        if self.has(Verdict::Worse) {
            self.verdict = Verdict::Worse;
        } else if chance::probability(&all) <= SIGNIFICANCE {
            self.verdict = direction(&all);
        } else if self.has(Verdict::Better) {
            self.verdict = Verdict::Better;
        }
        if self.verdict != Verdict::Worse && self.has(Verdict::NotCompared) {
            self.verdict = Verdict::NotCompared;
        }
    }

    fn has(&self, verdict: Verdict) -> bool {
        self.cases.iter().any(|case| case.verdict == verdict)
    }

    pub(super) fn may_be_worse(&self) -> bool {
        let has_passed = |case: &ComparedCase| case.now.runs > 0 && case.now.passed == case.now.runs;
        self.verdict == Verdict::Worse
            || self.cases.iter().any(|case| case.verdict == Verdict::NotCompared && !has_passed(case))
    }

    pub(super) fn summary(&self) -> String {
        let sentence = self.verdict_in_words();
        let has_gain = self.verdict == Verdict::Better || self.has(Verdict::Better);
        if !has_gain || self.missing_files.is_empty() {
            return sentence.into();
        }
        let files = listed(self.missing_files.iter().take(MAX_FILES_NAMED).map(|path| one_line(path, 120)));
        let more = if self.missing_files.len() > MAX_FILES_NAMED { " and more" } else { "" };
        format!(
            "{sentence} The other version ran without {files}{more}, which that commit lacks. That alone may be the cause."
        )
    }

    fn verdict_in_words(&self) -> &'static str {
        match self.verdict {
            Verdict::NotCompared => "A judge gave no verdict, so some cases were not compared.",
            Verdict::Same => "No case has changed.",
            Verdict::WithinChance => {
                "The differences are within chance. A higher `--repeat` can show smaller ones."
            }
            Verdict::Better => "The current version is better.",
            Verdict::Worse if self.has(Verdict::Better) => {
                "The current version is worse on some cases, and better on others."
            }
            Verdict::Worse => "The current version is worse.",
        }
    }

    pub(super) fn print(&self) -> CommandResult<()> {
        for ComparedCase { suite, case, model, before, now, verdict, .. } in &self.cases {
            let label = match verdict {
                Verdict::Same => continue,
                Verdict::WithinChance => "within chance",
                Verdict::Better => "better",
                Verdict::Worse => "WORSE",
                Verdict::NotCompared => "not compared",
            };
            let model = model.as_ref().map(|model| format!(" [{model}]")).unwrap_or_default();
            let tallies =
                format!("{}/{} before, {}/{} now", before.passed, before.runs, now.passed, now.runs);
            output::line(&format!("{label}  {suite}: {}{model}  ({tallies})", one_line(case, 120)))?;
        }
        if self.further_usage.tokens() > 0 {
            output::note(&format!("The further runs: {}", format_usage(&self.further_usage)));
        }
        output::line(&self.summary())
    }
}
