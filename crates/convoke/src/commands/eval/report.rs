//! Reports the results of test cases as text, as JSON and as JUnit XML.

use super::comparison::Comparison;
use crate::exit::CommandResult;
use crate::output::{self, one_line};
use convoke_analysis::eval::CaseAttempt;
use convoke_core::{Millis, Usage};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::Path;

/// One combination of a model and a skill version, which the cases are run on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct EvalVariant {
    pub(crate) model: Option<String>,
    /// The version that `--against` named. It is only a baseline, so its failures do not fail the command.
    pub(crate) version: Option<String>,
}

/// All the attempts at one case on one variant.
#[derive(Serialize)]
pub(super) struct CaseResult {
    pub(super) suite: String,
    pub(super) case: String,
    #[serde(flatten)]
    pub(super) variant: EvalVariant,
    pub(super) attempts: Vec<CaseAttempt>,
}

/// The results of every case that has been run.
#[derive(Default)]
pub(super) struct Report {
    pub(super) results: Vec<CaseResult>,
    /// It has no cases without `eval --against`.
    pub(super) comparison: Comparison,
}

#[derive(Default, Serialize)]
struct Totals {
    passed: usize,
    runs: usize,
    pass_rate: f64,
    usage: Usage,
    /// The sum of the runs' durations, even if they ran concurrently.
    ms: Millis,
}

impl Totals {
    fn of<'a>(results: impl IntoIterator<Item = &'a CaseResult>) -> Totals {
        let mut totals = Totals::default();
        for CaseAttempt { failures, usage, ms, .. } in results.into_iter().flat_map(|result| &result.attempts)
        {
            totals.passed += usize::from(failures.is_empty());
            totals.runs += 1;
            totals.usage += *usage;
            totals.ms.0 += ms.0;
        }
        Totals { pass_rate: totals.passed as f64 / totals.runs.max(1) as f64, ..totals }
    }
}

impl EvalVariant {
    pub(super) fn label(&self) -> Option<String> {
        match (&self.model, &self.version) {
            (Some(model), Some(version)) => Some(format!("{model} at {version}")),
            (Some(label), None) | (None, Some(label)) => Some(label.clone()),
            (None, None) => None,
        }
    }

    fn suffix(&self) -> String {
        self.label().map(|label| format!(" [{label}]")).unwrap_or_default()
    }
}

impl CaseResult {
    /// Formats the case's verdict and its distinct failures. Run ids are included only if `runs_are_stored`,
    /// because otherwise `convoke show` could not find them.
    pub(super) fn format_verdict(&self, runs_are_stored: bool) -> String {
        let Totals { passed, runs, ms, .. } = Totals::of([self]);
        let verdict = if passed == runs { "pass" } else { "FAIL" };
        let tally = if runs > 1 { format!("{passed}/{runs}, ") } else { String::new() };
        let mut text = format!(
            "{verdict}  {}: {}{}  ({tally}{ms})",
            one_line(&self.suite, 80),
            one_line(&self.case, 120),
            self.variant.suffix()
        );
        let mut failures = IndexMap::new();
        for attempt in &self.attempts {
            let run = if runs_are_stored { attempt.run.as_ref() } else { None };
            for failure in &attempt.failures {
                failures.entry(failure).or_insert(run);
            }
        }
        for (failure, run) in failures {
            text += &format!(
                "\n        {}{}",
                one_line(failure, 400),
                run.map(|run| format!("  (run {run})")).unwrap_or_default()
            );
        }
        text
    }
}

impl Report {
    fn by_variant(&self) -> IndexMap<&EvalVariant, Vec<&CaseResult>> {
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for result in &self.results {
            groups.entry(&result.variant).or_default().push(result);
        }
        groups
    }

    pub(super) fn passes(&self, min_pass_rate: f64) -> bool {
        !self.comparison.may_be_worse()
            && self.by_variant().into_iter().all(|(variant, results)| {
                variant.version.is_some() || Totals::of(results).pass_rate >= min_pass_rate
            })
    }

    pub(super) fn json(&self, ok: bool) -> Value {
        let with_totals = |mut head: Value, totals: Totals| {
            if let Value::Object(fields) = json!(totals) {
                for (key, value) in fields {
                    head[key] = value;
                }
            }
            head
        };
        let variants: Value = self
            .by_variant()
            .into_iter()
            .map(|(variant, results)| with_totals(json!(variant), Totals::of(results)))
            .collect();
        let cases: Value =
            self.results.iter().map(|result| with_totals(json!(result), Totals::of([result]))).collect();
        let mut head = json!({"ok": ok, "variants": variants, "cases": cases});
        if !self.comparison.cases.is_empty() {
            head["comparison"] = json!(self.comparison);
        }
        with_totals(head, Totals::of(self.results.iter().filter(|result| result.variant.version.is_none())))
    }

    /// Prints the totals and, if there are several variants, the cases whose results differ from the first's.
    pub(super) fn print(&self) -> CommandResult<()> {
        let groups = self.by_variant();
        let totals = groups.iter().map(|(variant, results)| {
            let Totals { passed, runs, pass_rate, usage, ms } = Totals::of(results.iter().copied());
            let cost = usage.shown_cost().unwrap_or("-".into());
            let tokens = indicatif::HumanCount(usage.tokens()).to_string();
            [
                one_line(&variant.label().unwrap_or("current".into()), 80),
                format!("{passed}/{runs} ({:.0}%)", 100.0 * pass_rate),
                tokens,
                cost,
                ms.to_string(),
            ]
        });
        output::table(["", "PASSED", "TOKENS", "COST", "TIME"], totals)?;
        if !self.comparison.cases.is_empty() {
            return self.comparison.print();
        }
        let first = groups.values().next().into_iter().flatten();
        for (variant, results) in groups.iter().skip(1) {
            for (base, result) in first.clone().zip(results) {
                let before = Totals::of([*base]);
                let after = Totals::of([*result]);
                if before.passed != after.passed {
                    let case = one_line(&result.case, 120);
                    let runs = after.runs;
                    output::line(&format!(
                        "differs  {}: {case}  {}/{runs}{} and {}/{runs}{}",
                        result.suite,
                        before.passed,
                        base.variant.suffix(),
                        after.passed,
                        variant.suffix()
                    ))?;
                }
            }
        }
        Ok(())
    }

    /// Writes a JUnit report with one test for each run of a case.
    pub(super) fn write_junit(&self, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
        let mut suites = IndexMap::new();
        for result in self.results.iter().filter(|result| result.variant.version.is_none()) {
            let name = format!("{}{}", result.suite, result.variant.suffix());
            let suite = suites.entry(name.clone()).or_insert_with(|| TestSuite::new(name.as_str()));
            for (number, CaseAttempt { failures, ms, run, .. }) in (1..).zip(&result.attempts) {
                let mut status = TestCaseStatus::success();
                if let Some(first) = failures.first() {
                    status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status.set_message(first).set_description(failures.join("\n"));
                }
                let mut test = TestCase::new(
                    if result.attempts.len() > 1 {
                        format!("{} #{number}", result.case)
                    } else {
                        result.case.clone()
                    },
                    status,
                );
                test.set_classname(name.as_str()).set_time((*ms).into());
                if let Some(run) = run {
                    test.set_system_out(format!("run {run}"));
                }
                suite.add_test_case(test);
            }
        }
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        Ok(quick_junit::Report::new("convoke")
            .add_test_suites(suites.into_values())
            .serialize(std::fs::File::create(path)?)?)
    }
}
