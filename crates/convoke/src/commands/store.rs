//! `store move` and `store adopt`.

use crate::arguments::Store;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, counted};
use crate::place::Place;
use convoke_store::Address;
use serde_json::{Map, json};

pub(crate) async fn store(place: &Place, command: Store) -> Outcome<Exit> {
    match command {
        Store::Move { url } => move_to(place, &url).await,
        Store::Adopt { cluster } => adopt(place, cluster.unwrap_or_default().trim()).await,
    }
}

async fn adopt(place: &Place, other: &str) -> Outcome<Exit> {
    // Without a file, the runs would become every cluster's.
    place.cluster(None)?;
    let store = place.store().await?;
    let runs = store.adopt(other).await?;
    if place.json {
        output::json(&json!({"cluster": store.cluster(), "runs": runs}))?;
    } else {
        output::line(&format!("`{}` has taken over {}", store.cluster(), counted(runs as usize, "run")))?;
    }
    Ok(Exit::Done)
}

async fn move_to(place: &Place, url: &str) -> Outcome<Exit> {
    let from = place.address.clone();
    // Later commands look for the key beside the cluster file, wherever the old store was.
    if place.is_named && !place.file.exists() {
        let file = place.file.display();
        return Err(Trouble::usage(format!(
            "there is no {file}. Name the cluster file that will use the store"
        )));
    }
    let beside = place.file.exists().then(|| Address::new(None, &place.file));
    let to = Address { url: Some(url.trim().into()), ..beside.unwrap_or_else(|| from.clone()) };
    let shown = to.shown()?;
    let counts = convoke_store::transfer(from, to).await?;
    let count =
        |name| counts.iter().find(|(table, _)| *table == name).map_or(0, |(_, count)| *count as usize);
    if place.json {
        let rows: Map<_, _> = counts.iter().map(|(table, count)| (table.to_string(), json!(count))).collect();
        output::json(&json!({"store": shown, "rows": rows}))?;
    } else {
        let (runs, events) = (counted(count("runs"), "run"), counted(count("events"), "event"));
        output::line(&format!("Moved {runs} with {events} to {shown}"))?;
        output::note(
            "From now on, name it with `--store` or CONVOKE_STORE. The old store is kept, and no \
             longer opens.",
        );
    }
    Ok(Exit::Done)
}
