//! Asking the person at the terminal about a run's inbox, while the rest of the run goes on.

use crate::display::{Display, items};
use crate::exit::Outcome;
use crate::output;
use crate::place::Place;
use convoke_core::inbox::{Ask, Ruling};
use convoke_core::{RunId, value};
use convoke_runtime::Runtime;
use convoke_store::{Error, Item};
use std::cell::Cell;
use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;
use tokio::sync::oneshot;

const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Attendant<'a> {
    runtime: &'a Runtime,
    display: &'a Display,
    place: &'a Place,
    /// Routine approvals are granted without asking.
    yes: bool,
    present: Cell<bool>,
}

/// A read cannot be taken back, so one that outlives its question is kept for the next.
#[derive(Default)]
pub(crate) struct Keyboard(Option<oneshot::Receiver<Option<String>>>);

impl<'a> Attendant<'a> {
    pub(crate) fn new(runtime: &'a Runtime, display: &'a Display, place: &'a Place, yes: bool) -> Self {
        Attendant { runtime, display, place, yes, present: Cell::new(true) }
    }

    /// False while the person has put off everything that is open.
    pub(crate) fn is_present(&self) -> bool {
        self.present.get()
    }

    /// Goes on until it is dropped.
    pub(crate) async fn attend(&self, run: &RunId) -> Outcome<()> {
        let store = self.runtime.store();
        let (mut keyboard, mut put_off) = (Keyboard::default(), HashSet::new());
        loop {
            let open = store.inbox(Some(run)).await?;
            let is_live = |item: &&Item| item.expires.is_none_or(|time| time > convoke_store::now());
            let next = open
                .iter()
                .filter(is_live)
                .find(|item| !(put_off.contains(&item.id) || self.yes && item.ask.is_routine()));
            self.present.set(next.is_some() || !open.iter().any(|item| put_off.contains(&item.id)));
            let Some(item) = next else {
                tokio::time::sleep(POLL).await;
                continue;
            };
            let _paused = self.display.pause();
            output::note(&format!("\n{}", items::describe(item)));
            let settled = async {
                while store.item(&item.id).await.is_ok() {
                    tokio::time::sleep(POLL).await;
                }
            };
            let decide = async |ruling: Ruling| {
                let ruling = ruling.masked(&self.runtime.cluster().secrets).map_err(Error::Refused)?;
                store.decide(&item.id, ruling, &self.place.person).await
            };
            tokio::select! {
                () = settled => output::note("\nIt has been settled elsewhere, or has expired."),
                ruling = keyboard.ruling(&item.ask) => match ruling {
                    None => drop(put_off.insert(item.id.clone())),
                    Some(ruling) => match decide(ruling).await {
                        Err(Error::Refused(why)) => output::note(&why),
                        decided => drop(decided?),
                    },
                },
            }
        }
    }
}

impl Keyboard {
    /// `None` at the end of input.
    async fn line(&mut self, prompt: &str) -> Option<String> {
        drop(write!(std::io::stderr(), "{prompt} "));
        // A line that is already there was meant for an earlier question.
        self.0.take_if(|read| read.try_recv().is_ok());
        let read = self.0.get_or_insert_with(|| {
            let (sender, read) = oneshot::channel();
            std::thread::spawn(|| sender.send(std::io::stdin().lines().next().and_then(Result::ok)));
            read
        });
        let line = read.await;
        self.0 = None;
        Some(line.ok()??.trim().to_owned())
    }

    /// `None` puts it off.
    pub(crate) async fn ruling(&mut self, ask: &Ask) -> Option<Ruling> {
        // Each choice's word, in the order: approve, reject, edit, answer. Sending again is never a plain yes.
        let words = match ask {
            Ask::Question { .. } => {
                return self
                    .line("Your answer, or Enter for later:")
                    .await
                    .filter(|text| !text.is_empty())
                    .map(|text| Ruling::answer(ask, text));
            }
            Ask::Call { .. } | Ask::Start { .. } => ["yes", "no", "edit", ""],
            Ask::Form { schema: Some(_), .. } => ["defaults", "no", "", "answer"],
            Ask::Remote { .. } | Ask::Review { .. } | Ask::Form { .. } => ["yes", "no", "", ""],
            Ask::Failure { .. } => ["retry", "fail", "", "value"],
            Ask::Undo { .. } => ["retry", "skip", "", "done"],
            Ask::Uncertain { .. } => ["send again", "failed", "", "happened"],
        };
        let menu: Vec<_> = words
            .iter()
            .chain(&["later"])
            .filter(|word| !word.is_empty())
            .map(|word| format!("[{}]{}", &word[..1], &word[1..]))
            .collect();
        loop {
            let typed = self.line(&format!("{}?", menu.join(", "))).await?.to_lowercase();
            match words
                .iter()
                .chain(&["later"])
                .position(|word| !typed.is_empty() && word.starts_with(&typed))
            {
                Some(0) => return Some(Ruling::Approved { args: None }),
                Some(1) => {
                    return Some(Ruling::Rejected {
                        reason: Some(self.line("Why? (Enter for no reason)").await?)
                            .filter(|reason| !reason.is_empty()),
                    });
                }
                Some(2) => match value::parse(&self.line("All the arguments, as JSON on one line:").await?) {
                    Ok(args) => return Some(Ruling::Approved { args: Some(args) }),
                    Err(why) => output::note(&format!("That is not JSON: {why}")),
                },
                Some(3) => {
                    return Some(Ruling::answer(ask, self.line("As text, or as JSON on one line:").await?));
                }
                Some(_) => return None,
                None => {}
            }
        }
    }
}
