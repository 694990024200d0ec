//! The branches of a conversation. An edit or a regeneration starts a new thread, whose name holds the run and the
//! event of the reply that it follows. So all the work after a reply can be found from that reply's marker.

use super::journal::latest_of_thread;
use super::marker::Marker;
use convoke_core::{RunId, digest};
use convoke_store::{Result, Run, Store, random_bytes};

/// How many of the runs that a request replaces are read. If there are more, every write needs approval.
pub(super) const MAX_RUNS: u32 = 50;

/// Runs that came after a reply, each with the last of its events that came before the reply.
pub(super) type LaterWork = Vec<(Run, i64)>;

pub(super) fn random_name() -> String {
    format!("chat-{}", random_text())
}

/// The name of a new thread that follows this marker's reply.
pub(super) fn branch_name(marker: &Marker) -> String {
    format!("{}-{}", branch_prefix(&marker.run, marker.seq), random_text())
}

fn random_text() -> String {
    digest(&random_bytes::<16>())[..16].into()
}

/// The padding makes the names of one run's branches sort by `seq`.
fn branch_prefix(run: &RunId, seq: i64) -> String {
    format!("chat-{run}-{seq:08}")
}

/// What `first` did after `seq`, the later runs of its thread, and the threads that branch from any of that. It
/// stops once it has more than [`MAX_RUNS`].
pub(super) async fn later_work(store: &Store, first: &RunId, seq: i64) -> Result<LaterWork> {
    let first = store.run(first).await?;
    let latest = latest_of_thread(store, &first, MAX_RUNS).await?;
    let later = latest.into_iter().take_while(|run| run.run != first.run).map(|run| (run, 0));
    let mut runs = vec![(first.clone(), seq)];
    runs.extend(later);

    let mut position = 0;
    while let Some((run, seq)) = runs.get(position)
        && runs.len() <= MAX_RUNS as usize
    {
        let names = branch_prefix(&run.run, *seq)..format!("chat-{}-~", run.run);
        for id in store.runs_of_threads(run, names, MAX_RUNS).await? {
            runs.push((store.run(&id).await?, 0));
        }
        position += 1;
    }
    Ok(runs)
}
