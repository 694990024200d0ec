//! Prompts the user at the terminal about a run's inbox items, while the rest of the run continues.

use crate::context::CommandContext;
use crate::display::changes::{ChangesChoice, read_choice};
use crate::display::{Display, items};
use crate::exit::CommandResult;
use crate::output;
use convoke_core::RunId;
use convoke_core::data::value;
use convoke_core::journal::changes::{Changes, Choices};
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_runtime::Runtime;
use convoke_store::{Error, InboxItem};
use std::cell::Cell;
use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::time::Duration;
use tokio::sync::oneshot;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Whether there is a terminal on which to show a prompt and read the reply.
pub(crate) fn can_prompt() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Watches a run's inbox, shows each item to the user, and records the decision in the store.
pub(crate) struct InboxPrompter<'a> {
    runtime: &'a Runtime,
    display: &'a Display,
    context: &'a CommandContext,
    /// With `--yes`, the runtime grants routine approvals, so the user is not asked about them.
    auto_approves: bool,
    expects_decision: Cell<bool>,
}

impl<'a> InboxPrompter<'a> {
    pub(crate) fn new(
        runtime: &'a Runtime,
        display: &'a Display,
        context: &'a CommandContext,
        auto_approves: bool,
    ) -> Self {
        InboxPrompter { runtime, display, context, auto_approves, expects_decision: Cell::new(true) }
    }

    /// Whether the run should keep waiting for the user. This is false once they have postponed every open item.
    pub(crate) fn expects_decision(&self) -> bool {
        self.expects_decision.get()
    }

