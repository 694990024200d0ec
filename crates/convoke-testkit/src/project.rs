//! A test's temporary folder, with a cluster file, a scripted model and the `shop` MCP server.

use crate::postgres::TemporaryDatabase;
use crate::reply::Reply;
use crate::request::ReceivedRequest;
use crate::server::Mock;
use crate::wait::wait_until;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

const DEFAULT_MODELS: &str = r#"
models:
  default: {provider: openai, model: scripted, base_url: "${MOCK}/v1", retries: 0, price: {input: 1, output: 2}}
"#;
const DEFAULT_SERVERS: &str = r#"
mcp_servers:
  shop: {command: "${PYTHON}", args: [-IS, shop.py], rules: {pay: write, put: write, refund: ask}}
"#;

/// A folder in which a test runs Convoke. Dropping it deletes the folder and stops the model.
pub struct Project {
    folder: TempDir,
    pub model: Mock,
    /// The URL of the store, or `None` for the folder `.convoke`. With `TEST_STORE=postgres`, every project has a URL.
    pub store: Option<String>,
    _database: Option<TemporaryDatabase>,
}

/// The path of the Python interpreter itself. A version manager's shim would be slow, and needs its environment.
pub fn python() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
        String::from_utf8_lossy(&output.expect("the tests need python3").stdout).trim().to_owned()
    });
    &PATH
}

impl Project {
    /// Creates a project whose model answers with `script`.
    pub fn new(cluster: &str, script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Project {
        Project::with_model(cluster, Mock::start(script))
    }

    /// Creates a project with this model. The cluster file can use `${MOCK}` for its URL, and `${PYTHON}`.
    pub fn with_model(cluster: &str, model: Mock) -> Project {
        let uses_postgres = std::env::var("TEST_STORE").as_deref() == Ok("postgres");
        let database = uses_postgres.then(TemporaryDatabase::new);
        let store = database.as_ref().map(|database| database.url.clone());
        let folder = TempDir::new().expect("a temporary folder");
        let project = Project { folder, model, store, _database: database };
        project.write(".env", format!("MOCK={}\nPYTHON='{}'\n", project.model.url(), python()));
        project.write("shop.py", include_str!("shop.py"));
        project.set_cluster(cluster);
        project
    }

    /// Writes the cluster file. It removes the first line's indentation from every line, and adds the default `models`
    /// and `mcp_servers` if they are missing.
    pub fn set_cluster(&self, cluster: &str) {
        let cluster = cluster.trim_start_matches('\n');
        let indent = &cluster[..cluster.len() - cluster.trim_start().len()];
        let mut text: String =
            cluster.lines().map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n").collect();
        for (key, section) in [("models:", DEFAULT_MODELS), ("mcp_servers:", DEFAULT_SERVERS)] {
            if !text.contains(key) {
                text += section;
            }
        }
        self.write("cluster.yaml", text);
    }

    /// Replaces text in the cluster file, as a person would between two commands.
    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let text = self.read("cluster.yaml");
        assert!(text.contains(from), "the cluster file has no {from:?}");
        self.write("cluster.yaml", text.replace(from, to));
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).expect("a writable folder");
        }
        fs::write(&path, bytes).expect("a writable folder");
    }

    /// Reads a file in the folder. A missing file reads as empty.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(Into::into).collect()
    }

    /// The value to pass to `--store`.
    pub fn store_address(&self) -> String {
        self.store.clone().unwrap_or_else(|| self.path(".convoke").display().to_string())
    }

    /// The raw content of the whole database, for checking that some text was or was not stored.
    pub fn dump_store(&self) -> String {
        let bytes = match &self.store {
            Some(url) => Command::new("pg_dump").arg(url).output().expect("pg_dump is installed").stdout,
            None => ["", "-wal"]
                .map(|end| fs::read(self.path(&format!(".convoke/journal.sqlite{end}"))).unwrap_or_default())
                .concat(),
        };
        assert!(!bytes.is_empty(), "there is no store");
        String::from_utf8_lossy(&bytes).into()
    }

    /// One line for each write that the shop has performed (`pay`, `refund` or `put`), in order.
    pub fn paid(&self) -> Vec<String> {
        self.lines("paid")
    }

    /// How often the shop has been sent a call to `tool`.
    pub fn calls(&self, tool: &str) -> usize {
        self.lines("calls").iter().filter(|line| line.split(' ').next() == Some(tool)).count()
    }

    #[track_caller]
    pub fn wait_for_calls(&self, tool: &str, count: usize) {
        wait_until(&format!("the shop has had {count} calls to {tool}"), || self.calls(tool) >= count);
    }

    /// Waits until every shop process has ended. One that was killed wrote nothing to `ended`, so this checks `/proc`.
    #[track_caller]
    pub fn wait_for_shops_to_end(&self) {
        let is_gone = |pid: &String| {
            std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
        };
        wait_until("every shop has ended", || {
            let ended = self.lines("ended");
            self.lines("pids").iter().all(|pid| ended.contains(pid) || is_gone(pid))
        });
    }
}
