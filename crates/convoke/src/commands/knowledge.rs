//! `knowledge`, which builds and tries the indexes of the cluster's `knowledge` servers.

use crate::arguments::KnowledgeCommand;
use crate::context::CommandContext;
use crate::display::Display;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted, one_line};
use convoke_core::config::settings::KnowledgeSettings;
use convoke_core::data::text::listed;
use convoke_knowledge::{Knowledge, Progress};
use convoke_runtime::Notice;
use convoke_spec::Cluster;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use std::time::Duration;

pub(crate) async fn knowledge(
    context: &CommandContext,
    command: KnowledgeCommand,
) -> CommandResult<ExitCode> {
    let cluster = context.load_cluster(None)?;
    match command {
        KnowledgeCommand::Index { name } => {
            let mut reports = Vec::new();
            for (name, settings) in servers(&cluster, name.as_deref())? {
                reports.push(index(context, &cluster, name, settings).await?);
            }
            if context.json {
                output::json(&reports)?;
            }
        }
        KnowledgeCommand::Search { query, limit, name } => match &servers(&cluster, name.as_deref())?[..] {
            [(name, settings)] => {
                // The result says so if it is by words alone.
                if let Err(error) = download_model(settings).await {
                    output::note(&cluster.secrets.mask(error.to_string()));
                }
                search(context, &open(context, &cluster, name, settings).await?, &query, limit).await?;
            }
            several => {
                let names = listed(several.iter().map(|(name, _)| name));
                return Err(CommandError::usage(format!(
                    "there are several `knowledge` servers. Give one with `--name`: {names}"
                )));
            }
        },
    }
    Ok(ExitCode::Success)
}

/// The server of this name, or else all. There is at least one.
fn servers<'a>(
    cluster: &'a Cluster,
    wanted: Option<&str>,
) -> CommandResult<Vec<(&'a str, &'a KnowledgeSettings)>> {
    let all = cluster.servers.iter().filter_map(|(name, server)| Some((name.as_str(), server.knowledge()?)));
    let chosen: Vec<_> = all.filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)).collect();
    if chosen.is_empty() {
        let named = wanted.map(|name| format!(" `{name}`")).unwrap_or_default();
        return Err(CommandError::usage(format!(
            "the cluster has no `knowledge` server{named}. Add one under `mcp_servers`, as {{builtin: knowledge, root: ./docs}}"
        )));
    }
    Ok(chosen)
}

async fn open(
    context: &CommandContext,
    cluster: &Cluster,
    name: &str,
    settings: &KnowledgeSettings,
) -> CommandResult<Knowledge> {
    if let Some(why) = &cluster.servers[name].unusable {
        return Err(CommandError::usage(format!("the server `{name}` cannot be used: {why}")));
    }
    let setup = context.site().await?.client_settings(cluster).builtin_setup(
        name,
        Duration::ZERO,
        Default::default(),
    );
    convoke_toolbox::open_knowledge(settings, &setup)
        .map_err(|why| CommandError::setup(format!("the server `{name}` {why}")))
}

async fn download_model(settings: &KnowledgeSettings) -> Result<(), convoke_models::ModelSetupError> {
    let Some(model) = &settings.embeddings else { return Ok(()) };
    let display = Display::for_model_preparation();
    let observer = display.observer();
    let result = convoke_models::Embedder::new(model.clone())
        .prepare(&|progress| observer(Notice::Progress(None, progress)))
        .await;
    display.clear_download_bar();
    result
}

async fn index(
    context: &CommandContext,
    cluster: &Cluster,
    name: &str,
    settings: &KnowledgeSettings,
) -> CommandResult<Value> {
    let knowledge = open(context, cluster, name, settings).await?;
    let failed =
        |error: convoke_knowledge::Error| CommandError::setup(cluster.secrets.mask(error.to_string()));
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos} of {len}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let show = |progress| {
        let (Progress::Reading { done, total } | Progress::Embedding { done, total }) = progress;
        if done == 0 {
            bar.reset();
            bar.set_message(if let Progress::Reading { .. } = progress {
                "Reading files"
            } else {
                "Embedding passages"
            });
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    };
    let changed = knowledge.read_files(&show).await.map_err(failed)?;
    bar.finish_and_clear();
    let unread = knowledge.unread().await.map_err(failed)?;
    if !context.json {
        for file in &unread {
            output::line(&format!(
                "Not read, or only in part: {}: {}",
                one_line(&file.source, 300),
                one_line(&file.why, 300)
            ))?;
        }
    }
    download_model(settings).await.map_err(|error| failed(error.into()))?;
    let embedded = knowledge.make_vectors(&show).await;
    bar.finish_and_clear();
    let embedded = embedded.map_err(failed)?;
    let passages = knowledge.counts().await.map_err(failed)?.passages;
    if !context.json {
        output::line(&format!(
            "`{name}` has {}. {} changed, and {} embedded.",
            counted(passages, "passage"),
            counted(changed, "file"),
            counted(embedded, "passage")
        ))?;
    }
    Ok(
        json!({"server": name, "passages": passages, "changed_files": changed, "embedded": embedded, "not_read": unread}),
    )
}

async fn search(
    context: &CommandContext,
    knowledge: &Knowledge,
    query: &str,
    limit: usize,
) -> CommandResult<()> {
    let found = knowledge.search(query, limit).await.map_err(CommandError::setup)?;
    if context.json {
        return output::json(&found);
    }
    for passage in &found.passages {
        output::value(
            &format!("[{}] {}, {}\n{}\n", passage.id, passage.source, passage.location, passage.text).into(),
        )?;
    }
    if found.passages.is_empty() {
        output::note("No passage matches.");
    }
    if let Some(why) = &found.incomplete {
        output::note(&format!(
            "The result may be incomplete: {why}. `{}` finishes the index.",
            context.suggest_command("knowledge index")
        ));
    }
    if let Some(files) = &found.not_read {
        output::note(&format!("Not read, or only in part: {}", one_line(files, 1_000)));
    }
    Ok(())
}
