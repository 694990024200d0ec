//! `run`, `resume`, `retry` and `cancel`: the commands that work on runs.

mod result;
mod warnings;

pub(super) use result::print_result;

use super::records::write_artifacts;
use crate::arguments::{Request, Working};
use crate::attendant::Attendant;
use crate::display::{Display, items, spent};
use crate::exit::{Exit, Outcome, Trouble};
use crate::place::{CALLER, Place, flag};
use crate::{input, output, signals};
use convoke_core::{RunId, State};
use convoke_runtime::{Options, Order, Rest, Runtime, Ticket};

use convoke_store::Run;
use futures::StreamExt;
use std::collections::btree_map::{BTreeMap, Entry};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// How many runs a bare `resume` works on at once.
const RUNS_AT_ONCE: usize = 64;
/// How long `cancel` waits for another process to wind the run down.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// This process, at work for a person.
struct Shift<'a> {
    place: &'a Place,
    working: Working,
    runtime: Runtime,
    display: Display,
}

pub(crate) async fn run(
    place: &Place,
    Request { input, to, key, thread, attach, working }: Request,
) -> Outcome<Exit> {
    let input = input.as_deref().map(input::text).transpose()?;
    let shift = Shift::begin(place, working, false).await?;
    let input = shift.runtime.read_input(to.as_deref(), input)?;
    let attachments: Vec<_> = attach.iter().map(|path| input::attachment(path)).collect::<Outcome<_>>()?;
    warnings::warn_of_unseen(shift.runtime.cluster(), &input, &attachments);
    warnings::warn_of_script(shift.runtime.cluster(), &shift.runtime.target(to.as_deref())?.label(), &input);
    let ticket = shift
        .runtime
        .start(Order { to, input, caller: CALLER.into(), key, thread, attachments, ..Order::default() })
        .await;
    shift.display.ready();
    match ticket {
        Ok(ticket) => shift.see_through(ticket, true).await,
        Err(error) => {
            shift.runtime.close().await;
            Err(error.into())
        }
    }
}

pub(crate) async fn resume(place: &Place, run: &str, working: Working) -> Outcome<Exit> {
    let run = place.store().await?.find_own(run).await?;
    Shift::begin(place, as_begun(place, &run, working).await?, false)
        .await?
        .see_through(run.into(), false)
        .await
}

pub(crate) async fn retry(place: &Place, run: &str, step: Option<String>, working: Working) -> Outcome<Exit> {
    let run = place.store().await?.find_own(run).await?;
    let shift = Shift::begin(place, as_begun(place, &run, working).await?, false).await?;
    shift.runtime.retry(&run, step.as_deref(), &place.person).await?;
    shift.see_through(run.into(), true).await
}

/// A run keeps the `--model` that it began with, unless it is given another.
async fn as_begun(place: &Place, run: &RunId, working: Working) -> Outcome<Working> {
    let begun = place.store().await?.run(run).await?.model;
    Ok(Working { model: working.model.clone().or(begun), ..working })
}

/// Goes round until no run can move, since one run's end may free a lock or send an event for another.
pub(crate) async fn resume_all(place: &Place, working: Working) -> Outcome<Exit> {
    let store = place.store().await?;
    place.note_other_clusters().await?;
    let (mut shifts, mut taken, mut exits) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let mut round = Vec::new();
    for run in store.unfinished().await? {
        // A run that cannot be read is reported when its turn comes.
        let working = as_begun(place, &run, working.clone()).await.unwrap_or_else(|_| working.clone());
        round.push((run, working.model.clone()));
        if let Entry::Vacant(entry) = shifts.entry(working.model.clone()) {
            entry.insert(Shift::begin(place, working, true).await?);
        }
    }
    while !round.is_empty() {
        let carry_on = async |job: (RunId, Option<String>)| {
            (shifts[&job.1].runtime.carry_on(job.0.clone().into()).await, job)
        };
        for (rest, job) in futures::stream::iter(round.drain(..).map(carry_on))
            .buffer_unordered(RUNS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            taken.remove(&job);
            match rest {
                Ok(Rest::Busy) => {
                    output::note(&format!("Run {} is left to the process that is working on it.", job.0))
                }
                Ok(rest) => drop(taken.insert(job, rest)),
                Err(error) => {
                    output::note(&format!("Run {} could not be carried on.", job.0));
                    exits.push(Trouble::from(error).report(false));
                }
            }
        }
        for (job, _) in taken.iter().filter(|(_, rest)| matches!(rest, Rest::Waiting { .. })) {
            if matches!(store.pulse(&job.0).await?, (state, true) if state != State::InputRequired) {
                round.push(job.clone());
            }
        }
    }
    futures::future::join_all(shifts.values().map(|shift| shift.runtime.close())).await;
    let mut runs = Vec::new();
    for ((run, model), rest) in taken {
        let (run, exit) = shifts[&model].conclude(&run, rest, Some(run.as_str())).await?;
        if !place.json {
            output::line(&format!("{}  {}", run.run, run.state))?;
        }
        runs.push(run);
        exits.push(exit);
    }
    if place.json {
        output::json(&runs)?;
    } else if exits.is_empty() {
        output::note("There is nothing to resume.");
    }
    Ok([Exit::Interrupted, Exit::Usage, Exit::Failed, Exit::Waiting]
        .into_iter()
        .find(|exit| exits.contains(exit))
        .unwrap_or(Exit::Done))
}

