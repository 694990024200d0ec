//! What is particular to a store on PostgreSQL. With `TEST_STORE=postgres`, the other tests run on it too.

use crate::served::*;
use crate::store::{JOURNAL, finish_released_runs, released};
use crate::team::*;
use convoke_testkit::{Project, Reply, new_database, psql, wait_until};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const REFUND: &str = "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}";

#[test]
fn a_url_that_does_not_work_is_explained_without_its_password() {
    let mut project = unscripted(REFUND);
    for (url, code, why) in [
        (format!("postgres://me:hunter2@127.0.0.1:{}/db", free_port()), 1, "PostgreSQL cannot be reached"),
        ("postgres://me:hunter2@127.0.0.1:port/db".into(), 2, "URL cannot be read"),
        ("postgres://me:a#hunter2@127.0.0.1/db".into(), 2, "percent-encode"),
        ("postgres://127.0.0.1:1/hunter2@127.0.0.1/db".into(), 2, "percent-encode"),
        ("postgres://127.0.0.1:1?hunter2@127.0.0.1/db".into(), 2, "percent-encode"),
        ("postgres://me:hunter2@127.0.0.1:1/db?sslmod=require".into(), 2, "has `sslmod`"),
        ("postgres:/me:hunter2@127.0.0.1/db".into(), 2, "does not start with `postgres://`"),
        ("host=127.0.0.1 password=hunter2".into(), 2, "does not start with `postgres://`"),
        ("connect_timeout=5 password = hunter2".into(), 2, "does not start with `postgres://`"),
        ("postgres://127.0.0.1:1/db?password=a&hunter2".into(), 2, "a parameter after `password`"),
        ("postgres://127.0.0.1:1?hunter2=x@127.0.0.1/db".into(), 2, "percent-encode"),
        ("mysql://me:hunter2@127.0.0.1/db".into(), 2, "does not start with `postgres://`"),
    ] {
        project.store = Some(url);
        let done = project.convoke(&["run", "--json"]).exits(code).says(&[why]);
        assert!(!format!("{done:?}").contains("hunter2"));
    }
    project.store = None;
    project.convoke(&["worker", "--temporal", "127.0.0.1:1"]).exits(2).says(&["a postgres:// URL"]);
}