    /// Prompts for each item as it appears. This returns only on an error, so drop the future to stop it.
    pub(crate) async fn watch_inbox(&self, run: &RunId) -> CommandResult<()> {
        let store = self.runtime.store();
        let mut keyboard = Keyboard::default();
        let mut postponed = HashSet::new();
        loop {
            let open = store.inbox(Some(run)).await?;
            let needs_prompt = |item: &&InboxItem| {
                let has_expired = item.expires.is_some_and(|time| time <= convoke_store::now());
                let is_auto_approved = self.auto_approves && item.ask.is_routine();
                !has_expired && !is_auto_approved && !postponed.contains(&item.id)
            };
            let next = open.iter().find(needs_prompt);
            let has_postponed = open.iter().any(|item| postponed.contains(&item.id));
            self.expects_decision.set(next.is_some() || !has_postponed);
            let Some(item) = next else {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            };
            let _paused = self.display.pause();
            output::note(&format!("\n{}", items::describe(item)));
            let closed_elsewhere = async {
                while store.item(&item.id).await.is_ok() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            tokio::select! {
                () = closed_elsewhere => output::note("\nIt has been settled elsewhere, or has expired."),
                decision = keyboard.read_decision(&item.ask) => match decision {
                    Some(decision) => self.record_decision(item, decision).await?,
                    None => {
                        postponed.insert(item.id.clone());
                    }
                },
            }
        }
    }

    /// If the decision is refused, this prints the reason and leaves the item open, so the user is asked again.
    async fn record_decision(&self, item: &InboxItem, decision: InboxDecision) -> CommandResult<()> {
        let decision = match decision.masked(&self.runtime.cluster().secrets) {
            Ok(decision) => decision,
            Err(error) => {
                output::note(&error.to_string());
                return Ok(());
            }
        };
        match self.runtime.store().decide(&item.id, decision, &self.context.user_name).await {
            Ok(_) => {}
            Err(Error::Refused(why)) => output::note(&why),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// What the user can do with an inbox item.
#[derive(Clone, Copy)]
enum Choice {
    Approve,
    Reject,
    EditArguments,
    Answer,
    Postpone,
}

/// Reads the user's replies from stdin without blocking the executor.
#[derive(Default)]
pub(crate) struct Keyboard {
    /// A blocking read cannot be canceled, so one that outlives its prompt is reused for the next prompt.
    pending_read: Option<oneshot::Receiver<Option<String>>>,
}

impl Keyboard {
    /// Returns `None` at the end of input.
    async fn read_line(&mut self, prompt: &str) -> Option<String> {
        // If stderr cannot be written, there is nowhere left to report that.
        write!(std::io::stderr(), "{prompt} ").ok();
        // A line that has already arrived was meant for an earlier prompt, so it is discarded.
        self.pending_read.take_if(|read| read.try_recv().is_ok());
        let read = self.pending_read.get_or_insert_with(|| {
            let (sender, read) = oneshot::channel();
            std::thread::spawn(|| sender.send(std::io::stdin().lines().next().and_then(Result::ok)));
            read
        });
        let line = read.await;
        self.pending_read = None;
        Some(line.ok()??.trim().to_owned())
    }

    async fn read_rejection(&mut self) -> Option<InboxDecision> {
        let text = self.read_line("Why? (Enter for no reason)").await?;
        Some(InboxDecision::Rejected { reason: if text.is_empty() { None } else { Some(text) } })
    }

    /// Lets the user drop and edit writes, and shows what is left after each, until they decide.
    async fn review_changes(&mut self, changes: &Changes) -> Option<InboxDecision> {
        let mut choices = Choices::default();
        loop {
            let typed = self.read_line("[y]es, [n]o, [d]rop NUMBERS, [e]dit NUMBER JSON, [l]ater?").await?;
            match read_choice(&typed, changes, &mut choices) {
                Ok(ChangesChoice::Send) => return Some(InboxDecision::approved(choices.into_args())),
                Ok(ChangesChoice::Reject) => return self.read_rejection().await,
                Ok(ChangesChoice::Postpone) => return None,
                Ok(ChangesChoice::Changed) => {
                    let rest = Changes {
                        writes: changes.remaining(&choices),
                        changed: Vec::new(),
                        draft: None,
                        cause: changes.cause,
                    };
                    output::note(&InboxRequest::Changes(rest).wording());
                }
                Err(error) => output::note(&error.to_string()),
            }
        }
    }

    /// Asks the user to decide an item. Returns `None` if they postpone it, or at the end of input.
    pub(crate) async fn read_decision(&mut self, ask: &InboxRequest) -> Option<InboxDecision> {
        use Choice::{Answer, Approve, EditArguments, Postpone, Reject};
        // A choice that repeats a call is never labelled with a plain "yes".
        let mut choices = match ask {
            InboxRequest::Question { .. } => {
                let text = self.read_line("Your answer, or Enter for later:").await?;
                return if text.is_empty() { None } else { Some(InboxDecision::answer(ask, text)) };
            }
            InboxRequest::Changes(changes) => return self.review_changes(changes).await,
            InboxRequest::Call { .. } | InboxRequest::Start { .. } => {
                vec![("yes", Approve), ("no", Reject), ("edit", EditArguments)]
            }
            InboxRequest::Form { schema: Some(_), .. } => {
                vec![("defaults", Approve), ("no", Reject), ("answer", Answer)]
            }
            InboxRequest::Remote { .. } | InboxRequest::Review { .. } | InboxRequest::Form { .. } => {
                vec![("yes", Approve), ("no", Reject)]
            }
            InboxRequest::Failure { .. } => vec![("retry", Approve), ("fail", Reject), ("value", Answer)],
            InboxRequest::Undo { .. } => vec![("retry", Approve), ("skip", Reject), ("done", Answer)],
            InboxRequest::Uncertain { .. } => {
                vec![("send again", Approve), ("failed", Reject), ("happened", Answer)]
            }
        };
        choices.push(("later", Postpone));
        let menu: Vec<_> =
            choices.iter().map(|(label, _)| format!("[{}]{}", &label[..1], &label[1..])).collect();
        loop {
            let typed = self.read_line(&format!("{}?", menu.join(", "))).await?.to_lowercase();
            if typed.is_empty() {
                continue;
            }
            let Some(&(_, choice)) = choices.iter().find(|(label, _)| label.starts_with(&typed)) else {
                continue;
            };
            match choice {
                Approve => return Some(InboxDecision::approved(None)),
                Reject => return self.read_rejection().await,
                EditArguments => {
                    let text = self.read_line("All the arguments, as JSON on one line:").await?;
                    match value::parse(&text) {
                        Ok(args) => return Some(InboxDecision::approved(Some(args))),
                        Err(why) => output::note(&format!("That is not JSON: {why}")),
                    }
                }
                Answer => {
                    let text = self.read_line("As text, or as JSON on one line:").await?;
                    return Some(InboxDecision::answer(ask, text));
                }
                Postpone => return None,
            }
        }
    }
}
