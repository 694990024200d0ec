//! `eval --against`: finds the other version of the cluster, and says which cases it and the current one really differ on.

use super::folder_of;
use super::report::CaseResult;
use crate::context::CommandContext;
use crate::display::format_usage;
use crate::exit::{CommandError, CommandResult};
use crate::output::{self, one_line};
use convoke_analysis::eval::chance::{self, SIGNIFICANCE, Tally};
use convoke_core::Usage;
use convoke_skills::git::{GitCache, GitError, GitSource};
use convoke_spec::{Cluster, LoadOptions};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// The version that the current one is compared with.
pub(super) struct Baseline {
    pub(super) name: String,
    file: PathBuf,
    /// A checkout has no `.env`, so it gets the current one.
    dotenv_folder: Option<PathBuf>,
}

impl Baseline {
    pub(super) fn find(context: &CommandContext, name: String) -> CommandResult<Baseline> {
        let file = convoke_spec::locate_cluster_file(Path::new(&name));
        if file.is_file() {
            return Ok(Baseline { name, file, dotenv_folder: None });
        }
        let folder = folder_of(&context.file);
        let checkout = check_out(folder, &name).map_err(|why| {
            CommandError::usage(format!(
                "`{name}` is no cluster file, and git cannot give that version: {why}"
            ))
        })?;
        let file = checkout.join(context.file.file_name().unwrap_or_default());
        Ok(Baseline { name, file, dotenv_folder: Some(folder.into()) })
    }

    pub(super) fn load(&self, options: &LoadOptions) -> CommandResult<Cluster> {
        let options = LoadOptions { dotenv_folder: self.dotenv_folder.clone(), ..options.clone() };
        Cluster::load(&self.file, &options).map_err(CommandError::InvalidFile)
    }
}

fn check_out(folder: &Path, reference: &str) -> Result<PathBuf, GitError> {
    let source = GitSource::of_folder(folder)?.at_local_revision(reference)?;
    let cache = GitCache::open(std::env::var("CONVOKE_CACHE").ok())?;
    source.folder_in(&cache.checkout(&source, &cache.resolve(&source)?)?)
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    #[default]
    Same,
    WithinChance,
    Better,
    Worse,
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
        let all: Vec<_> = self.cases.iter().map(|case| (case.before, case.now)).collect();
        if self.has(Verdict::Worse) {
            self.verdict = Verdict::Worse;
        } else if chance::probability(&all) <= SIGNIFICANCE {
            self.verdict = direction(&all);
        } else if self.has(Verdict::Better) {
            self.verdict = Verdict::Better;
        }
    }

    fn has(&self, verdict: Verdict) -> bool {
        self.cases.iter().any(|case| case.verdict == verdict)
    }

    pub(super) fn is_worse(&self) -> bool {
        self.verdict == Verdict::Worse
    }

    pub(super) fn summary(&self) -> &'static str {
        match self.verdict {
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
            };
            let model = model.as_ref().map(|model| format!(" [{model}]")).unwrap_or_default();
            let tallies =
                format!("{}/{} before, {}/{} now", before.passed, before.runs, now.passed, now.runs);
            output::line(&format!("{label}  {suite}: {}{model}  ({tallies})", one_line(case, 120)))?;
        }
        for case in self.cases.iter().filter(|case| case.before.runs == 0 || case.now.runs == 0) {
            output::line(&format!(
                "not compared  {}: {}  (its judge gave no verdict)",
                case.suite,
                one_line(&case.case, 120)
            ))?;
        }
        if self.further_usage.tokens() > 0 {
            output::note(&format!("The further runs: {}", format_usage(&self.further_usage)));
        }
        output::line(self.summary())
    }
}
