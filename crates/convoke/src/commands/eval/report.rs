//! The results of test cases, for a person, as JSON and as JUnit XML.

use crate::exit::Outcome;
use crate::output::{self, brief};
use convoke_core::{Millis, Usage};
use convoke_runtime::trial::Attempt;
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::Path;

/// One of the things being compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Variant {
    pub(crate) model: Option<String>,
    /// What `--against` named. Such a version is there to compare with, and its failures fail nothing.
    pub(crate) version: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) suite: String,
    pub(super) case: String,
    #[serde(flatten)]
    pub(super) variant: Variant,
    pub(super) attempts: Vec<Attempt>,
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) rows: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Totals {
    passed: usize,
    runs: usize,
    pass_rate: f64,
    usage: Usage,
    /// Summed over the runs, also where they went side by side.
    ms: Millis,
}

impl Totals {
    fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Totals {
        let mut totals = Totals::default();
        for Attempt { failures, usage, ms, .. } in rows.into_iter().flat_map(|row| &row.attempts) {
            totals.passed += usize::from(failures.is_empty());
            totals.runs += 1;
            totals.usage += *usage;
            totals.ms.0 += ms.0;
        }
        Totals { pass_rate: totals.passed as f64 / totals.runs.max(1) as f64, ..totals }
    }
}

impl Variant {
    fn label(&self) -> Option<String> {
        self.model
            .iter()
            .chain(&self.version)
            .cloned()
            .reduce(|model, version| format!("{model} at {version}"))
    }

    fn suffix(&self) -> String {
        self.label().map(|label| format!(" [{label}]")).unwrap_or_default()
    }
}

impl Row {
    /// `keeps_runs` says that `convoke show` will still find them.
    pub(super) fn progress(&self, keeps_runs: bool) -> String {
        let Totals { passed, runs, ms, .. } = Totals::of([self]);
        let (verdict, tally) = (
            if passed == runs { "pass" } else { "FAIL" },
            if runs > 1 { format!("{passed}/{runs}, ") } else { String::new() },
        );
        let mut text = format!(
            "{verdict}  {}: {}{}  ({tally}{ms})",
            brief(&self.suite, 80),
            brief(&self.case, 120),
            self.variant.suffix()
        );
        let mut faults = IndexMap::new();
        for attempt in &self.attempts {
            attempt.failures.iter().for_each(|fault| {
                _ = faults.entry(fault).or_insert(attempt.run.as_ref().filter(|_| keeps_runs))
            });
        }
        for (fault, run) in faults {
            text += &format!(
                "\n        {}{}",
                brief(fault, 400),
                run.map(|run| format!("  (run {run})")).unwrap_or_default()
            );
        }
        text
    }
}

impl Report {
    fn by_variant(&self) -> IndexMap<&Variant, Vec<&Row>> {
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        self.rows.iter().for_each(|row| groups.entry(&row.variant).or_default().push(row));
        groups
    }

    pub(super) fn passes(&self, share: f64) -> bool {
        self.by_variant()
            .into_iter()
            .all(|(variant, rows)| variant.version.is_some() || Totals::of(rows).pass_rate >= share)
    }

    pub(super) fn json(&self, ok: bool) -> Value {
        let with_totals = |mut head: Value, totals: Totals| {
            json!(totals)
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| head[key] = value.clone());
            head
        };
        let variants: Value = self
            .by_variant()
            .into_iter()
            .map(|(variant, rows)| with_totals(json!(variant), Totals::of(rows)))
            .collect();
        let cases: Value = self.rows.iter().map(|row| with_totals(json!(row), Totals::of([row]))).collect();
        with_totals(
            json!({"ok": ok, "variants": variants, "cases": cases}),
            Totals::of(self.rows.iter().filter(|row| row.variant.version.is_none())),
        )
    }

    /// The totals and, in a comparison, the cases that came out differently.
    pub(super) fn print(&self) -> Outcome<()> {
        let groups = self.by_variant();
        let totals = groups.iter().map(|(variant, rows)| {
            let Totals { passed, runs, pass_rate, usage, ms } = Totals::of(rows.iter().copied());
            let cost = usage.shown_cost().unwrap_or("-".into());
            let tokens = indicatif::HumanCount(usage.tokens()).to_string();
            [
                brief(&variant.label().unwrap_or("current".into()), 80),
                format!("{passed}/{runs} ({:.0}%)", 100.0 * pass_rate),
                tokens,
                cost,
                ms.to_string(),
            ]
        });
        output::table(["", "PASSED", "TOKENS", "COST", "TIME"], totals)?;
        let first = groups.values().next().into_iter().flatten();
        for (variant, rows) in groups.iter().skip(1) {
            for (base, row) in first.clone().zip(rows) {
                let (before, after) = (Totals::of([*base]), Totals::of([*row]));
                if before.passed != after.passed {
                    let (case, runs) = (brief(&row.case, 120), after.runs);
                    output::line(&format!(
                        "differs  {}: {case}  {}/{runs}{} and {}/{runs}{}",
                        row.suite,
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

    /// One test for each run of a case.
    pub(super) fn write_junit(&self, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
        let mut suites = IndexMap::new();
        for row in self.rows.iter().filter(|row| row.variant.version.is_none()) {
            let name = format!("{}{}", row.suite, row.variant.suffix());
            let suite = suites.entry(name.clone()).or_insert_with(|| TestSuite::new(name.as_str()));
            for (number, Attempt { failures, ms, run, .. }) in (1..).zip(&row.attempts) {
                let mut status = TestCaseStatus::success();
                if let Some(first) = failures.first() {
                    status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status.set_message(first).set_description(failures.join("\n"));
                }
                let mut test = TestCase::new(
                    if row.attempts.len() > 1 { format!("{} #{number}", row.case) } else { row.case.clone() },
                    status,
                );
                test.set_classname(name.as_str()).set_time((*ms).into());
                run.iter().for_each(|run| _ = test.set_system_out(format!("run {run}")));
                suite.add_test_case(test);
            }
        }
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Ok(quick_junit::Report::new("convoke")
            .add_test_suites(suites.into_values())
            .serialize(std::fs::File::create(path)?)?)
    }
}
