//! Databases on the PostgreSQL server that `scripts/with-peers` starts.

use std::process::Command;

/// What a statement prints, a row a line.
#[track_caller]
pub fn psql(url: &str, statement: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c", statement]).output();
    let output = output.expect("psql is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// An empty database's URL.
pub fn new_database() -> String {
    static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let server = std::env::var("PEER_POSTGRES").expect("this test runs under scripts/with-peers");
    let name =
        format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    psql(&server, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", server.rsplit_once('/').expect("a URL").0)
}
