//! Reloads the cluster file when it changes. If the new file is invalid, the old one stays in use.

use crate::service::{Service, SettingsError, lock};
use convoke_spec::{Cluster, LoadOptions};
use futures::StreamExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    /// Holds the file's diagnostics.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
    #[error("`{name}` could not be used: {reason}")]
    NewlyUnusable { name: String, reason: String },
    #[error(transparent)]
    Settings(#[from] SettingsError),
}

/// Enough of a file's metadata to notice a change.
#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    modified: SystemTime,
    size: u64,
}

/// Symbolic links are followed, since a mounted configuration is updated by swapping one.
fn file_stamps(cluster_file: &Path) -> [Option<FileStamp>; 3] {
    let paths = [
        cluster_file.into(),
        cluster_file.with_file_name(".env"),
        cluster_file.with_file_name("skills.lock"),
    ];
    paths.map(|path| {
        let metadata = std::fs::metadata(path).ok()?;
        Some(FileStamp { modified: metadata.modified().ok()?, size: metadata.len() })
    })
}

/// Reloads when the cluster file, `.env` or `skills.lock` changes. SIGHUP reloads too, which picks up changes
/// to the other files that the cluster file names.
///
/// Changes count from this call, and not from when the future is first polled.
pub(crate) fn reload_on_change(service: Service) -> impl Future<Output = ()> {
    #[cfg(unix)]
    let mut hangups =
        futures::stream::iter(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()))
            .flat_map(|mut signal| futures::stream::poll_fn(move |context| signal.poll_recv(context)))
            .chain(futures::stream::pending());
    #[cfg(not(unix))]
    let mut hangups = futures::stream::pending::<()>();
    let file = service.current().cluster().path.clone();
    let mut loaded = file_stamps(&file);
    async move {
        let mut previous = loaded;
        loop {
            let got_hangup = tokio::time::timeout(POLL_INTERVAL, hangups.next()).await.is_ok();
            let latest = file_stamps(&file);
            // A file that is still changing may be half written.
            let is_stable = latest == previous;
            previous = latest;
            if got_hangup || (is_stable && latest != loaded) {
                loaded = latest;
                let error = reload(&service).await.err().map(|error| error.to_string());
                match &error {
                    None => tracing::info!("the cluster file is reloaded"),
                    Some(error) => {
                        tracing::error!(error, "the cluster file is refused, and the old one stays in use")
                    }
                }
                lock(&service.health).reload_error = error;
            }
        }
    }
}

async fn reload(service: &Service) -> Result<(), ReloadError> {
    let old = service.current();
    let path = old.cluster().path.clone();
    let options = LoadOptions { model: old.cluster().model.clone(), ..LoadOptions::default() };
    let loading = tokio::task::spawn_blocking(move || {
        Cluster::load(&path, &options).map_err(|report| ReloadError::Invalid(report.to_string()))
    });
    let cluster = loading.await??;
    for (name, reason) in unusable_dependencies(&cluster) {
        if unusable_dependencies(old.cluster()).all(|(old_name, _)| old_name != name) {
            return Err(ReloadError::NewlyUnusable { name: name.clone(), reason: reason.clone() });
        }
    }
    if cluster.service.listen != old.settings().listen {
        tracing::warn!("`server.listen` changes only at a restart");
    }
    Ok(service.replace_cluster(cluster)?)
}

/// The models, servers and remote agents that lack something, such as a variable, each with the reason.
fn unusable_dependencies(cluster: &Cluster) -> impl Iterator<Item = (&String, &String)> {
    let models = cluster.models.iter().map(|(name, model)| (name, &model.unusable));
    let servers = cluster.servers.iter().map(|(name, server)| (name, &server.unusable));
    let agents = cluster.peers.iter().map(|(name, agent)| (name, &agent.unusable));
    models.chain(servers).chain(agents).filter_map(|(name, reason)| Some((name, reason.as_ref()?)))
}
