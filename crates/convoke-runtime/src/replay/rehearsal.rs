//! One set of definitions, played through a journal. Whatever came from outside is fed to its tasks in the
//! recorded order, and whatever they decide is held against what was decided then.

use super::step;
use convoke_core::definition::Definitions;
use convoke_core::inbox::Ask;
use convoke_core::prompt::Prompt;
use convoke_core::remote::{Action, SEND};
use convoke_core::tool::Catalog;
use convoke_core::{
    Assignment, CallId, Effect, Event, FailureKind, Ledger, Request, RunId, State, Task, TaskId, Time, World,
    decide,
};
use convoke_store::Record;
use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

/// The task, what it did then, and what it does now.
pub(super) type Mismatch = (TaskId, String, String);
const ASKS_MODEL: &str = "asks its model";

pub(super) struct Rehearsal<'a> {
    run: &'a RunId,
    request: &'a Request,
    definitions: Arc<Definitions>,
    catalog: Catalog,
    context: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    ledger: Ledger,
    players: BTreeMap<TaskId, Player>,
    /// By depth, so that parents go first as they do in a real run.
    news: BTreeSet<(usize, TaskId)>,
    /// The tasks that the recording has waiting under `limits.parallel`, and how far it has been read for that.
    queued: HashSet<TaskId>,
    read_ahead: usize,
    took_call: bool,
    /// As in [`World`]. It is set at first.
    pub(super) only_new_messages: bool,
}

struct Player {
    task: Task,
    history: Vec<Event>,
    /// Steps that are yet to be found in the recording.
    steps: VecDeque<String>,
    prompt: Option<Prompt>,
    calls: HashSet<CallId>,
    reads_cache: bool,
    /// It follows or cancels a remote task.
    follows: bool,
}

/// Whether it can only have come from outside the core.
fn is_news(task: &TaskId, event: &Event) -> bool {
    use Event::*;
    match event {
        ModelReplied { .. }
        | Summarised { .. }
        | Overflowed { .. }
        | Wasted { .. }
        | CacheRead { .. }
        | CallPaused { .. } => true,
        Decided { .. } | LockGranted { .. } | LockRefused { .. } | Heard { .. } => true,
        CancelRequested { .. } | Reopened { .. } => task.is_root(),
        _ => false,
    }
}

impl<'a> Rehearsal<'a> {
    pub(super) fn new(
        run: &'a RunId,
        request: &'a Request,
        root: Assignment,
        definitions: Arc<Definitions>,
        catalog: Catalog,
        context: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    ) -> Self {
        let (ledger, (players, news, queued)) =
            (Ledger::from_journal(definitions.clone(), []), Default::default());
        let mut rehearsal = Rehearsal {
            run,
            request,
            definitions,
            catalog,
            context,
            ledger,
            players,
            news,
            queued,
            read_ahead: 0,
            took_call: false,
            only_new_messages: true,
        };
        rehearsal.feed(&TaskId::root(), &Event::TaskCreated { assignment: Arc::new(root) });
        rehearsal
    }

    /// Whether the event just followed was a model's or a tool's reply.
    pub(super) fn took_reply(&self, event: &Event) -> bool {
        self.took_call || matches!(event, Event::ModelReplied { .. } | Event::Summarised { .. })
    }

    /// Takes one record. For a model's reply, it gives the prompt that this is now the reply to.
    pub(super) fn follow(&mut self, journal: &[Record], position: usize) -> Result<Option<Prompt>, Mismatch> {
        let Record { task, event, .. } = &journal[position];
        self.took_call = false;
        // Replies that came together were decided on together.
        let is_aside = matches!(event, Event::Warned { .. } | Event::Wasted { .. })
            || is_news(task, event) && event.is_mail();
        if !is_aside && !self.awaits(task, event) {
            self.settle(journal, position);
        }
        let prompt = match step::of(task, event) {
            _ if self.awaits(task, event) => self.take(task, event)?,
            Some(recorded) => self.match_step(journal, position, recorded).map(|()| None)?,
            None if event.usage().is_some() && !matches!(event, Event::Wasted { .. }) => {
                return Err(self.mismatch(task, ASKS_MODEL.into()));
            }
            None if is_news(task, event) && !matches!(event, Event::CacheRead { .. }) => {
                self.take(task, event).unwrap_or(None)
            }
            None => None,
        };
        // A step that is left over at the end is one that the recording never took.
        let left = self
            .players
            .iter()
            .take_while(|_| position + 1 == journal.len())
            .find(|(_, player)| !player.steps.is_empty());
        left.map_or(Ok(prompt), |(task, _)| Err(self.mismatch(task, "does nothing more".into())))
    }

