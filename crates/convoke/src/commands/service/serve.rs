//! `serve`, `worker` and `mcp serve`, which run until they are stopped.

use crate::arguments::{self, ServeArgs};
use crate::commands::service::logs;
use crate::commands::service::scheduler::Scheduler;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{output, signals};
use convoke_server::{Server, ServiceConfig, Worker};
use convoke_spec::Cluster;
use serde_json::json;
use std::io::IsTerminal;
use tokio_util::sync::CancellationToken;

/// Opens the store, and sets up logging and the signal handler that starts a graceful shutdown.
async fn prepare_launch(
    context: &CommandContext,
    cluster: Cluster,
    no_auth: bool,
) -> CommandResult<ServiceConfig> {
    crate::commands::skill::warn_of_unloaded_skills(&cluster);
    context.note_other_clusters().await?;
    let drain = CancellationToken::new();
    let stop = drain.clone();
    signals::on_stop(move || stop.cancel())?;
    Ok(ServiceConfig {
        cluster,
        store: context.store().await?.clone(),
        no_auth,
        drain,
        observer: logs::start(context.json),
        workers: None,
        worker_agents: None,
    })
}

pub(crate) async fn serve(
    context: &CommandContext,
    ServeArgs { listen, no_auth, model, workers, temporal }: ServeArgs,
) -> CommandResult<ExitCode> {
    #[cfg(unix)]
    raise_open_file_limit();
    let cluster = context.load_cluster(model)?;
    let scheduler = Scheduler::new(context, &temporal)?;
    let agents = scheduler.worker_agents(context, &cluster, &[]).await?;
    let launch = prepare_launch(context, cluster, no_auth).await?;
    let has_public_url = launch.cluster.service.url.is_some();
    let server = Server::bind(ServiceConfig { workers, worker_agents: agents, ..launch }, listen).await?;
    // What is not a terminal may be a log, whose readers must not become admins from another machine.
    let is_terminal =
        if context.json { std::io::stdout().is_terminal() } else { std::io::stderr().is_terminal() };
    let is_local = server.address.ip().is_loopback() && !has_public_url;
    let may_print_link = !no_auth && (is_local || is_terminal);
    let link = may_print_link.then(|| server.sign_in_link(&context.user_name));
    if context.json {
        output::json(&json!({"url": server.url(), "token_file": server.first_token, "sign_in": link}))?;
    } else {
        output::line(&format!("Listening on {}", server.url()))?;
        if let Some(link) = link {
            output::note(&format!(
                "Open the console with this link. It works once, within 10 minutes:\n  {link}"
            ));
        }
        output::note(&match &server.first_token {
            Some(path) => format!(
                "An admin token is in {}. Sign in to the console with it, or send it as `Authorization: \
                 Bearer`.",
                path.display()
            ),
            None if no_auth => {
                "No token is asked for: every program on this machine has an admin's rights.".into()
            }
            None => format!(
                "Requests need a token. To make one: {}",
                context.suggest_command("token create NAME")
            ),
        });
    }
    tokio::join!(scheduler.schedule(server.scheduler_link()), server.serve());
    Ok(ExitCode::Success)
}

pub(crate) async fn worker(
    context: &CommandContext,
    options: arguments::WorkerArgs,
) -> CommandResult<ExitCode> {
    #[cfg(unix)]
    raise_open_file_limit();
    let cluster = context.load_cluster(options.model)?;
    let scheduler = Scheduler::new(context, &options.temporal)?;
    let agents = scheduler.worker_agents(context, &cluster, &options.agents).await?;
    let workers = options.workers.map(usize::from);
    let named = agents.as_ref().map(|agents| agents.named.clone()).filter(|named| !named.is_empty());
    let queue = agents.as_ref().and_then(|agents| agents.queue.clone());
    let launch = prepare_launch(context, cluster, false).await?;
    let worker =
        Worker::register(ServiceConfig { workers, worker_agents: agents, ..launch }, options.listen).await?;
    if context.json {
        output::json(&json!({"agents": named, "task_queue": queue, "url": worker.url()}))?;
    } else {
        let what = named.map_or("all that no other worker names".into(), convoke_core::data::text::listed);
        output::line(&format!("Working for {what}"))?;
        if let Some(url) = worker.url() {
            output::note(&format!("Its health is at {url}/readyz"));
        }
    }
    tokio::join!(scheduler.schedule(worker.scheduler_link()), worker.work());
    Ok(ExitCode::Success)
}

pub(crate) async fn serve_mcp(context: &CommandContext, cluster: Cluster) -> CommandResult<ExitCode> {
    if cluster.exposed.is_empty() {
        return Err(CommandError::usage(
            "nothing is exposed. Name an `entry`, or give an agent `expose: true`",
        ));
    }
    convoke_server::serve_mcp_on_stdio(prepare_launch(context, cluster, true).await?)?.await;
    Ok(ExitCode::Success)
}

/// Each connection, in or out, is an open file, and the usual soft limit is 1,024.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    let raised = Rlimit { current: current.map(|current| current.max(wanted)), maximum };
    // The server still works under the lower limit, with fewer connections.
    if let Err(error) = setrlimit(Resource::Nofile, raised) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
