//! Validates a request and stores it as a new run.

use super::uploads::Upload;
use crate::driver::Preparation;
use crate::role::AssignedAgents;
use crate::role::ProcessRole;
use crate::{Error, Notice, Runtime};
use convoke_core::ImportedTurn;
use convoke_core::config::tool::Catalog;
use convoke_core::data::text::{clip, listed, nearest};
use convoke_core::data::value;
use convoke_core::journal::changes::TestSetup;
use convoke_core::{Assignment, Event, Failure, Request, RunId, Work};
use convoke_store::{Claimed, MessageClaim, NotSubmitted, Submission};
use futures::future::BoxFuture;
use serde_json::Value;

/// The longest idempotency key, thread name or message id.
pub(super) const MAX_LABEL_CHARS: usize = 256;

/// A request for a new run, from the command line, the library, an endpoint or a trigger.
#[derive(Clone, Default)]
pub struct RunRequest {
    /// The agent or workflow to run. `None` means the cluster's `entry`.
    pub to: Option<String>,
    pub input: Value,
    pub caller: String,
    /// The person whom the caller acts for.
    pub user: Option<String>,
    /// Who wrote it, if it came from a chat channel.
    pub author: Option<String>,
    /// Earlier turns from elsewhere, such as a chat app, to begin a new thread with.
    pub earlier: Vec<ImportedTurn>,
    /// A chat app's system message, for the agent that is addressed.
    pub instructions: Option<String>,
    /// Patterns of `server.tool`. A write with such a tool needs approval in this run.
    pub confirm_writes: Vec<String>,
    /// An idempotency key. A repeated request with the same key gets the existing run.
    pub key: Option<String>,
    /// The conversation that the run continues.
    pub thread: Option<String>,
    /// The thread that a new `thread` branches from, and shares its workspace with.
    pub branched_from: Option<String>,
    pub attachments: Vec<Upload>,
    /// Whether to ignore cached results.
    pub skip_cache: bool,
    /// Text that came along with a structured input.
    pub text: Option<String>,
    /// How many agents the request has passed through.
    pub hops: u64,
    /// The W3C trace context that the request came with.
    pub traceparent: Option<String>,
    /// The id of the A2A message that the request came in.
    pub message: Option<String>,
    /// Whether to leave the run for a worker to claim.
    pub queued: bool,
    /// The emitted event that triggered the run. The run can wait for any event after that one.
    pub signal: Option<i64>,
    /// The run sees only those earlier runs of its thread that went to these agents and workflows. `None` means all.
    pub visible: Option<Vec<String>>,
    /// For an eval case, the caller who is running the evals.
    pub tested_by: Option<String>,
    pub test: Option<TestSetup>,
    /// Whether to hold its outside writes until a person approves them.
    pub dry_run: bool,
    /// The reason that the run cannot start. It is stored anyway and fails with this, so that a person sees it.
    pub failure: Option<Failure>,
}

/// What [`Runtime::submit`] returns and [`Runtime::resume`] takes: the id of a stored run and, if this process has
/// just created it, its lease. Any run's id converts to one.
pub struct SubmittedRun {
    pub run: RunId,
    /// This is set for a run that this process has just created and not queued. It is boxed, since each future that
    /// is given it keeps room for it until the run ends.
    pub(crate) new_run: Option<Box<NewRun>>,
}

/// The lease and the tools of a new run, which spare its driver from claiming and preparing it again.
pub(crate) struct NewRun {
    pub(crate) claimed: Claimed,
    pub(crate) preparation: Preparation,
}

impl SubmittedRun {
    /// Whether this process has just created the run and holds its lease.
    pub fn is_new(&self) -> bool {
        self.new_run.is_some()
    }
}

impl From<RunId> for SubmittedRun {
    fn from(run: RunId) -> SubmittedRun {
        SubmittedRun { run, new_run: None }
    }
}

impl Runtime {
    /// Finds the agent or workflow named `to`, or the cluster's `entry` if no name is given.
    pub fn target(&self, to: Option<&str>) -> Result<Work, Error> {
        let cluster = self.cluster();
        let names = || cluster.definitions.names();
        let Some(name) = to.map(str::trim).or(cluster.entry.as_deref()) else {
            return Err(Error::Usage(format!(
                "the cluster has no `entry`. Give `--to` one of {}",
                listed(names())
            )));
        };
        cluster.definitions.work(name).ok_or_else(|| {
            let hint = match nearest(name, names()) {
                Some(near) => format!("Did you mean `{near}`?"),
                None => format!("There are {}", listed(names())),
            };
            Error::Usage(format!("there is no agent or workflow `{name}`. {hint}"))
        })
    }

