//! Set-up faults each give one message, with the cause and the next step, and no secret.

use crate::team::*;
use convoke_testkit::{Mock, Project, Reply};
use serde_json::json;

const SECRET: &str = "s3cr3t-value-123";

fn with_secret(project: &Project) {
    project.write(".env", format!("{}KEY={SECRET}\n", project.read(".env")));
}

#[track_caller]
fn one_error(done: Done, parts: &[&str]) {
    assert_eq!(done.stderr.matches("error:").count(), 1, "{}", done.stderr);
    assert!(
        done.stdout.is_empty() && !done.stderr.contains(SECRET) && !done.stderr.contains("panicked"),
        "{done:?}"
    );
    contains(&done.stderr, parts);
}

#[test]
fn a_missing_key_is_named_before_anything_is_stored() {
    let project = unscripted("models: {default: openai/gpt-4o}\nagents: {a: {instructions: A.}}");
    one_error(project.convoke(&["run", "Go."]).exits(2), &["OPENAI_API_KEY is not set", ".env"]);
    assert_eq!(project.json(0, &["runs"]), json!([]));
}

#[test]
fn a_missing_key_matters_only_where_it_can_be_reached() {
    let project = Project::new(
        "entry: a\nagents: {a: {instructions: A.}, b: {instructions: B., model: anthropic/claude}}",
        |_| Reply::text("ok"),
    );
    project.run(0);
    one_error(project.convoke(&["run", "--to", "b", "Go."]).exits(2), &["ANTHROPIC_API_KEY"]);
}

#[test]
fn an_unreachable_model_gives_its_address() {
    // Bound and not listening, so nobody else can have the port and connecting is refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = format!("http://{}/v1", socket.local_addr().unwrap());
    let project = unscripted(&format!(
        "models: {{default: {{model: m, base_url: '{address}?key=${{KEY}}', retries: 0}}}}\
         \nagents: {{a: {{instructions: A.}}}}"
    ));
    with_secret(&project);
    one_error(
        project.convoke(&["run", "Go."]).exits(1),
        &[&format!("cannot be reached at {address}"), "refused", "base_url", "convoke retry"],
    );
}

#[test]
fn a_refused_key_is_not_echoed() {
    let cluster = "models: {default: {model: m, base_url: '${MOCK}/v1', api_key: '${KEY}'}}\
        \nagents: {a: {instructions: A.}}";
    let project = Project::with_model(cluster, Mock::with_key("another", |_| Reply::text("ok")));
    with_secret(&project);
    one_error(
        project.convoke(&["run", "Go."]).exits(1),
        &["401", "Incorrect API key provided: [secret]", "Check its `api_key`"],
    );
}

#[test]
fn a_providers_key_is_not_sent_to_an_address_that_the_file_chose() {
    let project =
        Project::with_model("agents: {a: {instructions: A.}}", Mock::with_key(SECRET, |_| Reply::text("ok")));
    project.write(".env", format!("{}OPENAI_API_KEY={SECRET}\n", project.read(".env")));
    one_error(project.convoke(&["run", "Go."]).exits(1), &["Missing bearer"]);
}

#[test]
fn a_server_that_will_not_start_shows_its_stderr() {
    let cluster = |server: &str| {
        format!(
            "mcp_servers: {{shop: {{command: '${{PYTHON}}', args: [shop.py]}}, bad: {server}}}\
             \nagents: {{a: {{instructions: A., tools: [shop, bad]}}}}"
        )
    };
    let project = unscripted(&cluster(
        "{command: sh, args: [-c, 'echo cannot log in with $T >&2; exit 4'], env: {T: '${KEY}'}}",
    ));
    with_secret(&project);
    one_error(
        project.convoke(&["run", "Go."]).exits(1),
        &["the server `bad` ended (exit status: 4)", "cannot log in with [secret]"],
    );
    project.set_cluster(&cluster("{command: no-such-program}"));
    one_error(project.convoke(&["run", "Go."]).exits(1), &["`no-such-program` was not found. Install it"]);
    project.set_cluster(&cluster("{command: '${PYTHON}', args: [shop.py], env: {BROKEN_LIST: 1}}"));
    one_error(
        project.convoke(&["run", "Go."]).exits(1),
        &["the server `bad` did not list its tools", "the catalogue is on fire"],
    );
    assert_eq!(project.model.requests().len(), 0);
}

#[test]
fn a_secret_that_a_tool_returns_reaches_no_prompt_store_or_output() {
    let project =
        Project::new("agents: {a: {instructions: A., tools: [shop.env]}}", |seen| match seen.turn {
            0 => Reply::call("shop__env", json!({})),
            _ => Reply::text(&seen.last_message),
        });
    project.edit("rules:", "env: {TOKEN: '${KEY}'}, rules:");
    with_secret(&project);
    let mut command = project.command(&["run", &format!("My key is {SECRET}.")]);
    command.env("OTHER_CREDENTIAL", "not for servers");
    let done = Running::start(command).wait().exits(0).says(&[r#""TOKEN":"[secret]""#]);
    assert!(!done.stdout.contains("OTHER_CREDENTIAL"));

    let everything = format!("{done:?}{:?}{}", project.model.requests(), project.dump_store());
    assert!(everything.contains("My key is [secret]") && !everything.contains(SECRET));
}

#[test]
fn a_server_that_cuts_the_prompt_is_warned_of() {
    let project = Project::new("agents: {a: {instructions: A.}}", |_| Reply::text("ok").usage(2048, 1));
    project.convoke(&["run", &"many words ".repeat(4000)]).exits(0).says(&[
        "warning:",
        "cutting the prompt",
        "--ctx-size",
    ]);
}

#[test]
fn bad_usage_exits_with_two() {
    let project = unscripted(
        "entry: clerk\nagents: {clerk: {instructions: A.}, other: {instructions: B., tools: [shop.ech]}}",
    );
    one_error(project.convoke(&["run", "--to", "clrek", "Go."]).exits(2), &["Did you mean `clerk`?"]);
    one_error(project.convoke(&["run", "--to", "other", "Go."]).exits(2), &["no such tool", "`echo`"]);
    one_error(project.convoke(&["run", " "]).exits(2), &["needs a request"]);
    one_error(
        project.convoke(&["run", "-f", "nowhere", "Go."]).exits(2),
        &["cannot read nowhere", "convoke init"],
    );
    one_error(
        project.convoke(&["runs", "-f", "nowhere/cluster.yaml", "--store", ""]).exits(2),
        &["there is no store"],
    );
    assert!(!project.path("nowhere").exists());
}