#[test]
fn a_store_in_a_folder_that_is_named_like_a_connection_string_opens() {
    let project = unscripted(REFUND);
    project.run(3);
    std::fs::rename(project.path(".convoke"), project.path("user=app")).unwrap();
    assert_eq!(list(&project.json(0, &["runs", "--store", "user=app"])).len(), 1);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn doctor_fails_on_a_machine_whose_key_differs_from_a_front_ends() {
    const KEY: &str = "the key, which has 32 characters or more";
    let mut project = unscripted(REFUND);
    project.store = Some(new_database());
    let _server = Served::with(&project, &[], &[("CONVOKE_STORE_KEY", KEY)]);
    let accepts = |key: &str| {
        let mut doctor = project.command(&["doctor", "--json"]);
        doctor.env("CONVOKE_STORE_KEY", key);
        let report: Value = serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap();
        list(&report["checks"]).iter().find(|check| check["kind"] == "key").unwrap()["ok"] == true
    };
    wait_until("the front end has recorded its key", || !accepts("another key, of 32 characters or more"));
    assert!(!accepts(""));
    assert!(accepts(KEY));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_store_from_another_folder_is_sealed_with_the_key_beside_the_cluster_file() {
    let project = unscripted(REFUND);
    project.json(3, &["run", "--store", "old"]);
    project.write("old/tokens/login", "kept");
    let url = new_database();
    project
        .convoke(&["store", "move", &url, "--store", "old", "-f", "typo.yaml"])
        .exits(2)
        .says(&["typo.yaml"]);
    project.json(0, &["store", "move", &url, "--store", "old"]);
    let address = convoke_store::Address::new(Some(url.as_ref()), &project.path("cluster.yaml"));
    let store =
        tokio::runtime::Runtime::new().unwrap().block_on(convoke_store::Store::open(address)).unwrap();
    assert_eq!(store.logins().unwrap().read("login").unwrap(), Some(b"kept".into()));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn many_processes_set_up_one_database_at_once() {
    let mut project = unscripted(REFUND);
    project.store = Some(new_database());
    let all: Vec<_> = (0..8).map(|_| project.spawn(&["run", "--key", "k"])).collect();
    all.into_iter().for_each(|running| drop(running.wait().exits(3)));
    assert_eq!((list(&project.json(0, &["runs"])).len(), project.inbox().len()), (1, 1));

    let url = project.store.take().unwrap().replace("postgres@", "postgres:hunter2@");
    let done = project
        .convoke(&["resume", "last", "--store", &url])
        .exits(3)
        .says(&["--store postgres://postgres@"]);
    assert!(!done.stderr.contains("hunter2"));
    psql(&url, "UPDATE convoke.format SET version = 99, written_by = '7.1.0'");
    project.convoke(&["runs", "--store", &url]).exits(1).says(&["format 99, written by Convoke 7.1.0"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn every_released_format_moves_or_opens_and_its_runs_finish() {
    for (mut project, journal) in released("journal.sqlite") {
        project.write(JOURNAL, std::fs::read(journal).unwrap());
        let (url, before) = (new_database(), (project.json(0, &["runs"]), project.events()));
        assert_eq!(project.json(0, &["store", "move", &url])["rows"]["runs"], 3);
        project.convoke(&["resume"]).exits(1).says(&["this store has moved to postgres://"]);
        project.store = Some(url);
        assert_eq!((project.json(0, &["runs"]), project.events()), before);
        finish_released_runs(&project);
    }
    for (mut project, dump) in released("postgres.sql") {
        psql(project.store.insert(new_database()), &std::fs::read_to_string(dump).unwrap());
        // The store knows an unnamed file by its folder, so this one takes the upgrade step for another folder.
        if project.convoke(&["runs"]).code != Some(0) {
            project.write("cluster.yaml", format!("name: shop\n{}", project.read("cluster.yaml")));
            project.json(0, &["store", "adopt", "cluster.yaml"]);
        }
        finish_released_runs(&project);
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_move_carries_locks_listeners_memory_tokens_and_keys_or_nothing() {
    let cluster = "
        agents: {a: {instructions: Note., memory: notes}}
        workflows:
          w:
            steps:
              note: {agent: a, task: Note it.}
              hear: {needs: [note], lock: door, wait_for: {event: go}}";
    let mut project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("remember", json!({"text": "周报 is due on Fridays"})),
        _ => Reply::text("noted"),
    });
    let start = |project: &Project, key| {
        text(&project.json(3, &["run", "--to", "w", "--no-wait", "--key", key])["run"])
    };
    let (first, secret) = (start(&project, "1"), token(&project, &["app", "--caller", "local"]));
    start(&project, "2");
    project.json(0, &["emit", "other", "{}"]);

    let (url, taken) = (new_database(), new_database());
    let server = Served::start(&project, &["--workers", "0"]);
    project.convoke(&["store", "move", &url]).exits(1).says(&["another process has the store open"]);
    drop(server);
    project.json(0, &["token", "create", "other", "--store", &taken]);
    project.convoke(&["store", "move", &taken]).exits(1).says(&["already holds a store"]);
    assert_eq!(psql(&taken, "SELECT count(*) FROM convoke.runs"), "0");
    project.convoke(&["store", "move", &url]).exits(0).says(&["Moved 2 runs"]);

    project.store = Some(url);
    assert_eq!(start(&project, "1"), first);
    let third = start(&project, "3");
    contains(
        &project.json(0, &["show", &third]).to_string(),
        &[&format!("held by main/hear of run {first}")],
    );
    contains(&project.json(0, &["memory", "list", "friday"]).to_string(), &["周报"]);
    let mut server = Served::start(&project, &[]);
    server.token = secret;
    server.call(&server.token, "POST /v1/events/go", json!({})).is(202);
    for run in list(&server.get("/v1/runs")) {
        server.rests(&text(&run["run"]), "completed");
    }
}

/// Passes traffic on, and drops the connection in place of every third answer to a commit of events.
fn lossy_proxy(url: &str, losses: Arc<AtomicUsize>) -> String {
    let server = url.split(['@', '/']).nth(3).expect("a URL with a user").to_owned();
    let socket = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let proxied = url.replace(&server, &socket.local_addr().expect("it is bound").to_string());
    let commits = Arc::new(AtomicUsize::new(0));
    let pass = move |mut near: TcpStream| -> std::io::Result<()> {
        let mut far = TcpStream::connect(&server)?;
        let (mut from, mut to) = (near.try_clone()?, far.try_clone()?);
        std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        let (commits, losses) = (commits.clone(), losses.clone());
        std::thread::spawn(move || -> std::io::Result<()> {
            let (mut buffer, mut has_inserted) = ([0; 1 << 16], false);
            while let length @ 1.. = far.read(&mut buffer)? {
                let says = |tag: &[u8]| buffer[..length].windows(tag.len()).any(|window| window == tag);
                has_inserted |= says(b"INSERT 0 1\0");
                // The first three set the store up, name the cluster and submit the run, which a person would repeat.
                if says(b"COMMIT\0")
                    && std::mem::take(&mut has_inserted)
                    && let earlier @ 3.. = commits.fetch_add(1, Ordering::SeqCst)
                    && earlier % 3 == 0
                {
                    losses.fetch_add(1, Ordering::SeqCst);
                    break;
                }
                near.write_all(&buffer[..length])?;
            }
            near.shutdown(Shutdown::Both)
        });
        Ok(())
    };
    std::thread::spawn(move || socket.incoming().try_for_each(|near| pass(near?)));
    proxied
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_commit_whose_answer_is_lost_is_neither_repeated_nor_forgotten() {
    let mut project = unscripted(
        "workflows: {w: {steps: {a: {for_each: range(12) | list, tool: shop.pay, args: {amount: '{{ item \
         }}'}}}}}\nlimits: {parallel: 1}",
    );
    let losses = Arc::new(AtomicUsize::new(0));
    project.store = Some(lossy_proxy(&new_database(), losses.clone()));
    assert_eq!(project.run(0)["inbox"], json!([]));
    assert_eq!(project.paid(), (0..12).map(|amount| amount.to_string()).collect::<Vec<_>>());
    let count = |kind| project.events().iter().filter(|event: &&Value| event["type"] == kind).count();
    assert_eq!((count("call_started"), count("call_ended")), (12, 12));
    assert!(losses.load(Ordering::SeqCst) >= 3);
}

/// A PgBouncer with its default settings in front of the database, and its URL.
fn pooled(project: &Project, url: &str, mode: &str) -> (Running, String) {
    let (server, database) = url.rsplit_once('/').expect("a URL");
    let (server_port, port) = (server.rsplit(':').next().expect("a port"), free_port());
    project.write("users", "\"postgres\" \"\"");
    project.write(
        "pgbouncer.ini",
        format!(
            "[databases]\n* = host=127.0.0.1 port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = {mode}\n\
             log_connections = 0\nlog_disconnections = 0\n"
        ),
    );
    // It will not run as root. In a user namespace it is somebody else, with the same files.
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--user", "--map-user=1000", "--map-group=1000", "pgbouncer", "pgbouncer.ini"])
        .current_dir(project.folder());
    let pooler = Running::start(command);
    wait_until("the pooler listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (pooler, format!("postgres://postgres@127.0.0.1:{port}/{database}"))
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn pgbouncer_works_in_session_mode_and_transaction_mode_is_refused_with_the_reason() {
    let (mut project, database) = (unscripted(REFUND), new_database());
    let (_pooler, url) = pooled(&project, &database, "session");
    project.store = Some(url);
    project.run(3);
    project.json(0, &["approve", &project.item("approval")]);
    project.resume(0);
    let (_pooler, url) = pooled(&project, &database, "transaction");
    project.store = Some(url);
    project.convoke(&["runs"]).exits(1).says(&["transaction mode", "pool_mode = session"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_query_has_the_databases_own_time_zone() {
    let url = new_database();
    psql(&url, &format!("ALTER DATABASE {} SET timezone = 'Asia/Shanghai'", url.rsplit('/').next().unwrap()));
    let project = unscripted(&format!(
        "mcp_servers: {{db: {{builtin: sql, url: '{url}'}}}}\nagents: {{a: {{instructions: Work.}}}}"
    ));
    let query = json!({"sql": "SELECT '2026-02-28 23:30+00'::timestamptz::date AS day"}).to_string();
    assert_eq!(project.json(0, &["mcp", "call", "db.query", &query])["rows"], json!([{"day": "2026-03-01"}]));
}
