//! A cluster file in a folder of its own, with a scripted model and the `shop` server.

use crate::{Mock, Reply, Seen, wait_until};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

const MODELS: &str = r#"
models:
  default: {provider: openai, model: scripted, base_url: "${MOCK}/v1", retries: 0, price: {input: 1, output: 2}}
"#;
const SERVERS: &str = r#"
mcp_servers:
  shop: {command: "${PYTHON}", args: [-IS, shop.py], rules: {pay: write, put: write, refund: ask}}
"#;

pub struct Project {
    folder: TempDir,
    pub model: Mock,
    /// Its store's URL, if that is not the folder `.convoke`. With `TEST_STORE=postgres`, every project has one.
    pub store: Option<String>,
}

/// The interpreter itself, since a version manager's shim is slow and needs its environment.
pub fn python() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
        String::from_utf8_lossy(&output.expect("the tests need python3").stdout).trim().to_owned()
    });
    &PATH
}

impl Project {
    pub fn new(cluster: &str, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Project {
        Project::with(cluster, Mock::start(script))
    }

    /// The file can use `${MOCK}` and `${PYTHON}`.
    pub fn with(cluster: &str, model: Mock) -> Project {
        let store = (std::env::var("TEST_STORE").as_deref() == Ok("postgres")).then(crate::new_database);
        let project = Project { folder: TempDir::new().expect("a temporary folder"), model, store };
        project.write(".env", format!("MOCK={}\nPYTHON='{}'\n", project.model.url(), python()));
        project.write("shop.py", include_str!("shop.py"));
        project.set_cluster(cluster);
        project
    }

    /// Takes off the first line's indentation, and adds `models` and `mcp_servers` where they are left out.
    pub fn set_cluster(&self, cluster: &str) {
        let cluster = cluster.trim_start_matches('\n');
        let indent = &cluster[..cluster.len() - cluster.trim_start().len()];
        let mut text: String =
            cluster.lines().map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n").collect();
        for (key, usual) in [("models:", MODELS), ("mcp_servers:", SERVERS)] {
            if !text.contains(key) {
                text += usual;
            }
        }
        self.write("cluster.yaml", text);
    }

    /// Changes the cluster file, as a person would between two commands.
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
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, bytes))
            .expect("a writable folder");
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(Into::into).collect()
    }

    /// What `--store` takes.
    pub fn address(&self) -> String {
        self.store.clone().unwrap_or_else(|| self.path(".convoke").display().to_string())
    }

    /// All that is in its database, as text.
    pub fn stored(&self) -> String {
        let bytes = match &self.store {
            Some(url) => Command::new("pg_dump").arg(url).output().expect("pg_dump is installed").stdout,
            None => ["", "-wal"]
                .map(|end| fs::read(self.path(&format!(".convoke/journal.sqlite{end}"))).unwrap_or_default())
                .concat(),
        };
        assert!(!bytes.is_empty(), "there is no store");
        String::from_utf8_lossy(&bytes).into()
    }

    /// What the shop's writes have appended, in order.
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

    /// One that is too slow to end by itself is killed, and so writes nothing to `ended`.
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
