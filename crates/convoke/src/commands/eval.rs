//! `eval`, which runs test cases against the cluster. `skill test` shares its [`EvalSession`].

mod report;

use crate::arguments::EvalFlags;
use crate::context::{CALLER, CommandContext};
use crate::display::Display;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output;
use crate::signals;
use convoke_runtime::Runtime;
use convoke_skills::SkillFolder;
use convoke_spec::cases::{self, EvalCase, EvalSuite};
use convoke_spec::{Cluster, LoadOptions};
use convoke_store::Store;
use futures::{StreamExt, TryStreamExt, stream};
use report::{CaseResult, Report};
use std::path::PathBuf;
use tempfile::TempDir;
use tokio::sync::watch;

pub(crate) use report::EvalVariant;

pub(crate) async fn eval(
    context: &CommandContext,
    mut files: Vec<PathBuf>,
    eval_flags: EvalFlags,
) -> CommandResult<ExitCode> {
    if files.is_empty() {
        files.push(context.file.with_file_name(cases::CASES_FILE));
    }
    let read = |path: &PathBuf| {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).map_or(".".into(), PathBuf::from);
        EvalSuite::read(
            &SkillFolder::Folder(folder),
            &path.file_name().unwrap_or_default().to_string_lossy(),
            None,
        )
        .map_err(CommandError::InvalidFile)
    };
    let suites = files.iter().map(read).collect::<CommandResult<Vec<_>>>()?;
    let mut session = EvalSession::open(context, &eval_flags).await?;
    for (path, suite) in files.iter().zip(&suites) {
        for model in session.models() {
            let options = LoadOptions { model: model.clone(), ..LoadOptions::default() };
            let variant = EvalVariant { model, version: None };
            session.run_suite(&path.display().to_string(), suite, variant, &options, |_| None).await?;
        }
    }
    session.finish().await
}

/// Runs suites of test cases on one store, and collects their results into one report.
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

    /// Runs a suite on the cluster as loaded with `options`. `target` may override the agent that a case goes to.
    pub(crate) async fn run_suite(
        &mut self,
        name: &str,
        suite: &EvalSuite,
        variant: EvalVariant,
        options: &LoadOptions,
        target: impl Fn(&EvalCase) -> Option<&'static str>,
    ) -> CommandResult<()> {
        let eval_flags = self.eval_flags;
        let cluster = self.context.load_cluster_with(options)?;
        if let Some(model) = &options.model
            && no_agent_uses_default_model(&cluster)
        {
            output::note(&format!(
                "warning: no agent runs on `--model {model}`: it replaces `default`, and every agent has a \
                 `model` of its own. Remove that key from the agents to test"
            ));
        }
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
        let cases = suite.cases.iter().filter(|case| {
            eval_flags
                .case
                .as_ref()
                .is_none_or(|part| case.name.to_lowercase().contains(&part.to_lowercase()))
        });
        let attempts =
            stream::iter(cases.clone().flat_map(|case| std::iter::repeat_n(case, eval_flags.repeat.get())));
        let mut attempts =
            attempts.map(|case| runtime.run_eval_case(case, target(case), CALLER)).buffered(parallel);
        let report = &mut self.report;
        let runs_are_stored = self.temporary_store.is_none();
        let work = async {
            for case in cases {
                let attempts = attempts.by_ref().take(eval_flags.repeat.get()).try_collect().await?;
                let result = CaseResult {
                    suite: name.into(),
                    case: case.name.clone(),
                    variant: variant.clone(),
                    attempts,
                };
                output::note(&result.format_verdict(runs_are_stored));
                report.results.push(result);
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
        Ok(outcome?)
    }

    /// Prints the report, and returns the exit code for the pass rate.
    pub(crate) async fn finish(self) -> CommandResult<ExitCode> {
        if self.temporary_store.is_some() {
            self.store.close().await;
        }
        if self.report.results.is_empty() {
            return Err(CommandError::usage(format!(
                "there is no case to run. Cases go in {}",
                cases::CASES_FILE
            )));
        }
        if let Some(path) = &self.eval_flags.junit {
            self.report
                .write_junit(path)
                .map_err(|error| CommandError::setup(format!("cannot write {}: {error}", path.display())))?;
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

fn no_agent_uses_default_model(cluster: &Cluster) -> bool {
    let provider_model = |name: &str| cluster.models.get(name).map(|model| &model.model);
    let agents = &cluster.definitions.agents;
    !agents.is_empty()
        && agents.values().all(|agent| provider_model(&agent.model) != provider_model("default"))
}
