//! A PostgreSQL server and a Temporal server of one test's own, which it may stop and start.

use crate::served::*;
use convoke_testkit::{Project, wait_until};
use serde_json::Value;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub(super) struct Stack {
    folder: TempDir,
    ports: [u16; 2],
    temporal: Option<Child>,
}

impl Stack {
    pub(super) fn under(project: &mut Project) -> Stack {
        let folder = TempDir::new().expect("a temporary folder");
        let mut stack = Stack { folder, ports: [free_port(), free_port()], temporal: None };
        assert!(stack.as_user("initdb -D data -U postgres -A trust -E UTF8 --no-sync"));
        stack.start_postgres();
        stack.start_temporal("temporal.db");
        project.store = Some(format!("postgres://postgres@127.0.0.1:{}/postgres", stack.ports[0]));
        stack
    }

    /// PostgreSQL will not run as root.
    fn as_user(&self, line: &str) -> bool {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-user=1000", "--map-group=1000", "sh", "-c", line]);
        command.current_dir(&self.folder).stdout(Stdio::null()).status().is_ok_and(|status| status.success())
    }

    pub(super) fn start_postgres(&self) {
        assert!(
            self.as_user(&format!("pg_ctl -D data -l log -o '-h 127.0.0.1 -p {} -k .' start", self.ports[0]))
        );
    }

    /// As a crash would.
    pub(super) fn stop_postgres(&self) -> bool {
        self.as_user("pg_ctl -D data -m immediate stop")
    }

    /// With another `file`, it has forgotten everything.
    pub(super) fn start_temporal(&mut self, file: &str) {
        let mut command = Command::new("temporal");
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--db-filename", file]);
        command.args(["--port", &self.ports[1].to_string()]).current_dir(&self.folder);
        self.temporal =
            Some(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("temporal is installed"));
        wait_until("Temporal is up", || {
            self.ask(&["operator", "namespace", "describe", "-n", "default"]).is_some()
        });
    }

    pub(super) fn stop_temporal(&mut self) {
        self.temporal.take().into_iter().for_each(|mut server| drop((server.kill(), server.wait())));
    }

    pub(super) fn ask(&self, args: &[&str]) -> Option<Value> {
        let mut command = Command::new("temporal");
        let output = command.args(args).args(["--address", &self.address(), "-o", "json"]).output().ok()?;
        serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success())
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[1])
    }

    pub(super) fn front(&self, project: &Project) -> Served {
        Served::start(project, &["--workers", "0", "--temporal", &self.address()])
    }

    /// Its servers are told `name` in `${MACHINE}`.
    pub(super) fn worker(&self, project: &Project, name: &str, args: &[&str]) -> Served {
        Served::of(
            "worker",
            project,
            &[args, &["--temporal", &self.address()]].concat(),
            &[("MACHINE", name)],
        )
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.stop_temporal();
        self.stop_postgres();
    }
}