    /// The prompts that are out once the whole journal has been followed.
    pub(super) fn unanswered(&mut self, journal: &[Record]) -> impl Iterator<Item = (&TaskId, &Prompt)> {
        self.settle(journal, journal.len() - 1);
        self.players.iter().filter_map(|(task, player)| Some((task, player.prompt.as_ref()?)))
    }

    /// Whether the event ends a call that the task has in flight.
    fn awaits(&self, task: &TaskId, event: &Event) -> bool {
        self.players.get(task).is_some_and(|player| match event {
            Event::ModelReplied { .. } | Event::Summarised { .. } | Event::Overflowed { .. } => {
                player.prompt.is_some()
            }
            Event::AttemptFailed { .. } => {
                (player.prompt.is_some() || player.follows) && player.steps.is_empty()
            }
            Event::RemoteMoved { .. } => player.follows,
            Event::CallEnded { call, .. } | Event::CallLost { call, .. } | Event::CallPaused { call, .. } => {
                player.calls.contains(call)
            }
            Event::CacheRead { .. } => player.reads_cache,
            _ => false,
        })
    }

    fn take(&mut self, task: &TaskId, event: &Event) -> Result<Option<Prompt>, Mismatch> {
        self.feed(task, event);
        let Some(player) = self.players.get_mut(task) else { return Ok(None) };
        match event {
            Event::CallEnded { call, .. } | Event::CallLost { call, .. } | Event::CallPaused { call, .. } => {
                self.took_call = player.calls.remove(call);
                // A send that was taken is followed at once by what it came to.
                player.follows =
                    matches!(event, Event::CallEnded { error: None, .. }) && call.as_str().starts_with(SEND);
            }
            Event::RemoteMoved { .. } => player.follows = false,
            Event::CacheRead { .. } => player.reads_cache = false,
            Event::ModelReplied { .. }
            | Event::Summarised { .. }
            | Event::Overflowed { .. }
            | Event::AttemptFailed { .. } => {
                let prompt = player.prompt.take();
                player.follows = false;
                return if player.steps.is_empty() {
                    Ok(prompt)
                } else {
                    Err(self.mismatch(task, ASKS_MODEL.into()))
                };
            }
            _ => {}
        }
        Ok(None)
    }

    fn match_step(&mut self, journal: &[Record], position: usize, recorded: String) -> Result<(), Mismatch> {
        let Record { task, event, .. } = &journal[position];
        if let Some(player) = self.players.get_mut(task).filter(|player| player.steps.is_empty()) {
            let is_lost = |call: &CallId| player.calls.contains(call);
            match event {
                // No clock runs here, so time is up where the recording says so.
                Event::AttemptFailed { error }
                    if matches!(error.kind, FailureKind::Time | FailureKind::Timeout) =>
                {
                    self.feed(task, event);
                    return Ok(());
                }
                // The process stopped here, and what it had in flight was lost.
                Event::CallStarted { call, .. } if is_lost(call) => self.restart(task),
                Event::Asked { ask, .. } if matches!(&**ask, Ask::Uncertain { call, .. } if is_lost(call)) => {
                    self.restart(task)
                }
                _ if player.reads_cache => {
                    player.reads_cache = false;
                    self.feed(
                        task,
                        &Event::CacheRead { key: String::new(), hit: false, value: Arc::default() },
                    );
                }
                _ => {}
            }
            self.settle(journal, position);
        }
        match self
            .players
            .get_mut(task)
            .and_then(|player| player.steps.pop_front_if(|today| step::is_same(&recorded, today)))
        {
            Some(_) => Ok(()),
            None => Err(self.mismatch(task, recorded)),
        }
    }

