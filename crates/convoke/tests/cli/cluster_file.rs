//! `check` and `schema`.

use crate::team::*;
use convoke_core::data::schema::Schema;
use serde_json::json;

#[test]
fn every_problem_is_shown_at_once_with_its_line_and_no_secret() {
    let project = unscripted(
        "
        entry: 主管
        models:
          default: {provider: opnai, model: m, api_key: sk-live-0123456789}
        mcp_servers:
          shop: {command: x, rules: {pay: allow}, timeout: soon}
        agents:
          主管:
            instrucions: 安排工作
            delegates: [clerk, cleark]
          clerk: {description: A helpful assistant., instructions: x, review: {by: clerk}}",
    );
    let done = project.convoke(&["check"]).exits(2);
    insta::assert_snapshot!(done.stderr);
    let found = &project.json(2, &["check"])["diagnostics"];
    assert!(
        list(found).iter().any(|it| it["message"] == "unknown key `instrucions`"
            && (&it["line"], &it["column"]) == (&json!(8), &json!(5))),
        "{found}"
    );
    assert_eq!(project.convoke(&["run", "Go."]).exits(2).stderr, done.stderr);
}

#[test]
fn check_counts_and_looks_up_the_servers_real_tools() {
    let project = unscripted("agents: {a: {instructions: A., tools: [shop]}}");
    project.convoke(&["check"]).exits(0).says(&["is valid: 1 agent, 1 server\n"]);
    project.edit("rules: {", "env: {MORE_TOOLS: t u v w x y z}, rules: {pya: deny, ");
    project.convoke(&["check"]).exits(0).says(&["`a` has 16 tools", "matches none", "Did you mean `pay`?"]);
    project.edit("[shop]", "[shop.get_ordr]");
    project.convoke(&["check"]).exits(2).says(&["has no tool `get_ordr`", "Did you mean `get_order`?"]);
    let started = project.lines("pids");
    project.convoke(&["check", "--offline"]).exits(0);
    assert_eq!(project.lines("pids"), started);
}

#[test]
fn the_schema_takes_a_good_file_and_refuses_a_bad_one() {
    let schema = Schema::new(unscripted("").json(0, &["schema"]));
    assert_eq!(schema.compile_error(), None);
    let good = json!({
        "models": {
            "default": "local",
            "b": {"provider": "openai", "model": "m", "price": {"input": 1, "output": 2}},
        },
        "mcp_servers": {"s": {"command": "x", "autoApprove": [], "timeout": "2m", "rules": {"*": "read"}}},
        "agents": {"a": {"instructions": "x", "review": {"by": "person"}, "output": "schema.json"}},
    });
    assert_eq!(schema.check(&good), Ok(()));
    assert!(schema.check(&json!({"agents": {"a": {"instrucions": "x"}}})).is_err());
}

#[test]
fn a_store_that_only_dotenv_names_gets_a_warning() {
    let project = unscripted("agents: {a: {instructions: A.}}");
    project.write(".env", "CONVOKE_STORE=postgres://user:hidden@127.0.0.1/db\n");
    let done = project.convoke(&["runs"]).exits(0).says(&["does not take CONVOKE_STORE from `.env`"]);
    assert!(!done.stderr.contains("hidden"));
}
