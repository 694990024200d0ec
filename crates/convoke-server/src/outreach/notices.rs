//! Delivers the notices that the store owes to each address of `notify`, oldest first and at least once.

use super::wording::{Question, asker, question, say};
use super::{Backoff, store_failed};
use crate::service::Service;
use convoke_channels::{Error, Webhook};
use convoke_core::config::notice::{NoticeFormat, NoticeKind};
use convoke_core::data::text::clip;
use convoke_core::data::value::{to_text, variant_name};
use convoke_core::{Event, Millis, digest};
use convoke_spec::outreach::NotifySettings;
use convoke_store::{InboxItem, NoticeAddress, OwedNotice, Run, now, rfc3339};
use serde_json::json;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A refused notice is tried again after this time, which doubles up to about an hour.
const FIRST_REFUSAL_DELAY: Millis = Millis(7_000);
const MAX_DOUBLINGS: u32 = 9;
const FAILURES_BEFORE_NEXT: u32 = 8;
const MAX_REQUEST_CHARS: usize = 120;

/// Entries with the same URL are told apart by their order.
pub(super) fn address_id(all: &[NotifySettings], index: usize) -> String {
    let url = &all[index].url;
    let earlier = all[..index].iter().filter(|other| other.url == *url).count();
    digest(format!("{earlier} {url}").as_bytes())[..24].into()
}

/// From then on, any process that appends an event also stores its notices.
pub(crate) async fn register_addresses(service: &Service) -> convoke_store::Result<()> {
    let all = service.current().cluster().notify.clone();
    let address = |(index, own): (usize, &NotifySettings)| NoticeAddress {
        id: address_id(&all, index),
        kinds: own.kinds.clone(),
        targets: own.targets.clone(),
    };
    service.store.set_notice_addresses(all.iter().enumerate().map(address).collect()).await
}

pub(super) async fn deliver(
    service: Service,
    address: String,
    index: usize,
    settings: NotifySettings,
    base_url: String,
) {
    let name = format!("{} {}", index + 1, variant_name(&settings.format));
    let report = |result| service.report_health("notify", &name, result);
    let webhook = match &settings.unusable {
        Some(why) => Err(Error::Setup(why.clone())),
        None => Webhook::new(&settings.url, settings.format, settings.key.clone()),
    };
    let webhook = match webhook {
        Ok(webhook) => webhook,
        Err(error) => return report(Err(error.to_string())),
    };
    report(Ok("nothing has failed".into()));
    let sender = Sender { service: &service, address, settings, webhook, base_url };
    let mut backoff = Backoff::default();
    loop {
        match sender.send_next(backoff.failures).await {
            Ok(Step::Idle) => tokio::time::sleep(POLL_INTERVAL).await,
            Ok(Step::Dropped) => {}
            Ok(Step::Sent) => {
                if !service.store.has_refused_notice(&sender.address).await.unwrap_or(true) {
                    report(Ok("the latest notice was delivered".into()));
                }
                backoff = Backoff::default();
                tokio::time::sleep(sender.webhook.interval()).await;
            }
            Err(error) => {
                report(Err(format!("a notice was not delivered, and will be sent again: {error}")));
                tokio::join!(backoff.wait(&error), tokio::time::sleep(sender.webhook.interval()));
            }
        }
    }
}

enum Step {
    Idle,
    /// The notice was out of date.
    Dropped,
    Sent,
}

struct Sender<'a> {
    service: &'a Service,
    address: String,
    settings: NotifySettings,
    webhook: Webhook,
    base_url: String,
}

impl Sender<'_> {
    /// `failures` is how many attempts in a row have failed.
    async fn send_next(&self, failures: u32) -> Result<Step, Error> {
        let store = &self.service.store;
        let Some(notice) = store.next_notice(&self.address).await.map_err(store_failed)? else {
            return Ok(Step::Idle);
        };
        let run = store.run(&notice.record.run).await.map_err(store_failed)?;
        let item = InboxItem::as_asked(&notice.record);
        // A person need not hear of an item that is settled. A program is sent every notice.
        let is_settled = item.as_ref().is_some_and(|item| run.inbox.iter().all(|open| open.id != item.id));
        if is_settled && self.settings.format != NoticeFormat::Json {
            return store
                .remove_notice(&self.address, &notice)
                .await
                .map(|()| Step::Dropped)
                .map_err(store_failed);
        }
        let link = match &item {
            Some(item) => format!("{}/runs/{}#item-{}", self.base_url, run.run, item.id),
            None => format!("{}/runs/{}", self.base_url, run.run),
        };
        let words = words(&self.settings, &self.service.current().cluster().name, &notice, &run);
        let data = json!({
            "type": notice.kind,
            "timestamp": rfc3339(notice.record.time),
            "data": {"run": run, "item": item, "text": words, "url": link},
        });
        let id = format!("msg_{}_{}", run.run, notice.record.seq);
        match self.webhook.post(&id, now(), &data, &words, &link).await {
            Ok(()) => {
                store.remove_notice(&self.address, &notice).await.map(|()| Step::Sent).map_err(store_failed)
            }
            Err(error @ Error::Refused(_)) => {
                let until = now() + Millis(FIRST_REFUSAL_DELAY.0 << notice.refusals.min(MAX_DOUBLINGS));
                store.postpone_notice(&self.address, &notice, until).await.map_err(store_failed)?;
                Err(error)
            }
            Err(error) => {
                // The fault may lie with this notice, so the others get their turn.
                if failures >= FAILURES_BEFORE_NEXT {
                    store.postpone_notice(&self.address, &notice, now()).await.map_err(store_failed)?;
                }
                Err(error)
            }
        }
    }
}

/// Every notice starts with `Convoke`, which a group's bot can therefore require as its keyword.
fn words(settings: &NotifySettings, cluster: &str, notice: &OwedNotice, run: &Run) -> String {
    let language = settings.language;
    let to = &run.to;
    let (heading, details) = match (&notice.record.event, notice.kind) {
        (Event::Asked { ask, .. }, _) => {
            let Question { heading, details } = question(language, asker(run, &notice.record.agent), ask);
            (heading, details)
        }
        (Event::TaskEnded { ending, .. }, NoticeKind::Failed) => (
            say!(language, "A run of {to} has failed", "{to} 运行失败"),
            ending.error.as_ref().map(|error| error.message.clone()).unwrap_or_default(),
        ),
        (Event::TaskEnded { ending, .. }, _) => {
            (say!(language, "A run of {to} has completed", "{to} 运行完成"), to_text(&ending.output).into())
        }
        (event, _) => {
            let details = if let Event::Warned { message } = event { message.clone() } else { String::new() };
            (say!(language, "A scheduled run of {to} was skipped", "{to} 的定时运行已跳过"), details)
        }
    };
    let mut lines = vec![format!("[Convoke · {cluster}] {heading}")];
    // A group must not read what a person has said in their own conversation.
    if run.user.is_some() && settings.format != NoticeFormat::Json {
        return lines.concat();
    }
    if !run.input.is_null() && notice.kind != NoticeKind::Skipped {
        let request = clip(&to_text(&run.input), MAX_REQUEST_CHARS).replace('\n', " ");
        lines.push(say!(language, "Request: {request}", "请求：{request}"));
    }
    lines.push(details);
    lines.join("\n").trim_end().into()
}
