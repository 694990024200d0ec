//! Finds a cluster file, and takes it through the stages of loading.

use crate::check::{build_cluster, check_against_tools};
use crate::cluster::Cluster;
use crate::diagnostic::{DiagnosticReport, Diagnostics, KeyPath};
use crate::file::ClusterFile;
use crate::normalize::environment::Environment;
use crate::normalize::pasted::normalize_servers;
use crate::normalize::shape::{deserialize_tree, schema_of};
use crate::options::{LoadOptions, LoadPurpose};
use crate::syntax::text_file::read_text;
use crate::syntax::yaml::{Node, parse_yaml};
use convoke_core::Secrets;
use convoke_core::config::tool::Catalog;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

impl Cluster {
    /// Loads and checks the cluster file at `path`, or the one in that folder. On an error, the report holds
    /// every problem that was found.
    pub fn load(path: &Path, options: &LoadOptions) -> Result<Cluster, DiagnosticReport> {
        let path = locate_cluster_file(path);
        let folder = std::path::absolute(&path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_default();
        // The skill commands work without a cluster file, on a `skills` folder if there is one.
        let text = if path.exists() || matches!(options.purpose, LoadPurpose::Team) {
            read_text(&path).map_err(|error| DiagnosticReport::unreadable(&path, error))?
        } else if folder.join("skills").is_dir() {
            "skills: [skills]".into()
        } else {
            "{}".into()
        };
        let mut diagnostics = Diagnostics::new(&path, text);
        let Some(mut tree) = diagnostics.parse() else { return Err(diagnostics.report(&Secrets::default())) };
        let mut environment = Environment::read(&folder, options, &mut diagnostics);
        normalize_servers(&mut tree, &mut diagnostics);
        environment.expand(&mut tree, &mut diagnostics);
        let file: ClusterFile = deserialize_tree(&tree, schema(), &mut diagnostics);
        let cluster = build_cluster(&file, &path, &folder, options, environment, diagnostics);
        if cluster.diagnostics.has_errors() { Err(cluster.report()) } else { Ok(cluster) }
    }

    /// The warnings from loading, and the problems that show only once the MCP servers have listed their
    /// tools. `failed` holds the name and the error of each server that could not list them.
    pub fn report_with_tools(&self, catalog: &Catalog, failed: &[(String, String)]) -> DiagnosticReport {
        let mut diagnostics = self.diagnostics.clone();
        for (server, error) in failed {
            diagnostics.warn(
                &KeyPath::default().key("mcp_servers").key(server).on_key(),
                error.clone(),
                None,
            );
        }
        check_against_tools(self, catalog, &mut diagnostics);
        diagnostics.report(&self.secrets)
    }
}

/// The JSON Schema of the cluster file.
pub fn schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<ClusterFile>);
    &SCHEMA
}

/// Returns `path` itself or, if it is a folder, the path of the cluster file in it.
pub fn locate_cluster_file(path: &Path) -> PathBuf {
    if !path.is_dir() {
        return path.into();
    }
    let yaml = path.join("cluster.yaml");
    let yml = path.join("cluster.yml");
    if !yaml.exists() && yml.exists() { yml } else { yaml }
}

/// Reads only the file's `name`, which is empty if the file gives none. Returns `None` if the file cannot be
/// read as YAML.
pub fn declared_name(path: &Path) -> Option<String> {
    let tree = read_tree(path)?;
    let name = tree.child("name").map(|(node, _)| node.to_json()).filter(|name| !name.is_null());
    Some(name.map(|name| convoke_core::data::value::to_text(&name).into_owned()).unwrap_or_default())
}

/// Whether there is another cluster file in the same folder as this one.
pub fn has_sibling_cluster_files(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let Ok(entries) = std::fs::read_dir(path.with_file_name("")) else { return false };
    entries
        .flatten()
        .filter_map(|entry| entry.path().canonicalize().ok())
        .any(|other| other != path && is_cluster_file(&other))
}

fn is_cluster_file(path: &Path) -> bool {
    let is_yaml = path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    is_yaml && read_tree(path).is_some_and(|tree| tree.child("agents").or(tree.child("workflows")).is_some())
}

fn read_tree(path: &Path) -> Option<Node> {
    parse_yaml(&read_text(path).ok()?).ok()
}
