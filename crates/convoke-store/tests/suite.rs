//! The store's guarantees, each tested on both databases. Each handle stands for a separate process.
#![allow(clippy::unwrap_used)]

use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{
    Assignment, Event, EventFilter, ItemId, Request, State, TaskId, TaskOutcome, Time, Usage, Work,
};
use convoke_store::{
    Address, Claim, Claimed, Commit, DefinitionSnapshot, Error, Lease, Record, Store, Submission,
};
use futures::future::join_all;
use serde_json::json;

const HANDLES: usize = 4;

macro_rules! on_both {
    ($($test:ident),*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&super::open(folder.path(), None).await).await
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs scripts/with-peers"]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&super::open(folder.path(), Some(convoke_testkit::new_database())).await).await
            }
        )*}
    };
}

on_both!(
    one_key_gives_one_run,
    one_claim_counts_and_an_old_fence_is_refused,
    one_decision_counts,
    a_run_whose_lease_was_dropped_is_free_for_the_same_process,
    a_lock_has_one_holder_and_reaches_everyone,
    a_later_owner_ends_the_waits_that_an_earlier_one_began,
    one_commit_adds_up_its_usage_and_names_each_agent,
    no_signal_slips_past_a_listener,
    events_are_selected_by_type_whatever_text_they_hold,
    any_text_is_stored_and_found
);

