//! `inbox`, `approve`, `reject`, `answer` and `emit`: what a person tells a waiting run.

use crate::display::items;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output;
use crate::place::{CALLER, Place};
use convoke_core::inbox::{Ask, Ruling};
use convoke_core::{ItemId, Secrets};
use serde_json::{Value, json};

pub(crate) async fn list(place: &Place, run: Option<String>) -> Outcome<Exit> {
    let store = place.store().await?;
    let run = match run {
        Some(name) => Some(store.find(&name).await?),
        None => place.note_other_clusters().await.map(|()| None)?,
    };
    print_items(place, &store.inbox(run.as_ref()).await?).map(|()| Exit::Done)
}

pub(super) fn print_items(place: &Place, open: &[convoke_store::Item]) -> Outcome<()> {
    match open {
        _ if place.json => output::json(&open)?,
        [] => output::note("Nothing waits for a person."),
        _ => output::line(&items::with_commands(open, place))?,
    }
    Ok(())
}

/// Deciding needs only the store, so it works without the cluster file too.
fn secrets(place: &Place) -> Secrets {
    place.cluster(None).map(|cluster| cluster.secrets).unwrap_or_default()
}

pub(crate) async fn decide(place: &Place, id: &str, ruling: impl FnOnce(&Ask) -> Ruling) -> Outcome<Exit> {
    let (store, id) = (place.store().await?, ItemId::new(id.trim().to_lowercase()));
    let ruling = ruling(&store.item(&id).await?.ask).masked(&secrets(place)).map_err(Trouble::refused)?;
    let is_yes = matches!(ruling, Ruling::Approved { .. });
    let run = store.decide(&id, ruling, &place.person).await?.run;
    let state = store.run(&run).await?;
    if place.json {
        output::json(&state)?;
    } else if state.state.is_final() && is_yes {
        let retry = place.suggest(&format!("retry {run}"));
        output::note(&format!(
            "Recorded, and nothing is sent yet, because run {run} is {}. To send it: {retry}",
            state.state
        ));
    } else if state.state.is_final() {
        output::note(&format!("Recorded. Run {run} is {}.", state.state));
    } else if store.is_owned(&run).await? {
        output::note(&format!("Recorded. The process that is working on run {run} carries on."));
    } else {
        output::note(&format!("Recorded. To carry on: {}", place.suggest(&format!("resume {run}"))));
    }
    Ok(Exit::Done)
}

pub(crate) async fn emit(place: &Place, name: &str, payload: Value) -> Outcome<Exit> {
    let (_, runs) = place
        .store_of_one_cluster()
        .await?
        .emit(CALLER, None, name.trim(), secrets(place).mask_value(payload), None)
        .await?;
    match runs.len() {
        _ if place.json => output::json(&json!({"event": name.trim(), "runs": runs}))?,
        0 => output::note("Recorded. No step waits for it now. Runs under way will hear it when they do."),
        count => output::note(&format!(
            "Heard by {}. To carry on: {}",
            output::counted(count, "run"),
            place.suggest("resume")
        )),
    }
    Ok(Exit::Done)
}
