//! Runs suites of test cases on one store, and collects their results into one report.

use super::baseline::Baseline;
use super::comparison::ComparedCase;
use super::report::{CaseResult, EvalVariant, Report};
use crate::arguments::EvalFlags;
use crate::context::{CALLER, CommandContext};
use crate::display::Display;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{input, output, signals, unused_settings};
use convoke_analysis::eval::chance;
use convoke_runtime::{EvalSetup, Judges, Runtime};
use convoke_spec::cases::{self, EvalCase, EvalSuite};
use convoke_spec::{Cluster, LoadOptions, LoadPurpose};
use convoke_store::Store;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;
use tokio::sync::watch;

/// Some cases of one suite, and how to run them.
#[derive(Clone, Copy)]
struct Batch<'a> {
    suite: &'a str,
    cases: &'a [&'a EvalCase],
    repeat: usize,
    /// It may override the agent that a case goes to.
    target: fn(&EvalCase) -> Option<&'static str>,
}

pub(crate) struct EvalSession<'a> {
    context: &'a CommandContext,
    eval_flags: &'a EvalFlags,
    store: Store,
    /// A temporary folder for the store, if there is no cluster file to put it beside.
    temporary_store: Option<TempDir>,
    stopped: watch::Receiver<bool>,
    report: Report,
}

