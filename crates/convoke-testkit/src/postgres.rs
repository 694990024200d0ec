//! Databases on the PostgreSQL server that `scripts/with-peers` starts.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Runs a statement with `psql`, and returns its output with one row on each line. Panics if it fails.
#[track_caller]
pub fn psql(url: &str, statement: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c", statement]).output();
    let output = output.expect("psql is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// Creates an empty database, and returns its URL.
pub fn new_database() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let server = std::env::var("PEER_POSTGRES").expect("this test runs under scripts/with-peers");
    let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    psql(&server, &format!("CREATE DATABASE {name}"));
    let (base, _) = server.rsplit_once('/').expect("a URL");
    format!("{base}/{name}")
}

/// A database that is deleted when this is dropped. A suite makes hundreds, of about 10 MB each.
pub(crate) struct TemporaryDatabase {
    pub(crate) url: String,
}

impl TemporaryDatabase {
    pub(crate) fn new() -> TemporaryDatabase {
        TemporaryDatabase { url: new_database() }
    }
}

impl Drop for TemporaryDatabase {
    fn drop(&mut self) {
        // A second panic would abort all the tests.
        if !std::thread::panicking() {
            let (base, name) = self.url.rsplit_once('/').expect("a URL");
            psql(&format!("{base}/postgres"), &format!("DROP DATABASE {name} WITH (FORCE)"));
        }
    }
}
