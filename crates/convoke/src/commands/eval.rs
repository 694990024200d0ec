//! `eval` and `replay`, and running suites of cases, which `skill test` does too.

mod report;

use crate::arguments::Testing;
use crate::display::Display;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, counted};
use crate::place::{CALLER, Place};
use crate::signals;
use convoke_runtime::Runtime;
use convoke_runtime::replay::Difference;
use convoke_skills::Home;
use convoke_spec::cases::{self, Case, Suite};
use convoke_spec::{Cluster, Options};
use convoke_store::Store;
use futures::{StreamExt, TryStreamExt, stream};
use report::{Report, Row};
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;
use tokio::sync::watch;

pub(crate) use report::Variant;

pub(crate) async fn eval(place: &Place, mut files: Vec<PathBuf>, testing: Testing) -> Outcome<Exit> {
    if files.is_empty() {
        files.push(place.file.with_file_name(cases::FILE));
    }
    let read = |path: &PathBuf| {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).map_or(".".into(), PathBuf::from);
        Suite::read(&Home::Folder(folder), &path.file_name().unwrap_or_default().to_string_lossy(), None)
            .map_err(Trouble::File)
    };
    let suites = files.iter().map(read).collect::<Outcome<Vec<_>>>()?;
    let mut bench = Bench::open(place, &testing).await?;
    for (path, suite) in files.iter().zip(&suites) {
        for model in bench.models() {
            let options = Options { model: model.clone(), ..Options::default() };
            bench
                .run(&path.display().to_string(), suite, Variant { model, version: None }, &options, |_| None)
                .await?;
        }
    }
    bench.conclude().await
}

pub(crate) struct Bench<'a> {
    place: &'a Place,
    testing: &'a Testing,
    store: Store,
    /// The store's folder, where there is no cluster file to keep one beside.
    scratch: Option<TempDir>,
    stopped: watch::Receiver<bool>,
    report: Report,
}

impl<'a> Bench<'a> {
    pub(crate) async fn open(place: &'a Place, testing: &'a Testing) -> Outcome<Bench<'a>> {
        let scratch = (!place.file.exists()).then(TempDir::new).transpose().map_err(Trouble::failed)?;
        let store = match &scratch {
            Some(folder) => {
                Store::open(convoke_store::Address { folder: folder.path().into(), ..Default::default() })
                    .await?
            }
            None => place.store().await?.clone(),
        };
        let (stop, stopped) = watch::channel(false);
        signals::on_stop(move || _ = stop.send(true))?;
        Ok(Bench { place, testing, store, scratch, stopped, report: Report::default() })
    }

    pub(crate) fn models(&self) -> Vec<Option<String>> {
        if self.testing.model.is_empty() {
            vec![None]
        } else {
            self.testing.model.iter().cloned().map(Some).collect()
        }
    }

    pub(crate) async fn run(
        &mut self,
        name: &str,
        suite: &Suite,
        variant: Variant,
        options: &Options,
        to: impl Fn(&Case) -> Option<&'static str>,
    ) -> Outcome<()> {
        let (testing, cluster) = (self.testing, self.place.cluster_with(options)?);
        if let Some(model) = options.model.as_ref().filter(|_| passes_over_default(&cluster)) {
            output::note(&format!(
                "warning: no agent runs on `--model {model}`: it replaces `default`, and every agent has a \
                 `model` of its own. Remove that key from the agents to test"
            ));
        }
        // The embedded model answers one request at a time, so more would only queue and blur the times.
        let parallel = cluster
            .models
            .get("default")
            .and_then(|model| model.parallel)
            .unwrap_or(usize::MAX)
            .min(testing.parallel.get());
        let display = Display::of_preparation();
        let approve_as = testing.yes.then(|| format!("{} (--yes)", self.place.person));
        let runtime = Runtime::new(
            cluster,
            self.store.clone(),
            convoke_runtime::Options { approve_as, observer: Some(display.observer()), ..Default::default() },
        );
        let cases = suite.cases.iter().filter(|case| {
            testing.case.as_ref().is_none_or(|part| case.name.to_lowercase().contains(&part.to_lowercase()))
        });
        let attempts =
            stream::iter(cases.clone().flat_map(|case| std::iter::repeat_n(case, testing.repeat.get())));
        let mut attempts = attempts.map(|case| runtime.try_case(case, to(case), CALLER)).buffered(parallel);
        let (report, keeps_runs) = (&mut self.report, self.scratch.is_none());
        let work = async {
            for case in cases {
                let attempts = attempts.by_ref().take(testing.repeat.get()).try_collect().await?;
                let row =
                    Row { suite: name.into(), case: case.name.clone(), variant: variant.clone(), attempts };
                output::note(&row.progress(keeps_runs));
                report.rows.push(row);
            }
            Ok::<_, convoke_runtime::Error>(())
        };
        let stop = async {
            drop(self.stopped.wait_for(|stopped| *stopped).await);
            runtime.stop();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = work => outcome, never = stop => never };
        runtime.close().await;
        Ok(outcome?)
    }

    pub(crate) async fn conclude(self) -> Outcome<Exit> {
        if self.scratch.is_some() {
            self.store.close().await;
        }
        if self.report.rows.is_empty() {
            return Err(Trouble::usage(format!("there is no case to run. Cases go in {}", cases::FILE)));
        }
        if let Some(path) = &self.testing.junit {
            self.report
                .write_junit(path)
                .map_err(|error| Trouble::failed(format!("cannot write {}: {error}", path.display())))?;
        }
        let ok = self.report.passes(self.testing.min_pass_rate);
        if self.place.json { output::json(&self.report.json(ok)) } else { self.report.print() }?;
        Ok(if ok { Exit::Done } else { Exit::Failed })
    }
}

fn passes_over_default(cluster: &Cluster) -> bool {
    let behind = |name: &str| cluster.models.get(name).map(|model| &model.model);
    let agents = &cluster.definitions.agents;
    !agents.is_empty() && agents.values().all(|agent| behind(&agent.model) != behind("default"))
}

pub(crate) async fn replay(place: &Place, run: &str, with_prompts: bool) -> Outcome<Exit> {
    let store = place.store().await?;
    let run = store.run(&store.find(run).await?).await?;
    let replay =
        convoke_runtime::replay::replay(&place.cluster(run.model)?, store, &run.run, with_prompts).await?;
    match &replay.difference {
        _ if place.json => output::json(&replay)?,
        None => output::line(&format!(
            "No difference in run {}, over {}.",
            replay.run,
            counted(replay.replies, "recorded response")
        ))?,
        Some(Difference { seq, task, agent, kind, recorded, today }) => {
            let what =
                if *kind == "prompt" { "sends its model another prompt" } else { "does something else" };
            let (recorded, today) = (format!("{}\n", recorded.trim_end()), format!("{}\n", today.trim_end()));
            let diff =
                similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&recorded, &today);
            let diff = diff.unified_diff().header("recorded", "today").to_string();
            output::line(&format!(
                "At event {seq} of run {}, {task} ({agent}) {what}:\n\n{}",
                replay.run,
                diff.trim_end()
            ))?;
            if *kind == "prompt" {
                output::note(
                    "\nA model may answer the new prompt otherwise. `--ignore-prompts` goes on with the \
                     recorded answer.",
                );
            }
        }
    }
    Ok(if replay.difference.is_some() { Exit::Failed } else { Exit::Done })
}