/// Winding down calls no tool or model, so it needs the cluster file only to tell remote agents.
pub(crate) async fn cancel(place: &Place, run: &str) -> Outcome<Exit> {
    let store = place.store().await?;
    let run = store.find_own(run).await?;
    store.cancel(&run, &place.person).await?;
    let (runtime, began) = (
        Runtime::new(place.cluster(None).unwrap_or_default(), store.clone(), Options::default()),
        Instant::now(),
    );
    runtime.see_through(run.clone().into(), |_| began.elapsed() < CANCEL_WAIT).await?;
    runtime.close().await;
    print_canceled(place, &store.run(&run).await?).map(|()| Exit::Done)
}

pub(super) fn print_canceled(place: &Place, run: &Run) -> Outcome<()> {
    output::note(&match run.state.is_final() {
        true => format!("Run {} is {}.", run.run, run.state),
        false => format!(
            "Run {} is asked to stop. The process that has it first waits for the writes that it has sent.",
            run.run
        ),
    });
    if place.json {
        output::json(&run)?;
    } else if !run.inbox.is_empty() {
        output::note(&items::with_commands(&run.inbox, place));
    }
    Ok(())
}

impl<'a> Shift<'a> {
    async fn begin(place: &'a Place, working: Working, many: bool) -> Outcome<Shift<'a>> {
        let cluster = place.cluster(working.model.clone())?;
        super::skill::warn_of_left_out(&cluster);
        if let Some(folder) = &working.out {
            std::fs::create_dir_all(folder).map_err(|error| {
                Trouble::usage(format!("cannot make the folder {}: {error}", folder.display()))
            })?;
        }
        let display = Display::start(working.quiet, many);
        let options = Options {
            approve_as: working.yes.then(|| format!("{} (--yes)", place.person)),
            observer: Some(display.observer()),
            ..Options::default()
        };
        let runtime = Runtime::new(cluster, place.store().await?.clone(), options);
        let (stopping, screen) = (runtime.clone(), display.clone());
        signals::on_stop(move || {
            stopping.stop();
            screen.note(
                "Stopping, once any write that has been sent is answered. Press Ctrl-C again to stop now."
                    .into(),
            );
        })?;
        Ok(Shift { place, working, runtime, display })
    }

    /// `patient` waits for a run that another process has.
    async fn see_through(self, ticket: Ticket, patient: bool) -> Outcome<Exit> {
        let (run, store) = (ticket.run.clone(), self.runtime.store());
        if !ticket.is_new() {
            self.display.show_earlier(&store.tasks(&run).await?);
        }
        let waits = !self.working.no_wait;
        let attendant = Attendant::new(&self.runtime, &self.display, self.place, self.working.yes);
        let attended = waits && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let stay = |rest| match rest {
            Rest::Waiting { for_person: true, .. } => attended && attendant.is_present(),
            Rest::Busy => waits && patient,
            _ => waits,
        };
        let rest = tokio::select! {
            rest = self.runtime.see_through(ticket, stay) => rest.map_err(Trouble::from),
            Err(trouble) = attendant.attend(&run), if attended => Err(trouble),
        };
        self.display.finish();
        self.runtime.close().await;
        let (run, exit) = match rest? {
            Rest::Busy => {
                return Err(Trouble::refused(format!(
                    "another process is working on run {run}. To watch it: {}",
                    self.place.suggest(&format!("events {run} --follow"))
                )));
            }
            rest => self.conclude(&run, rest, None).await?,
        };
        let read_artifact = async |name: &str| Ok(store.artifact(&run.run, name).await?.unwrap_or_default());
        print_result(self.place, &self.working, &run, read_artifact).await?;
        Ok(exit)
    }

    async fn conclude(&self, id: &RunId, rest: Rest, subfolder: Option<&str>) -> Outcome<(Run, Exit)> {
        let (store, working) = (self.runtime.store(), &self.working);
        let run = store.run(id).await?;
        if let Some(folder) = &working.out {
            write_artifacts(store, &run, &folder.join(subfolder.unwrap_or_default())).await?;
        }
        let exit = print_standing(self.place, working, &run, rest == Rest::Stopped && !run.state.is_final());
        Ok((run, exit))
    }
}

/// Says where the run stands and what to do next.
pub(super) fn print_standing(place: &Place, working: &Working, run: &Run, stopped: bool) -> Exit {
    let id = &run.run;
    if working.out.is_none() && !run.artifacts.is_empty() && !working.quiet {
        output::note(&format!(
            "To write its {}: {}",
            output::counted(run.artifacts.len(), "artifact"),
            place.suggest(&format!("show {id} --out DIR"))
        ));
    }
    if !run.inbox.is_empty() {
        output::note(&format!("\n{}\n", items::with_commands(&run.inbox, place)));
    }
    let next = |verb: &str| {
        place.suggest(&format!("{verb} {id}"))
            + &flag("--model", working.model.as_ref())
            + &flag("--out", working.out.as_ref())
    };

    match (&run.error, run.state) {
        (_, State::Completed) if working.quiet => {}
        (Some(error), _) => output::note(&format!(
            "error: {error}\nRun {id} failed. To try again from there: {}",
            next("retry")
        )),
        (_, state) if state.is_final() => output::note(&format!("Run {id} {state}. {}", spent(&run.usage))),
        _ if stopped => output::note(&format!(
            "Run {id} is stopped, and its finished work is kept. To carry on: {}",
            next("resume")
        )),
        (_, State::InputRequired) => {
            output::note(&format!("Run {id} waits for a person. After deciding: {}", next("resume")))
        }
        _ => output::note(&format!("Run {id} waits for an event or a lock. To carry on: {}", next("resume"))),
    }
    if stopped { Exit::Interrupted } else { run.state.into() }
}
