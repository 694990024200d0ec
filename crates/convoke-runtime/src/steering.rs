//! Starting a run, taking one up, and waiting on one.

use crate::driver::Driver;

use crate::{Error, Notice, POLL, Rest, Runtime, Station};
use convoke_core::inbox::{Ask, Ruling};
use convoke_core::text::{clip, decode, listed, nearest};
use convoke_core::tool::Catalog;
use convoke_core::{
    Assignment, Attachment, Event, Failure, File, ItemId, Request, RunId, State, Work, value,
};
use convoke_store::{Access, Claim, Claimed, Submission, now};
use futures::future::BoxFuture;
use serde_json::Value;

/// How many of a thread's earlier exchanges a run sees.
const EXCHANGES: u32 = 20;
const LABEL_CHARS: usize = 256;

/// A request for a run.
#[derive(Default)]
pub struct Order {
    /// The cluster's entry, if `None`.
    pub to: Option<String>,
    pub input: Value,
    pub caller: String,
    pub key: Option<String>,
    pub thread: Option<String>,
    pub attachments: Vec<Upload>,
    /// No cached result will do.
    pub afresh: bool,
    /// Words that came beside an input that is data.
    pub text: Option<String>,
    /// As in [`Request`].
    pub hops: u64,
    pub traceparent: Option<String>,
    pub message: Option<String>,
    /// It is left for a worker to claim.
    pub queued: bool,
    /// The event that triggered it. It hears those after that one.
    pub signal: Option<i64>,
    /// Of its thread, it sees only the runs of these agents and workflows. `None` is all.
    pub visible: Option<Vec<String>>,
    /// As in [`Request`].
    pub tested_by: Option<String>,
    /// Why it cannot start. The run is stored all the same, and fails with this, so that a person sees it.
    pub fault: Option<Failure>,
}

pub struct Upload {
    pub name: String,
    pub media_type: String,
    pub bytes: Vec<u8>,
}

/// A run to work on. A new one is already this process's.
pub struct Ticket {
    pub run: RunId,
    held: Option<(Claimed, Catalog)>,
}

impl Ticket {
    pub fn is_new(&self) -> bool {
        self.held.is_some()
    }
}

impl From<RunId> for Ticket {
    fn from(run: RunId) -> Ticket {
        Ticket { run, held: None }
    }
}

impl Runtime {
    /// The agent or workflow that `to` means.
    pub fn target(&self, to: Option<&str>) -> Result<Work, Error> {
        let cluster = &self.0.cluster;
        let names = || cluster.definitions.names();
        let name = to.map(str::trim).or(cluster.entry.as_deref());
        let name = name.ok_or_else(|| {
            Error::Usage(format!("the cluster has no `entry`. Give `--to` one of {}", listed(names())))
        })?;
        cluster.definitions.work(name).ok_or_else(|| {
            let hint = nearest(name, names()).map_or_else(
                || format!("There are {}", listed(names())),
                |near| format!("Did you mean `{near}`?"),
            );
            Error::Usage(format!("there is no agent or workflow `{name}`. {hint}"))
        })
    }

    /// The input that text stands for. It is JSON where the target declares `input`.
    pub fn read_input(&self, to: Option<&str>, text: Option<String>) -> Result<Value, Error> {
        let work = self.target(to)?;
        let name = work.label();
        match (text.filter(|text| !text.trim().is_empty()), self.0.cluster.definitions.input_of(&name)) {
            (None, Some(_)) => Ok(Value::Object(Default::default())),
            (None, None) if matches!(work, Work::Workflow(_)) => Ok(Value::Null),
            (None, None) => Err(Error::Usage(format!("`{name}` needs a request, as text"))),
            (Some(text), None) => Ok(text.into()),
            (Some(text), Some(schema)) if schema.json()["type"] == "string" => {
                Ok(value::parse(&text).ok().filter(Value::is_string).unwrap_or(text.into()))
            }
            (Some(text), Some(_)) => value::typed(&text).map_err(|why| {
                Error::Usage(format!("`{name}` declares `input`, so the input must be JSON: {why}"))
            }),
        }
    }

