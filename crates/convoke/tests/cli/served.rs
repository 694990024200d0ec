//! Running `convoke serve` in a project, and calling it.

use crate::team::*;
use convoke_testkit::{Project, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs::File;
use std::path::PathBuf;
use std::process::Child;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

pub(crate) static EXECUTOR: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("threads can be made"));
static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .expect("a plain client")
});

/// Killed when it is dropped.
pub(crate) struct Served {
    pub(crate) url: String,
    /// The admin's.
    pub(crate) token: String,
    /// The link that signs one browser in.
    pub(crate) sign_in: String,
    child: Child,
    log: PathBuf,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: reqwest::header::HeaderMap,
    pub(crate) text: String,
}

/// Below the ports that the kernel hands out, and never the same twice, so it stays free while its server is down.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..30_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).take(1_000);
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

pub(crate) fn send(request: reqwest::RequestBuilder) -> reqwest::Result<Answer> {
    EXECUTOR.block_on(async {
        let response = request.send().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    })
}

/// A new token's secret.
pub(crate) fn token(project: &Project, args: &[&str]) -> String {
    text(&project.json(0, &[&["token", "create"], args].concat())["token"])
}

impl Served {
    pub(crate) fn start(project: &Project, args: &[&str]) -> Served {
        Served::with(project, args, &[])
    }

    /// On any port, unless `args` name one. With `TEST_SCHEDULER=temporal`, Temporal schedules its runs.
    pub(crate) fn with(project: &Project, args: &[&str], variables: &[(&str, &str)]) -> Served {
        Served::of("serve", project, args, variables)
    }

    pub(crate) fn of(verb: &str, project: &Project, args: &[&str], variables: &[(&str, &str)]) -> Served {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{verb}-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (mut command, log) =
            (project.command(&[&[verb, "--json"], args].concat()), project.path(&format!("{name}.log")));
        if !args.contains(&"--listen") {
            command.args(["--listen", &format!("127.0.0.1:{}", free_port())]);
        }
        if std::env::var("TEST_SCHEDULER").as_deref() == Ok("temporal") {
            command
                .env("CONVOKE_TEMPORAL", std::env::var("PEER_TEMPORAL").expect("scripts/with-peers sets it"));
        }
        let file = |path| File::create(path).expect("a writable folder");
        let child = command
            .envs(variables.iter().copied())
            .stdout(file(&project.path(&name)))
            .stderr(file(&log))
            .spawn()
            .expect("the command starts");
        let mut served =
            Served { url: String::new(), token: String::new(), sign_in: String::new(), child, log };
        wait_until("the server listens", || project.read(&name).ends_with('\n'));
        let said: Value = serde_json::from_str(&project.read(&name)).expect("stdout is JSON");
        assert!(said["url"].is_string(), "{said}\n{}", served.log());
        served.sign_in = said["sign_in"].as_str().unwrap_or_default().into();
        served.url = text(&said["url"]);
        served.token = project.read(said["token_file"].as_str().unwrap_or(".convoke/token")).trim().into();
        served
    }

    /// Kills it, and starts another on its port.
    pub(crate) fn restart(self, project: &Project) -> Served {
        let address = self.address().to_owned();
        drop(self);
        Served::start(project, &["--listen", &address])
    }

    pub(crate) fn address(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    #[cfg(feature = "temporal")]
    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn health_checks(&self) -> Vec<Value> {
        list(&self.get("/readyz")["checks"])
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .expect("it is our child");
    }

    pub(crate) fn wait(mut self) -> Option<i32> {
        self.child.wait().expect("it is our child").code()
    }

    /// `route` is a verb and a path. An empty token or a null body is left out.
    pub(crate) fn request(&self, token: &str, route: &str, body: &Value) -> reqwest::RequestBuilder {
        let (verb, path) = route.split_once(' ').expect("a verb and a path");
        let request = HTTP.request(verb.parse().expect("a verb"), format!("{}{path}", self.url));
        let request = if token.is_empty() { request } else { request.bearer_auth(token) };
        if body.is_null() { request } else { request.json(body) }
    }

    pub(crate) fn call(&self, token: &str, route: &str, body: Value) -> Answer {
        send(self.request(token, route, &body)).expect("the server answers")
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call(&self.token, &format!("GET {path}"), Value::Null).is(200).json()
    }

    /// The run's id.
    #[track_caller]
    pub(crate) fn submit(&self, body: Value) -> String {
        text(&self.call(&self.token, "POST /v1/runs", body).is(202).json()["run"])
    }

    /// The run, which must come to rest in this state.
    #[track_caller]
    pub(crate) fn rests(&self, run: &str, state: &str) -> Value {
        let run = self.get(&format!("/v1/runs/{run}?wait=60"));
        assert_eq!(run["state"], state, "{run}\n{}", self.log());
        run
    }

    /// The whole JSON-RPC reply.
    #[track_caller]
    pub(crate) fn rpc(&self, agent: &str, method: &str, params: Value) -> Value {
        self.call(&self.token, &format!("POST /a2a/{agent}"), rpc(method, params)).is(200).json()
    }
}

pub(crate) fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub(crate) fn message(text: &str) -> Value {
    json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]})
}

impl Drop for Served {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Answer {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect("the body is JSON")
    }

    /// The data of its server-sent events.
    pub(crate) fn events(&self) -> Vec<Value> {
        self.text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).collect()
    }
}

/// One agent that echoes its task, or for `ask` asks where to, or for `refund` wants approval.
pub(crate) fn desk(more: &str) -> Project {
    let cluster = format!(
        "entry: clerk\nagents:\
         \n  clerk: {{description: Takes orders and ships them., instructions: Clerk., ask_user: true, \
         tools: [shop.refund]}}\n{more}"
    );
    Project::new(&cluster, |seen| match (seen.task.lines().next().unwrap_or_default(), seen.turn) {
        ("ask", 0) => convoke_testkit::Reply::call("ask_user", json!({"question": "发到哪个城市？"})),
        ("refund", 0) => convoke_testkit::Reply::call("shop__refund", json!({"amount": 100})),
        _ => convoke_testkit::Reply::text(format!("好的 {}", seen.last_message)),
    })
}