impl<'a> EvalSession<'a> {
    pub(crate) async fn open(
        context: &'a CommandContext,
        eval_flags: &'a EvalFlags,
    ) -> CommandResult<EvalSession<'a>> {
        let temporary_store =
            if context.file.exists() { None } else { Some(TempDir::new().map_err(CommandError::setup)?) };
        let store = match &temporary_store {
            Some(folder) => {
                Store::open(convoke_store::Address { folder: folder.path().into(), ..Default::default() })
                    .await?
            }
            None => context.store().await?.clone(),
        };
        let (stop, stopped) = watch::channel(false);
        signals::on_stop(move || {
            // If the session has already ended, there is nothing to stop.
            stop.send(true).ok();
        })?;
        Ok(EvalSession { context, eval_flags, store, temporary_store, stopped, report: Report::default() })
    }

    /// Returns the models to compare. `None` stands for the cluster's own default.
    pub(crate) fn models(&self) -> Vec<Option<String>> {
        if self.eval_flags.model.is_empty() {
            vec![None]
        } else {
            self.eval_flags.model.iter().cloned().map(Some).collect()
        }
    }

    fn chosen<'s>(&self, suite: &'s EvalSuite) -> Vec<&'s EvalCase> {
        let part = self.eval_flags.case.as_deref().unwrap_or_default().to_lowercase();
        suite.cases.iter().filter(|case| case.name.to_lowercase().contains(&part)).collect()
    }

    /// Runs a suite on the cluster as loaded with `options`. `target` may override the agent that a case goes to.
    pub(crate) async fn run_suite(
        &mut self,
        name: &str,
        suite: &EvalSuite,
        variant: EvalVariant,
        options: &LoadOptions,
        target: fn(&EvalCase) -> Option<&'static str>,
    ) -> CommandResult<()> {
        let batch =
            Batch { suite: name, cases: &self.chosen(suite), repeat: self.eval_flags.repeat.get(), target };
        let results = self.run_batch(batch, self.context.load_cluster_with(options)?, &variant).await?;
        self.report.results.extend(results);
        Ok(())
    }

    /// Runs a suite on the cluster and on its other version. A few runs cannot tell a change from chance, so the cases
    /// whose results differ are then run some more.
    pub(super) async fn compare(
        &mut self,
        name: &str,
        suite: &EvalSuite,
        baseline: &Baseline,
        options: &LoadOptions,
    ) -> CommandResult<()> {
        let cases = self.chosen(suite);
        let batch =
            Batch { suite: name, cases: &cases, repeat: self.eval_flags.repeat.get(), target: |_| None };
        let (current, earlier) = self.run_on_both(batch, baseline, options).await?;
        let mut compared: Vec<_> =
            earlier.iter().zip(&current).map(|(before, now)| ComparedCase::of(before, now)).collect();
        self.report.results.extend(current.into_iter().chain(earlier));
        let (differing, cases): (Vec<_>, Vec<_>) =
            compared.iter_mut().zip(cases).filter(|(compared, _)| compared.differs).unzip();
        let repeat = chance::runs_to_confirm(cases.len());
        if !cases.is_empty() && self.eval_flags.repeat.get() < repeat {
            output::note(&format!(
                "{} differed, so each is run {repeat} more times on both versions.",
                output::counted(cases.len(), "case")
            ));
            let batch = Batch { suite: name, cases: &cases, repeat, target: |_| None };
            let (current, earlier) = self.run_on_both(batch, baseline, options).await?;
            for (compared, (before, now)) in differing.into_iter().zip(earlier.iter().zip(&current)) {
                compared.confirm(before, now);
            }
            for attempt in earlier.iter().chain(&current).flat_map(|result| &result.attempts) {
                self.report.comparison.further_usage += attempt.usage;
            }
        }
        self.report.comparison.cases.extend(compared);
        let is_own_output = |path: &&String| {
            [&self.eval_flags.junit, &self.eval_flags.html]
                .into_iter()
                .flatten()
                .any(|own| own.ends_with(path))
        };
        let missing = baseline.missing_files.iter().filter(|path| !is_own_output(path));
        self.report.comparison.missing_files = missing.cloned().collect();
        Ok(())
    }

    /// Returns the results of the current version, and those of the other.
    async fn run_on_both(
        &mut self,
        batch: Batch<'_>,
        baseline: &Baseline,
        options: &LoadOptions,
    ) -> CommandResult<(Vec<CaseResult>, Vec<CaseResult>)> {
        // Both load first, so that a wrong version costs no tokens.
        let (current, earlier) = (self.context.load_cluster_with(options)?, baseline.load(options)?);
        let variant = |version| EvalVariant { model: options.model.clone(), version };
        let results = self.run_batch(batch, current, &variant(None)).await?;
        Ok((results, self.run_batch(batch, earlier, &variant(Some(baseline.name.clone()))).await?))
    }

    fn setup_for(&self, cases: &[&EvalCase]) -> CommandResult<EvalSetup> {
        let paths = cases.iter().flat_map(|case| &case.turns).flat_map(|turn| &turn.attach);
        let files =
            paths.map(|path| Ok((path.clone(), input::attachment(path)?))).collect::<CommandResult<_>>()?;
        let criteria = cases.iter().flat_map(|case| &case.criteria);
        let default = self.eval_flags.judge.as_deref().map(|name| name.trim().to_owned());
        let more_models =
            criteria.clone().filter_map(|criterion| criterion.model.clone().or(default.clone())).collect();
        let cluster = self.context.load_cluster_with(&LoadOptions {
            more_models,
            purpose: LoadPurpose::Skills,
            ..LoadOptions::default()
        })?;
        Ok(EvalSetup {
            caller: CALLER.into(),
            is_live: self.eval_flags.live,
            files,
            judges: Judges::new(&cluster, default, criteria)?,
        })
    }

    async fn run_batch(
        &mut self,
        batch: Batch<'_>,
        cluster: Cluster,
        variant: &EvalVariant,
    ) -> CommandResult<Vec<CaseResult>> {
        let Batch { suite, cases, repeat, target } = batch;
        let eval_flags = self.eval_flags;
        let setup = self.setup_for(cases)?;
        unused_settings::warn_of_model(&cluster, variant.model.as_deref());
        // The embedded model answers one request at a time, so more would only queue and distort the timings.
        let parallel = cluster
            .models
            .get("default")
            .and_then(|model| model.parallel)
            .unwrap_or(usize::MAX)
            .min(eval_flags.parallel.get());
        let display = Display::for_model_preparation();
        let approve_as = eval_flags.yes.then(|| format!("{} (--yes)", self.context.user_name));
        let runtime = Runtime::new(
            cluster,
            self.store.clone(),
            convoke_runtime::Options { approve_as, observer: Some(display.observer()), ..Default::default() },
        );
        let attempts = stream::iter(cases.iter().flat_map(|case| std::iter::repeat_n(*case, repeat)));
        let mut attempts =
            attempts.map(|case| runtime.run_eval_case(case, target(case), &setup)).buffered(parallel);
        let mut results = Vec::new();
        let runs_are_stored = self.temporary_store.is_none();
        let work = async {
            for case in cases {
                let attempts = attempts.by_ref().take(repeat).try_collect().await?;
                let result = CaseResult {
                    suite: suite.into(),
                    case: case.name.clone(),
                    variant: variant.clone(),
                    attempts,
                };
                output::note(&result.format_verdict(runs_are_stored));
                results.push(result);
            }
            Ok::<_, convoke_runtime::Error>(())
        };
        let stop = async {
            // An error means that the signal handler is gone, which is also a reason to stop.
            self.stopped.wait_for(|stopped| *stopped).await.ok();
            runtime.stop();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = work => outcome, never = stop => never };
        runtime.close().await;
        outcome?;
        Ok(results)
    }

    /// Prints the report, and returns the exit code for the pass rate.
    pub(crate) async fn finish(mut self) -> CommandResult<ExitCode> {
        if self.temporary_store.is_some() {
            self.store.close().await;
        }
        if self.report.results.is_empty() {
            return Err(CommandError::usage(match &self.eval_flags.case {
                Some(part) => format!("there is no case to run, because none has `{part}` in its name"),
                None => format!("there is no case to run. Cases go in {}", cases::CASES_FILE),
            }));
        }
        if let Some(path) = &self.eval_flags.junit {
            self.report
                .write_junit(path)
                .map_err(|error| CommandError::setup(format!("cannot write {}: {error}", path.display())))?;
        }
        self.report.comparison.decide();
        if let Some(path) = &self.eval_flags.html {
            output::write_file_and_note(path, super::page::render(&self.report)?.as_bytes())?;
        }
        let ok = self.report.passes(self.eval_flags.min_pass_rate);
        if self.context.json {
            output::json(&self.report.json(ok))?;
        } else {
            self.report.print()?;
        }
        Ok(if ok { ExitCode::Success } else { ExitCode::Failed })
    }
}