    /// Puts a run on disk, or finds the one that has the order's key.
    pub fn start(&self, mut order: Order) -> BoxFuture<'_, Result<Ticket, Error>> {
        Box::pin(async move {
            let (store, definitions) = (&self.0.store, &self.0.cluster.definitions);
            let work = self.target(order.to.as_deref())?;
            let to = work.label();
            if [&order.key, &order.thread]
                .into_iter()
                .flatten()
                .any(|label| !(1..=LABEL_CHARS).contains(&label.chars().count()))
            {
                return Err(Error::Usage(format!(
                    "a key or a thread's name has 1 to {LABEL_CHARS} characters"
                )));
            }
            let is_doomed = order.fault.is_some();
            if let Some(limit) =
                definitions.limits.or_defaults().hops.filter(|limit| order.hops > *limit && !is_doomed)
            {
                return Err(Error::Usage(format!(
                    "this request has made {} hops, and the hop limit is {limit}. If agents are not calling \
                     each other in a circle, raise `limits.hops`",
                    order.hops
                )));
            }
            [order.key, order.thread] =
                [order.key, order.thread].map(|label| label.map(|label| self.mask(label)));
            let input = value::bounded(order.input).map(|input| self.0.cluster.secrets.mask_value(input));
            let input = input.and_then(|input| {
                definitions
                    .input_of(&to)
                    .filter(|_| !is_doomed)
                    .map_or(Ok(()), |schema| schema.check(&input))
                    .map(|()| input)
            });
            let input =
                input.map_err(|fault| Error::Usage(format!("the input does not fit `{to}`: {fault}")))?;
            let access = Access { caller: Some(order.caller.clone()), targets: order.visible };
            let earlier = match &order.thread {
                Some(thread) => store.exchanges(&access, thread, EXCHANGES).await?,
                None => Vec::new(),
            };
            let mut root = Assignment {
                fault: order.fault,
                afresh: order.afresh,
                hops: order.hops,
                ..Assignment::root(work, &input)
            };
            root.text = root.text.or(order.text.map(|text| self.mask(text)));
            let (mut request, mut blobs) =
                (Request::new(to.clone(), input, order.caller, order.thread, earlier), Vec::new());
            request.model.clone_from(&self.0.cluster.model);
            request.tested_by = order.tested_by;
            request.today = Some(self.0.cluster.today());
            (request.hops, request.traceparent) =
                (order.hops, order.traceparent.filter(|text| is_traceparent(text)));
            request.message = order.message.map(|id| self.mask(clip(&id, LABEL_CHARS).into()));
            for Upload { name, media_type, bytes } in order.attachments {
                let is_binary = media_type.starts_with("image/") || media_type == "application/pdf";
                let text = if is_binary { None } else { decode(&bytes).ok() };
                let bytes = self.0.cluster.secrets.mask_bytes(bytes);
                let value = File::new(name, media_type, &bytes);
                blobs.push((value.file.clone(), bytes));
                request.attachments.push(Attachment { value, text: text.map(|text| self.mask(text)) });
            }
            if let Some(run) = store.with_key(&request, order.key.as_deref()).await? {
                return Ok(run.into());
            }
            // Its servers and models may be on other machines.
            let catalog = match self.0.options.station {
                Station::Alone if !is_doomed => {
                    self.preflight(definitions, &request, true, &self.share(store).await?).await?
                }
                _ => Catalog::default(),
            };
            Ok(
                match store
                    .submit(Submission {
                        request,
                        root,
                        key: order.key,
                        queued: order.queued,
                        signal: order.signal,
                        kept: self.0.kept.clone(),
                        catalog: self.kept_catalog(&to, &catalog),
                        blobs,
                    })
                    .await?
                {
                    Ok(claimed) if order.queued => {
                        self.announce(&claimed);
                        claimed.lease.run().clone().into()
                    }
                    Ok(claimed) => {
                        Ticket { run: claimed.lease.run().clone(), held: Some((claimed, catalog)) }
                    }
                    Err(earlier) => earlier.into(),
                },
            )
        })
    }

    fn announce(&self, Claimed { journal, .. }: &Claimed) {
        if let Some(Event::RunStarted { request }) = journal.first().map(|record| &record.event) {
            self.tell(Notice::Recorded(request, journal));
        }
    }

    /// Works on the run until it ends or must wait.
    pub fn carry_on(&self, ticket: Ticket) -> BoxFuture<'_, Result<Rest, Error>> {
        Box::pin(async move {
            let (store, run) = (&self.0.store, &ticket.run);
            if let Some((claimed, catalog)) = ticket.held {
                self.announce(&claimed);
                return Driver::drive(self, claimed, Some(catalog)).await;
            }
            store.check_own(run).await?;
            let open = store.inbox(Some(run)).await?;
            for item in &open {
                self.grant(&item.id, &item.ask).await?;
                self.withdraw_if_settled(item).await?;
            }
            // Nothing can move, so no server or model need be started.
            let until = open.iter().filter_map(|item| item.expires).min();
            if store.pulse(run).await?.0 == State::InputRequired && until.is_none_or(|until| until > now()) {
                return Ok(Rest::Waiting { for_person: true, until });
            }
            match store.claim(run).await? {
                Claim::Claimed(claimed) => Driver::drive(self, claimed, None).await,
                Claim::Busy => Ok(Rest::Busy),
                Claim::Ended => Ok(Rest::Ended),
            }
        })
    }

    /// Works on the run whenever it can move, until it ends or comes to a rest that `stay` says no to.
    pub async fn see_through(&self, mut ticket: Ticket, stay: impl Fn(Rest) -> bool) -> Result<Rest, Error> {
        let (store, run) = (&self.0.store, ticket.run.clone());
        loop {
            let rest = self.carry_on(std::mem::replace(&mut ticket, run.clone().into())).await?;
            loop {
                if matches!(rest, Rest::Ended | Rest::Stopped) || !stay(rest) {
                    return Ok(rest);
                }
                if self.0.stop.run_until_cancelled(tokio::time::sleep(POLL)).await.is_none() {
                    return Ok(Rest::Stopped);
                }
                let (state, has_mail) = store.pulse(&run).await?;
                let may_move = match rest {
                    Rest::Waiting { for_person, until } => {
                        has_mail
                            || state.is_final()
                            || for_person != (state == State::InputRequired)
                            || until.is_some_and(|until| until <= now())
                    }
                    _ => true,
                };
                if may_move && !store.is_owned(&run).await? {
                    break;
                }
            }
        }
    }

    /// Approves a routine item, if this process was told to. Someone else may have been quicker.
    pub(crate) async fn grant(&self, item: &ItemId, ask: &Ask) -> Result<(), Error> {
        let Some(by) = self.0.options.approve_as.as_ref().filter(|_| ask.is_routine()) else { return Ok(()) };
        match self.0.patient.decide(item, Ruling::Approved { args: None }, by).await {
            Ok(_) | Err(convoke_store::Error::Refused(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// W3C says to ignore one that is malformed.
fn is_traceparent(text: &str) -> bool {
    let is_id = |id: &str, length| {
        id.len() == length
            && id.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
            && (length == 2 || id.bytes().any(|c| c != b'0'))
    };
    let ["00", trace, span, flags] = text.split('-').collect::<Vec<_>>()[..] else { return false };
    is_id(trace, 32) && is_id(span, 16) && is_id(flags, 2)
}