async fn open(folder: &std::path::Path, url: Option<String>) -> Vec<Store> {
    let address = Address { folder: folder.into(), url, ..Address::default() };
    join_all((0..HANDLES).map(|_| Store::open(address.clone())))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

async fn submit(
    store: &Store,
    key: Option<&str>,
    queued: bool,
) -> Result<Claimed, convoke_store::NotSubmitted> {
    let submission = Submission {
        request: Request::new("a".into(), json!("go"), "me".into(), None, Vec::new()),
        root: Assignment::new(Work::Agent("a".into())),
        key: key.map(Into::into),
        queued,
        signal: None,
        definitions: DefinitionSnapshot::new(&"definitions"),
        catalog: DefinitionSnapshot::new(&"tools"),
        blobs: Vec::new(),
        uses_workspace: false,
        as_message: None,
    };
    store.submit(submission).await.unwrap()
}

async fn start(store: &Store) -> Lease {
    submit(store, None, false).await.unwrap().lease
}

/// Commits the event, and returns the unread external events.
async fn append(store: &Store, lease: &mut Lease, event: Event) -> Result<Vec<Record>, Error> {
    Ok(store.commit(lease, Commit { events: vec![(TaskId::root(), event)], ..Commit::default() }).await?.1)
}

/// Commits the event, and waits for the external event that answers it.
async fn exchange(store: &Store, lease: &mut Lease, event: Event) -> Event {
    let mut external = append(store, lease, event).await.unwrap();
    while external.is_empty() {
        tokio::time::timeout(std::time::Duration::from_secs(60), lease.wait_for_wakeup())
            .await
            .expect("an answer comes");
        external = store.external_events(lease.run(), lease.seen).await.unwrap();
    }
    external.remove(0).event
}

fn ended() -> Event {
    let ending = TaskOutcome {
        passages: Vec::new(),
        not_searched: None,
        as_written: None,
        not_sent: Vec::new(),
        state: State::Completed,
        output: Default::default(),
        error: None,
        wrote: false,
        uncertain: false,
        written: None,
        undos: Vec::new(),
    };
    Event::TaskEnded { ending: ending.into(), artifacts: Vec::new(), cache: None }
}

async fn one_key_gives_one_run(stores: &[Store]) {
    for key in ["1", "2", "3", "4", "5"] {
        let all = join_all(stores.iter().map(|store| submit(store, Some(key), true))).await;
        let new: Vec<_> = all.iter().flatten().map(|claimed| claimed.lease.run()).collect();
        assert_eq!(new.len(), 1);
        assert!(all.iter().all(|result| {
            result
                .as_ref()
                .err()
                .is_none_or(|reason| *reason == convoke_store::NotSubmitted::Repeated(new[0].clone()))
        }));
    }
}

async fn one_claim_counts_and_an_old_fence_is_refused(stores: &[Store]) {
    let mut old = start(&stores[0]).await;
    let run = old.run().clone();
    assert!(matches!(stores[1].claim(&run).await, Ok(Claim::Busy)));
    stores[0].abandon(&old).await.unwrap();
    assert_eq!(stores[1].due_runs().await.unwrap(), [(run.clone(), "me".into())]);
    let claims = join_all(stores.iter().map(|store| store.claim(&run))).await;
    assert_eq!(claims.iter().filter(|claim| matches!(claim, Ok(Claim::Claimed(_)))).count(), 1);
    assert!(matches!(append(&stores[0], &mut old, ended()).await, Err(Error::LeaseLost(_))));
    assert_eq!(stores[2].events(&run, 0).await.unwrap().len(), 2);
}

async fn one_decision_counts(stores: &[Store]) {
    let mut lease = start(&stores[0]).await;
    for number in 0..5 {
        let item = ItemId::new(number.to_string());
        let ask = InboxRequest::Question { question: "?".into() }.into();
        append(&stores[0], &mut lease, Event::Asked { item: item.clone(), ask, expires: None })
            .await
            .unwrap();
        let all = join_all(
            stores.iter().map(|store| store.decide(&item, InboxDecision::Rejected { reason: None }, "me")),
        )
        .await;
        assert_eq!(all.iter().filter(|result| matches!(result, Err(Error::Refused(_)))).count(), HANDLES - 1);
    }
    assert_eq!(stores[0].external_events(lease.run(), 0).await.unwrap().len(), 5);
    assert!(!stores[0].release(&lease, Default::default()).await.unwrap(), "it has unread external events");
}

async fn a_lock_has_one_holder_and_reaches_everyone(stores: &[Store]) {
    let holders = std::cell::Cell::new(0);
    let contend = async |store: &Store| {
        let mut lease = start(store).await;
        let lock = "门".repeat(3_000);
        assert_eq!(
            exchange(store, &mut lease, Event::LockRequested { lock: lock.clone() }).await,
            Event::LockGranted { lock }
        );
        assert_eq!(holders.replace(1), 0);
        append(store, &mut lease, Event::UndoBegan).await.unwrap();
        holders.set(0);
        append(store, &mut lease, ended()).await.unwrap();
    };
    join_all(stores.iter().cycle().take(12).map(contend)).await;
    assert_eq!(stores[0].prune(Time(i64::MAX)).await.unwrap().len(), 12);
}

async fn a_later_owner_ends_the_waits_that_an_earlier_one_began(stores: &[Store]) {
    let lock = || Event::LockRequested { lock: "door".into() };
    let ask = InboxRequest::Question { question: "?".into() }.into();
    let asked = Event::Asked { item: ItemId::new("item"), ask, expires: None };
    let listener = EventFilter { event: "bell".into(), fields: Default::default() };
    for wait in [lock(), asked, Event::Listening { listener, until: None }] {
        let mut lease = start(&stores[0]).await;
        append(&stores[0], &mut lease, wait).await.unwrap();
        stores[0].abandon(&lease).await.unwrap();
        let Ok(Claim::Claimed(mut claimed)) = stores[1].claim(lease.run()).await else {
            panic!("it is free")
        };
        append(&stores[1], &mut claimed.lease, ended()).await.unwrap();
    }
    assert_eq!(stores[0].inbox(None).await.unwrap().len(), 0);
    let everyone = convoke_store::Access::of_caller("me");
    assert_eq!(stores[0].emit(everyone, "bell", json!(1), None).await.unwrap().1, []);
    let mut next = start(&stores[0]).await;
    assert_eq!(append(&stores[0], &mut next, lock()).await.unwrap().len(), 1);
}

async fn one_commit_adds_up_its_usage_and_names_each_agent(stores: &[Store]) {
    let store = &stores[0];
    let mut lease = start(store).await;
    let used = |input_tokens, cost| Event::Wasted {
        model: "m".into(),
        usage: Usage { input_tokens, output_tokens: 1, cost, ..Usage::default() },
    };
    let fallback = Event::AttemptStarted { fallback: Some(Work::Agent("b".into())) };
    for events in [vec![used(1, Some(0.25)), used(20, None), fallback], vec![used(300, Some(0.5)), ended()]] {
        let events = events.into_iter().map(|event| (TaskId::root(), event)).collect();
        store.commit(&mut lease, Commit { events, ..Commit::default() }).await.unwrap();
    }
    let expected = Usage {
        input_tokens: 321,
        output_tokens: 3,
        cost: Some(0.75),
        cost_is_partial: true,
        ..Usage::default()
    };
    let run = store.run(lease.run()).await.unwrap();
    assert_eq!((run.state, run.usage, run.ended.is_some()), (State::Completed, expected, true));
    let task = store.tasks(lease.run()).await.unwrap().remove(0);
    assert_eq!((task.state, task.usage), (State::Completed, expected));
    let journal = store.events(lease.run(), 0).await.unwrap();
    let agents: String = journal.into_iter().map(|record| record.agent).collect();
    assert_eq!(agents, "aaaabbb");
}

async fn no_signal_slips_past_a_listener(stores: &[Store]) {
    let race = async |number: usize| {
        let store = &stores[number % HANDLES];
        let name = number.to_string();
        let mut lease = start(store).await;
        let listener = EventFilter { event: name.clone(), fields: Default::default() };
        let (received, sent) = tokio::join!(
            exchange(store, &mut lease, Event::Listening { listener, until: None }),
            stores[(number + 1) % HANDLES].emit(
                convoke_store::Access::of_caller("me"),
                &name,
                json!(number),
                None
            )
        );
        assert_eq!((received, sent.is_ok()), (Event::Heard { payload: json!(number) }, true));
        append(store, &mut lease, ended()).await.unwrap();
    };
    join_all((0..24).map(race)).await;
}

async fn any_text_is_stored_and_found(stores: &[Store]) {
    let store = &stores[0];
    let key = "a\0'?1$1\u{ffff}0";
    let mut lease = submit(store, Some(key), false).await.unwrap().lease;
    assert_eq!(store.run(lease.run()).await.unwrap().key.as_deref(), Some(key));
    let long: String = (0..2_000).filter_map(|number| char::from_u32(0x4e00 + number * 7)).collect();
    for text in ["周报在周五\0提交", "The reports are shipping", "Reports or nothing", &long, &long] {
        append(store, &mut lease, Event::Remembered { memory: "m".into(), text: text.into() }).await.unwrap();
    }
    let found = async |caller, query| {
        store
            .recall(caller, None, query, 9)
            .await
            .unwrap()
            .into_iter()
            .map(|fact| fact.text)
            .collect::<Vec<_>>()
    };
    assert_eq!(found("me", "").await.len(), 4);
    assert_eq!(found("me", "周报").await, ["周报在周五\0提交"]);
    assert_eq!(found("me", "shipped -report's \"").await, ["The reports are shipping", "Reports or nothing"]);
    assert!(found("you", "report").await.is_empty());
}

async fn a_run_whose_lease_was_dropped_is_free_for_the_same_process(stores: &[Store]) {
    let store = &stores[0];
    let claimed = submit(store, None, false).await.unwrap();
    let run = claimed.lease.run().clone();
    assert_eq!(store.due_runs().await.unwrap(), []);
    drop(claimed);
    assert_eq!(store.due_runs().await.unwrap(), [(run.clone(), "me".into())]);
    assert!(matches!(store.claim(&run).await.unwrap(), Claim::Claimed(_)));
}

async fn events_are_selected_by_type_whatever_text_they_hold(stores: &[Store]) {
    let store = &stores[0];
    let mut lease = start(store).await;
    let text = "\0 \\u0000 {\"type\":\"warned\"}";
    append(store, &mut lease, Event::Warned { message: text.into() }).await.unwrap();
    append(store, &mut lease, Event::Noted { text: text.into(), fault: false }).await.unwrap();
    assert_eq!(store.warnings(lease.run(), 1).await.unwrap(), [text]);
}