    /// Converts text to the input of a run. The text is parsed as JSON if the target declares `input`.
    pub fn read_input(&self, to: Option<&str>, text: Option<String>) -> Result<Value, Error> {
        let work = self.target(to)?;
        let name = work.label();
        let text = text.filter(|text| !text.trim().is_empty());
        match (text, self.cluster().definitions.input_of(&name)) {
            (None, Some(_)) => Ok(Value::Object(Default::default())),
            (None, None) if matches!(work, Work::Workflow(_)) => Ok(Value::Null),
            (None, None) => Err(Error::Usage(format!("`{name}` needs a request, as text"))),
            (Some(text), None) => Ok(text.into()),
            // A string may be given with or without JSON's quotes.
            (Some(text), Some(schema)) if schema.json()["type"] == "string" => {
                Ok(value::parse(&text).ok().filter(Value::is_string).unwrap_or(text.into()))
            }
            (Some(text), Some(_)) => value::parse_user_input(&text).map_err(|why| {
                Error::Usage(format!("`{name}` declares `input`, so the input must be JSON: {why}"))
            }),
        }
    }

    /// Stores a new run, or finds the existing run with the same idempotency key. It does not drive the run.
    pub fn submit(&self, incoming: RunRequest) -> BoxFuture<'_, Result<SubmittedRun, Error>> {
        Box::pin(async move {
            match self.try_submit(incoming, None).await? {
                Ok(submitted) => Ok(submitted),
                Err(NotSubmitted::Repeated(existing)) => Ok(existing.into()),
                Err(NotSubmitted::ThreadIsBusy) => unreachable!("only a message is refused for that"),
            }
        })
    }

    pub(super) async fn try_submit(
        &self,
        incoming: RunRequest,
        as_message: Option<MessageClaim>,
    ) -> Result<Result<SubmittedRun, NotSubmitted>, Error> {
        let store = self.store();
        let cluster = self.cluster();
        let work = self.target(incoming.to.as_deref())?;
        let to = work.label();
        // A run that is stored only to report a failure must not be refused for another reason.
        let will_fail = incoming.failure.is_some();
        let key = self.accept_label(incoming.key)?;
        let thread = self.accept_label(incoming.thread)?;
        if !will_fail {
            self.check_hops(incoming.hops)?;
        }
        let input = self.accept_input(&to, incoming.input, !will_fail)?;

        let earlier = incoming.earlier.into_iter().map(|exchange| ImportedTurn {
            request: cluster.secrets.mask_value(exchange.request),
            answer: cluster.secrets.mask_value(exchange.answer),
        });
        let mut root = Assignment {
            fault: incoming.failure,
            afresh: incoming.skip_cache,
            hops: incoming.hops,
            ..Assignment::root(work, &input)
        };
        root.text = root.text.or(incoming.text.map(|text| self.mask(text)));
        let mut request = Request::new(to.clone(), input, incoming.caller, thread, earlier.collect());
        request.user = self.accept_user(incoming.user)?;
        request.author = incoming.author.map(|name| self.mask(name));
        request.visible = incoming.visible;
        request.branched_from = incoming.branched_from;
        request.instructions = incoming.instructions.map(|text| self.mask(text));
        request.confirm_writes = incoming.confirm_writes;
        request.model.clone_from(&cluster.model);
        request.tested_by = incoming.tested_by;
        request.test = incoming.test.map(|test| self.mask_mocks(test));
        request.dry_run = incoming.dry_run;
        request.today = Some(cluster.today());
        request.hops = incoming.hops;
        request.traceparent = incoming.traceparent.filter(|text| is_traceparent(text));
        request.message = incoming.message.map(|id| self.mask(clip(&id, MAX_LABEL_CHARS).into()));
        let (attachments, blobs) = self.accept_uploads(&to, incoming.attachments).await?;
        request.attachments = attachments;
        if let Some(existing) = store.find_by_key(&request, key.as_deref()).await? {
            return Ok(Err(NotSubmitted::Repeated(existing)));
        }

        // In any other role, the run's servers and models may be on other machines, so its worker prepares it.
        let is_prepared_here = self.shared.options.role == ProcessRole::Standalone && !will_fail;
        let assigned = if is_prepared_here || !incoming.queued {
            self.assigned_agents(store).await?
        } else {
            AssignedAgents::All
        };
        let catalog = if is_prepared_here {
            self.preflight(&cluster.definitions, &request, true, &assigned).await?
        } else {
            Catalog::default()
        };
        let submission = Submission {
            request,
            root,
            key,
            queued: incoming.queued,
            signal: incoming.signal,
            definitions: self.shared.encoded_definitions.clone(),
            catalog: self.encode_catalog(&to, &catalog),
            blobs,
            uses_workspace: !will_fail && cluster.definitions.uses_workspace(&to),
            as_message,
        };
        let claimed = match store.submit(submission).await? {
            Ok(claimed) => claimed,
            Err(reason) => return Ok(Err(reason)),
        };
        let run = claimed.lease.run().clone();
        if incoming.queued {
            self.notify_run_started(&claimed);
            return Ok(Ok(run.into()));
        }
        let preparation = Preparation { catalog, assigned };
        Ok(Ok(SubmittedRun { run, new_run: Some(Box::new(NewRun { claimed, preparation })) }))
    }

    fn mask_mocks(&self, mut test: TestSetup) -> TestSetup {
        let secrets = &self.cluster().secrets;
        for mock in &mut test.mocks {
            mock.calls.args = mock.calls.args.take().map(|args| secrets.mask_value(args));
            mock.result = mock
                .result
                .clone()
                .map(|value| secrets.mask_value(value))
                .map_err(|error| secrets.mask(error));
        }
        test
    }

    /// Validates and masks an idempotency key or a thread's name.
    pub(super) fn accept_label(&self, label: Option<String>) -> Result<Option<String>, Error> {
        let Some(label) = label else { return Ok(None) };
        if !(1..=MAX_LABEL_CHARS).contains(&label.chars().count()) {
            return Err(Error::Usage(format!(
                "a key or a thread's name has 1 to {MAX_LABEL_CHARS} characters"
            )));
        }
        Ok(Some(self.mask(label)))
    }

    pub(super) fn accept_user(&self, user: Option<String>) -> Result<Option<String>, Error> {
        let user = user.as_deref().map(user_name).transpose()?;
        // Masking would give several users one name.
        if user.as_ref().is_some_and(|user| self.mask(user.clone()) != *user) {
            return Err(Error::Usage(
                "`user` holds one of the cluster's secrets, which is never stored".into(),
            ));
        }
        Ok(user)
    }

    fn check_hops(&self, hops: u64) -> Result<(), Error> {
        match self.cluster().definitions.limits.or_defaults().hops {
            Some(limit) if hops > limit => Err(Error::Usage(format!(
                "this request has made {hops} hops, and the hop limit is {limit}. If agents are not calling \
                 each other in a circle, raise `limits.hops`"
            ))),
            _ => Ok(()),
        }
    }

    /// Validates and masks the input for the agent or workflow `to`.
    pub(super) fn accept_input(&self, to: &str, input: Value, check_schema: bool) -> Result<Value, Error> {
        let refusal = |why: String| Error::Usage(format!("the input does not fit `{to}`: {why}"));
        let input = value::check_depth(input).map_err(|error| refusal(error.to_string()))?;
        let input = self.cluster().secrets.mask_value(input);
        if check_schema && let Some(schema) = self.cluster().definitions.input_of(to) {
            schema.check(&input).map_err(|error| refusal(error.to_string()))?;
        }
        Ok(input)
    }

    /// Tells the observer of a new run's first events, which were stored without a driver.
    pub(crate) fn notify_run_started(&self, Claimed { journal, .. }: &Claimed) {
        if let Some(Event::RunStarted { request }) = journal.first().map(|record| &record.event) {
            self.notify(Notice::Recorded(request, journal));
        }
    }
}

/// Validates the name of the person whom a caller acts for. An empty name is an error, since a request with no user
/// sees every user's runs.
pub fn user_name(given: &str) -> Result<String, Error> {
    let name = given.trim();
    if !(1..=MAX_LABEL_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Error::Usage(format!("`user` has 1 to {MAX_LABEL_CHARS} characters, on one line")));
    }
    Ok(name.into())
}

/// Whether a W3C `traceparent` is well formed. The standard says to ignore one that is not.
fn is_traceparent(text: &str) -> bool {
    let is_hex = |field: &str, length: usize| {
        field.len() == length && field.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |id: &str, length: usize| is_hex(id, length) && id.bytes().any(|c| c != b'0');
    let ["00", trace, span, flags] = text.split('-').collect::<Vec<_>>()[..] else { return false };
    is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)
}