    fn mismatch(&self, task: &TaskId, recorded: String) -> Mismatch {
        let next = |player: &Player| {
            player.steps.front().cloned().or(player.prompt.as_ref().map(|_| ASKS_MODEL.into()))
        };
        // A task that is idle or absent is so because another has done something new.
        let elsewhere = || {
            self.players
                .iter()
                .find_map(|(other, player)| Some(format!("does not, and {other} {}", player.steps.front()?)))
        };
        let today = self.players.get(task).and_then(next).or_else(elsewhere);
        (task.clone(), recorded, today.unwrap_or_else(|| "does not".into()))
    }

    fn restart(&mut self, id: &TaskId) {
        if let Some(player) = self.players.get_mut(id)
            && let Some(task) = Task::fold(id.clone(), &player.history, &self.definitions)
        {
            (player.task, player.prompt, player.reads_cache) = (task, None, false);
            player.calls.clear();
            self.notify(id);
        }
    }

    fn notify(&mut self, task: &TaskId) {
        self.news.insert((task.lineage().count(), task.clone()));
    }

    fn feed(&mut self, id: &TaskId, event: &Event) {
        self.ledger.note(id, event);
        self.deliver(id, event);
    }

    fn deliver(&mut self, id: &TaskId, event: &Event) {
        if let Some(task) = Task::fold(id.clone(), [event], &self.definitions) {
            let (history, steps, calls) = Default::default();
            self.players.insert(
                id.clone(),
                Player { task, history, steps, prompt: None, calls, reads_cache: false, follows: false },
            );
        }
        if let Some(player) = self.players.get_mut(id) {
            player.task.apply(event, &self.definitions);
            player.history.push(event.clone());
            self.notify(id);
        }
    }

    /// Lets every task with news decide. The commit at `position` says which of them had to queue.
    fn settle(&mut self, journal: &[Record], position: usize) {
        let is_decided_now =
            |record: &&Record| record.time == journal[position].time && !is_news(&record.task, &record.event);
        let unread = if position < self.read_ahead { &[] } else { &journal[position..] };
        for (next, Record { task, event, .. }) in
            (position + 1..).zip(unread.iter().take_while(is_decided_now))
        {
            self.read_ahead = next;
            match event {
                Event::StateChanged { state: State::Pending, .. } => drop(self.queued.insert(task.clone())),
                Event::StateChanged { .. } if self.queued.remove(task) => self.notify(task),
                _ => {}
            }
        }
        while let Some((_, id)) = self.news.pop_first() {
            self.advance(id);
        }
    }

    fn advance(&mut self, id: TaskId) {
        let Some(mut player) = self.players.remove(&id) else { return };
        let world = World {
            takes: &|_| true,
            run: self.run,
            request: self.request,
            kept: &self.definitions,
            fresh: &self.definitions,
            catalog: &self.catalog,
            context: self.context,
            author: player.task.author().and_then(|author| Some(&self.players.get(&author)?.task)),
            has_slot: !self.queued.contains(&id),
            only_new_messages: self.only_new_messages,
            now: Time::default(),
        };
        let decision = decide(&mut player.task, &mut self.ledger, &world);
        if decision.abort {
            (player.prompt, player.reads_cache, player.follows) = (None, false, false);
        }
        for effect in decision.effects {
            match effect {
                Effect::Model { prompt, .. } => player.prompt = Some(prompt),
                Effect::Tool { call, .. } | Effect::Recall { call, .. } => drop(player.calls.insert(call)),
                Effect::ReadCache { .. } => player.reads_cache = true,
                Effect::Remote { action: Action::Send { call, .. }, .. } => drop(player.calls.insert(call)),
                Effect::Remote { .. } => player.follows = true,
            }
        }
        player
            .history
            .extend(decision.events.iter().filter(|(to, _)| *to == id).map(|(_, event)| event.clone()));
        self.players.insert(id.clone(), player);
        for (to, event) in decision.events {
            if to != id {
                self.deliver(&to, &event);
            }
            self.players
                .get_mut(&to)
                .into_iter()
                .for_each(|player| player.steps.extend(step::of(&to, &event)));
        }
    }
}
