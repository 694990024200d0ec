//! `serve`, `worker` and `mcp serve`.

use super::scheduler::Scheduler;
use crate::arguments::{self, Serve};
use crate::exit::{Exit, Outcome, Trouble};
use crate::place::Place;
use crate::{logs, output, signals};
use convoke_server::{Error, Launch, Server, Worker};
use convoke_spec::Cluster;

use serde_json::json;
use tokio_util::sync::CancellationToken;

async fn launch(place: &Place, cluster: Cluster, no_auth: bool) -> Outcome<Launch> {
    super::skill::warn_of_left_out(&cluster);
    place.note_other_clusters().await?;
    let drain = CancellationToken::new();
    let stop = drain.clone();
    signals::on_stop(move || stop.cancel())?;
    Ok(Launch {
        cluster,
        store: place.store().await?.clone(),
        no_auth,
        drain,
        observer: logs::start(place.json),
        workers: None,
        crew: None,
    })
}

pub(crate) async fn serve(
    place: &Place,
    Serve { listen, no_auth, model, workers, temporal }: Serve,
) -> Outcome<Exit> {
    #[cfg(unix)]
    allow_many_files();
    let (cluster, scheduler) = (place.cluster(model)?, Scheduler::new(place, &temporal)?);
    let crew = scheduler.crew(place, &cluster, &[]).await?;
    let server =
        Server::bind(Launch { workers, crew, ..launch(place, cluster, no_auth).await? }, listen).await?;
    if place.json {
        output::json(&json!({"url": server.url(), "token_file": server.first_token}))?;
    } else {
        output::line(&format!("Listening on {}", server.url()))?;
        output::note(&match &server.first_token {
            Some(path) => format!(
                "An admin token is in {}. Sign in to the console with it, or send it as `Authorization: \
                 Bearer`.",
                path.display()
            ),
            None if no_auth => {
                "No token is asked for: every program on this machine has an admin's rights.".into()
            }
            None => format!("Requests need a token. To make one: {}", place.suggest("token create NAME")),
        });
    }
    tokio::join!(scheduler.schedule(server.hand_over()), server.serve());
    Ok(Exit::Done)
}

pub(crate) async fn worker(place: &Place, options: arguments::Worker) -> Outcome<Exit> {
    #[cfg(unix)]
    allow_many_files();
    let (cluster, scheduler) = (place.cluster(options.model)?, Scheduler::new(place, &options.temporal)?);
    let (crew, workers) =
        (scheduler.crew(place, &cluster, &options.agents).await?, options.workers.map(usize::from));
    let named = crew.as_ref().map(|crew| crew.named.clone()).filter(|named| !named.is_empty());
    let queue = crew.as_ref().and_then(|crew| crew.queue.clone());
    let worker =
        Worker::enlist(Launch { workers, crew, ..launch(place, cluster, false).await? }, options.listen)
            .await?;
    if place.json {
        output::json(&json!({"agents": named, "task_queue": queue, "url": worker.url()}))?;
    } else {
        let what = named.map_or("all that no other worker names".into(), convoke_core::text::listed);
        output::line(&format!("Working for {what}"))?;
        worker.url().into_iter().for_each(|url| output::note(&format!("Its health is at {url}/readyz")));
    }
    tokio::join!(scheduler.schedule(worker.hand_over()), worker.work());
    Ok(Exit::Done)
}

pub(crate) async fn on_stdio(place: &Place, cluster: Cluster) -> Outcome<Exit> {
    if cluster.exposed.is_empty() {
        return Err(Trouble::usage("nothing is exposed. Name an `entry`, or give an agent `expose: true`"));
    }
    convoke_server::serve_mcp_on_stdio(launch(place, cluster, true).await?)?.await;
    Ok(Exit::Done)
}

/// Each connection, in or out, is an open file, and the usual soft limit is 1,024.
#[cfg(unix)]
fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum });
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Trouble {
        match error {
            Error::Usage(why) => Trouble::usage(why),
            Error::Setup(why) => Trouble::failed(why),
            Error::Store(error) => error.into(),
        }
    }
}
