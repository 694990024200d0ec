//! Users' files and tables, as they really save them.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

const SERVER: &str =
    "mcp_servers: {docs: {builtin: files, root: docs, write: true, rules: {write: write, edit: write}}}";
/// 客户,城市\r\n张三,上海\r\n
const GBK: &[u8] = b"\xbf\xcd\xbb\xa7,\xb3\xc7\xca\xd0\r\n\xd5\xc5\xc8\xfd,\xc9\xcf\xba\xa3\r\n";

fn echoing() -> Project {
    Project::new(&format!("{SERVER}\nagents: {{a: {{instructions: Work.}}}}"), |seen| Reply::text(&seen.task))
}

#[test]
fn text_in_any_usual_encoding_is_read_searched_and_attached() {
    let project = echoing();
    for (bytes, word) in
        [(GBK, "张三"), (b"Kunde;Ort\r\nM\xfcller;K\xf6ln\r\n", "Müller"), (b"BMI,Age\n22.5,41\n", "22.5")]
    {
        project.write("docs/a.csv", bytes);
        contains(&text(&project.json(0, &["mcp", "call", "docs.read", r#"{"path": "a.csv"}"#])), &[word]);
        let found = project.json(0, &["mcp", "call", "docs.search", &json!({"query": word}).to_string()]);
        assert_eq!(found["matches"][0]["line"], 2);
        contains(&text(&project.json(0, &["run", "Go.", "--attach", "docs/a.csv"])["output"]), &[word]);
    }
}

#[test]
fn an_edit_keeps_the_files_encoding() {
    let project = echoing();
    project.write("docs/a.csv", GBK);
    project.json(0, &["mcp", "call", "docs.edit", r#"{"path": "a.csv", "old": "上海", "new": "城市"}"#]);
    assert_eq!(std::fs::read(project.path("docs/a.csv")).unwrap(), [&GBK[..16], &GBK[5..11]].concat());
}

#[test]
fn search_names_what_it_could_not_look_in() {
    let project = echoing();
    project.write("docs/big.log", "nothing\n".repeat(600_000) + "A1001");
    project.write("docs/.old/a.txt", "A1001");
    project.write("docs/a.bin", b"A1001\0");
    let found = project.json(0, &["mcp", "call", "docs.search", r#"{"query": "a1001"}"#]);
    let paths = |key: &str| list(&found[key]).iter().map(|it| text(&it["path"])).collect::<Vec<_>>();
    assert_eq!([paths("matches"), paths("not_searched")], [vec!["big.log"], vec![".old", "a.bin"]]);
}

#[test]
fn a_write_over_a_change_that_the_task_has_not_seen_is_refused_also_after_a_restart() {
    let cluster = format!("{SERVER}\nagents: {{a: {{instructions: Work., tools: [docs], ask_user: true}}}}");
    let write = |content| Reply::call("docs__write", json!({"path": "./list.md", "content": content}));
    let project = Project::new(&cluster, move |seen| match seen.turn {
        0 | 3 => Reply::call("docs__read", json!({"path": "list.md"})),
        1 => Reply::call("ask_user", json!({"question": "Sure?"})),
        2 => write("lost"),
        4 | 5 => write(if seen.turn == 4 { "merged" } else { "again" }),
        _ => Reply::text(seen.results.join("\n")),
    });
    project.write("docs/list.md", "first");
    project.run(3);
    project.write("docs/list.md", "theirs");
    project.json(0, &["answer", &project.item("question"), "yes"]);
    contains(
        &text(&project.resume(0)["output"]),
        &["has changed since it was read", "\ntheirs\nWrote 6 bytes"],
    );
    assert_eq!(project.read("docs/list.md"), "again");
}

#[test]
fn ordinary_words_are_not_masked_and_a_mask_is_never_written() {
    let server = SERVER.replace(
        "}}}",
        "}}, shop: {command: '${PYTHON}', env: {A: '${MODE}', B_KEY: '${B}', C_KEY: '${C}'}}}",
    );
    let project =
        Project::new(&format!("{server}\nagents: {{a: {{instructions: Work., tools: [docs]}}}}"), |seen| {
            match seen.turn {
                0 => Reply::call("docs__read", json!({"path": "a.md"})),
                1 => Reply::call(
                    "docs__write",
                    json!({"path": "a.md", "content": format!("{} Checked.", seen.last_message)}),
                ),
                _ => Reply::text(&seen.last_message),
            }
        });
    project.write(".env", project.read(".env") + "\nMODE=production\nB=ollama\nC=blue$sky42\n");
    project.write("docs/a.md", "Run ollama in production.");
    project.run(0);
    assert_eq!(project.read("docs/a.md"), "Run ollama in production. Checked.");
    project.write("docs/a.md", "Log in with blue$sky42.");
    contains(&text(&project.run(0)["output"]), &["was not run", "`[secret]`"]);
    assert_eq!(project.read("docs/a.md"), "Log in with blue$sky42.");
}

#[test]
fn a_step_gets_every_row_of_a_query_or_fails() {
    let query =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150) SELECT i FROM n";
    let project = unscripted(&format!(
        "mcp_servers: {{db: {{builtin: sql, url: empty.db}}}}
workflows: {{w: {{steps: {{q: {{tool: db.query, args: {{sql: '{query}'}}}}}}, result: '{{{{ steps.q.rows | length }}}}'}}}}"
    ));
    project.write("empty.db", "");
    assert_eq!(project.run(0)["output"], 150);
    project.edit("url: empty.db", "url: empty.db, max_rows: 120");
    contains(&text(&project.run(1)["error"]["message"]), &["more than 120 rows"]);
}

#[test]
fn a_tilde_is_the_home_folder() {
    let project = unscripted(
        "mcp_servers: {docs: {builtin: files, root: ~/notes}}\nagents: {a: {instructions: Work.}}",
    );
    project.write("home/notes/plan.md", "");
    let mut list = project.command(&["mcp", "call", "docs.list", "--json"]);
    list.env("HOME", project.path("home"));
    assert_eq!(Running::start(list).wait().exits(0).json(), json!(["plan.md"]));
}

#[test]
fn a_tilde_in_a_servers_variable_is_the_home_folder() {
    let project = unscripted(
        "mcp_servers: {sh: {builtin: shell, root: ., unconfined: true, env: {DATA: ~/data}}}\n\
         agents: {a: {instructions: Work.}}",
    );
    let mut run = project.command(&["mcp", "call", "sh.run", r#"{"command": "echo $DATA"}"#]);
    run.env("HOME", "/home/shop");
    Running::start(run).wait().exits(0).says(&["/home/shop/data"]);
}
