//! Loads cluster files, and checks the definitions and diagnostics that they give.

use convoke_core::config::definition::Definitions;
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Transport;
use convoke_spec::{Cluster, DiagnosticReport, LoadOptions};
use std::fs;

fn load_with(files: &[(&str, &[u8])], model: Option<&str>) -> Result<Cluster, DiagnosticReport> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    for (name, bytes) in files {
        let path = folder.path().join(name);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, bytes))
            .expect("a writable folder");
    }
    let variables = [("GIVEN", "given-secret"), ("CONVOKE_MODEL", "local")]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    Cluster::load(
        folder.path(),
        &LoadOptions { model: model.map(Into::into), variables, ..LoadOptions::default() },
    )
}

fn load(yaml: &str) -> Result<Cluster, DiagnosticReport> {
    load_with(&[("cluster.yaml", yaml.as_bytes())], None)
}

/// Each error or warning as `line:column Severity message | help`.
fn diagnostic_lines(loaded: Result<Cluster, DiagnosticReport>) -> Vec<String> {
    let report = loaded.map_or_else(|report| report, |cluster| cluster.report());
    let lines = report.diagnostics.into_iter().map(|diagnostic| {
        format!(
            "{}:{} {:?} {} | {}",
            diagnostic.line,
            diagnostic.column,
            diagnostic.severity,
            diagnostic.message,
            diagnostic.help.unwrap_or_default()
        )
    });
    lines.collect()
}

/// Asserts that the file gives exactly one diagnostic, which contains each `…`-separated part of `expected`.
#[track_caller]
fn check(yaml: &str, expected: &str) {
    let messages = diagnostic_lines(load(yaml));
    assert!(
        messages.len() == 1 && expected.split('…').all(|part| messages[0].contains(part)),
        "{yaml}\nwanted {expected}\ngot {messages:#?}"
    );
}

#[track_caller]
fn check_agent(keys: &str, expected: &str) {
    check(
        &format!("mcp_servers: {{shop: {{command: x}}}}\nagents: {{a: {{instructions: x, {keys}}}}}"),
        expected,
    );
}

#[track_caller]
fn check_steps(steps: &str, expected: &str) {
    let rest =
        "entry: w\nmcp_servers: {s: {command: x}}\nagents: {a: {instructions: x}, b: {instructions: x}}";
    check(&format!("workflows: {{w: {{steps: {{{steps}}}}}}}\n{rest}"), expected);
}

#[test]
fn syntax_errors_name_the_typo() {
    check("agents:\n\ta: {instructions: x}", "2:…Error…tab");
    check("agents:\n  a:\n    instructions：你好", "3:…full-width colon");
    check("agents:\n  a:\n    instructions:hello", "3:…space after the colon");
    check("agents:\n  a:\n    instructions: Note: be brief", "3:…quotes");
    check("agents:\n  a: {instructions: x}\n  a: {instructions: y}", "3:…duplicate");
    check("name:\u{a0}x\nagents: {}", "no-break space");
    check("", "declares no agent");
    check("- a", "expected a map");
    check(&format!("name: {}", "[".repeat(5000)), "not valid YAML");
    let bomb: String =
        (1..12).map(|n| format!("x{n}: &x{n} [{}]\n", vec![format!("*x{}", n - 1); 9].join(", "))).collect();
    check(&format!("x0: &x0 [a]\n{bomb}"), "not valid YAML");
}

#[test]
fn keys_and_types_are_checked_where_they_stand() {
    check(
        "agents:\n  客服:\n    instructions: 好\n    tols: []",
        "4:5 Error unknown key `tols` | Did you mean `tools`?",
    );
    check("agents: {客服: {instructions: 好, approve: maybe}}", "1:41 …true or false");
    check("version: 2\nagents: {a: {instructions: x}}", "version 2 is not known");
    check("agents: {a: {}}", "has no `instructions`");
    check_agent("limits: {turns: 0}", "whole number of 1 or more");
    check_agent("limits: {cost: '0,5'}", "expected a number");
    check_agent("limits: {time: 3 moons}", "a length of time");
    check_agent("review: {rounds: 2}", "needs `by`");
    check_agent("Instructions: y", "given twice");
}

#[test]
fn names_must_resolve() {
    check_agent("tools: [shpo.pay]", "no MCP server `shpo` | Did you mean `shop`?");
    check_agent("delegates: [a，b]", "plain commas");
    check_agent("model: fast", "no model `fast`");
    check_agent("model: opnai/x", "Did you mean `openai`?");
    check_agent("skills: [x]", "no skill `x`");
    check_agent("review: a", "cannot review its own work");
    check_agent("must_use: [shop.pay]", "cannot use `shop.pay`");
    check_agent("output: nowhere.json", "cannot read nowhere.json");
    check_agent("output: {type: sting}", "not a valid JSON Schema");
    check_agent("output: {$ref: 'file:///nowhere/schema.json'}", "not a valid JSON Schema");
    check_agent("checks: [{expr: 'outptu > 1'}]", "`outptu` is not defined here");
    check_agent("checks: [{expr: 'output >'}]", "not valid Jinja");
    check_agent("checks: [{expr: 'output | lenght'}]", "no filter `lenght`");
    check(
        "models: {default: {provider: ollama, model: m, fallback: default}}\nagents: {a: {instructions: x}}",
        "cycle",
    );
    check(
        "models: {default: ollama/m}\nlimits: {cost: 1}\nagents: {a: {instructions: x}}",
        "2:16 …has no price",
    );
}

#[test]
fn steps_must_make_sense() {
    check_steps("x: {tool: s.t, needs: [y]}, y: {tool: s.t, after: x}", "cycle: x → y → x");
    check_steps(
        "x: {tool: s.t}, y: {tool: s.t, args: {v: '{{ steps.x }}'}}",
        "`x` may not have ended by then | Add `x`",
    );
    check_steps(
        "x: {tool: s.t}, y: {tool: s.t, when: \"states['x'] == 'failed'\"}",
        "`x` may not have ended by then",
    );
    check_steps("x: {tool: s.t}, y: {needs: x, tool: s.t, when: x.ok}", "Write `steps.x`");
    check_steps("x: {tool: s.t, args: {v: '{{ item }}'}}", "`item` is not defined");
    check_steps("x: {tool: s.t, agent: a}", "one of `agent`, `tool`");
    check_steps("x: {tool: s}", "must name one tool");
    check_steps("x: {tool: s.t, task: y}", "`task` means nothing");
    check_steps("my-step: {tool: s.t}", "cannot be a step's id");
    check_steps("x: {agent: w}", "call each other without end");
    check_steps("x: {agent: a}, j: {agent: b, redo: {steps: [x]}}", "does not come before its judge");
    check_steps(
        "x: {agent: a}, j: {needs: x, agent: b, redo: {steps: x}}, y: {needs: x, tool: s.t}",
        "later sent back",
    );
}

#[test]
fn doubtful_things_are_warnings() {
    check_agent("description: A helpful assistant.", "Warning…vague");
    check_agent("description: 处理各种任务的助手", "Warning…vague");
    check_agent("output: {status: string}", "Warning…lets any value through");
    for good in ["根据订单号查询订单状态", "Looks up orders."] {
        assert_eq!(
            diagnostic_lines(load(&format!("agents: {{a: {{instructions: x, description: {good}}}}}"))),
            [""; 0]
        );
    }
    let server = |keys: &str| {
        format!("mcp_servers: {{s: {{command: x, {keys}}}}}\nagents: {{a: {{instructions: x}}}}")
    };
    check(&server("env: {API_TOKEN: abcdefgh1234}"), "Warning…looks like a secret");
    check(&server("env: {A: '${CONVOKE_TEST_UNSET}'}"), "Warning CONVOKE_TEST_UNSET is not set");
    check(&server("autoApprove: [x], type: stdio, colour: red"), "Warning `colour` means nothing");
    check(&server("rule: {x: deny}"), "Error unknown key `rule` | Did you mean `rules`?");
}

#[test]
fn a_file_loads_the_same_however_it_was_saved_or_typed() {
    let clean = "name: 商店\nmcp_servers:\n  s: {command: x}\nagents:\n  a:\n    instructions: |\n      一\
        \n      二\n    tools: [s]\n    ask_user: true\n    rules: {s.pay: deny}\
        \n    limits: {tokens: 10000, time: 90s}\n    artifacts: {r.md: r.j2}\n";
    let typed = "Name: 商店  \nmcpServers:\n  s: {Command: x}\nAGENTS:\n  a:\n    Instructions: |\n      一\
        \n      二\n    tools: s\n    ask-user: Yes\n    rules: {s.pay: DENY}\
        \n    limits: {tokens: '10,000', time: 1M 30S}\n    artifacts: {r.md: r.j2}\n    skills:\n";
    let savings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let mut loaded = Vec::new();
    for (text, save) in [clean, typed].into_iter().flat_map(|text| savings.map(|save| (text, save))) {
        let cluster =
            load_with(&[("cluster.yaml", &save(text)), ("r.j2", &save("行\n{{ output }}\n"))], None).unwrap();
        loaded.push(serde_json::json!([cluster.name, cluster.definitions]));
    }
    assert!(loaded.iter().all(|each| *each == loaded[0]), "{loaded:#?}");
    let gbk = b"name: \xc9\xcc\xb5\xea\nagents: {a: {instructions: x}}";
    assert_eq!(load_with(&[("cluster.yaml", gbk)], None).unwrap().name, "商店");
}

#[test]
fn variables_fill_settings_and_never_definitions() {
    let yaml = "mcp_servers: {s: {command: x, args: [3.10, 007, '${NONE_SUCH:-d}', '$${KEPT}'], env: {A: \
        '${GIVEN}', B: '${env:FILED}'}}}\nagents: {a: {instructions: '${GIVEN}'}}";
    let env = "\u{feff}# keys\r\nGIVEN=loses\r\nexport FILED=\"filed secret\"\r\n";
    let cluster = load_with(&[("cluster.yaml", yaml.as_bytes()), (".env", env.as_bytes())], None).unwrap();
    let Transport::Stdio(command) = &cluster.servers["s"].transport else { panic!("not a command") };
    assert_eq!(command.args, ["3.10", "007", "d", "${KEPT}"]);
    assert_eq!(
        (&*command.env["A"], &*command.env["B"], &*cluster.definitions.agents["a"].instructions),
        ("given-secret", "filed secret", "${GIVEN}")
    );
    assert_eq!(cluster.secrets.mask("given-secret, filed secret".into()), "[secret], [secret]");
}

#[test]
fn no_secret_is_shown_even_from_a_file_that_does_not_parse() {
    let broken = load("models: {m: {api_key: abcdefgh12345678, x: [}").err().unwrap().to_string();
    let bad_env = load_with(
        &[("cluster.yaml", b"agents: {a: {instructions: x}}"), (".env", b"A=1\nKEY abcdefgh12345678")],
        None,
    )
    .err()
    .unwrap()
    .to_string();
    assert!(broken.contains("api_key: ****") && bad_env.contains("line 2"), "{broken}{bad_env}");
    assert!(!(broken + &bad_env).contains("abcdefgh"));
}

#[test]
fn the_model_option_replaces_only_the_default() {
    let yaml = b"entry: a\nmodels: {default: local, big: ollama/x/y}\
        \nagents: {a: {instructions: x}, b: {instructions: x, model: local}}";
    for (option, name) in [("big", "x/y"), ("Ollama/qwen3:8b", "qwen3:8b")] {
        let models = load_with(&[("cluster.yaml", yaml)], Some(option)).unwrap().models;
        assert_eq!(
            (&*models["default"].model, models["default"].wire, models["local"].wire),
            (name, Wire::Ollama, Wire::Local)
        );
    }
    assert!(
        diagnostic_lines(load_with(&[("cluster.yaml", yaml)], Some("bgi")))[0].contains("no model `bgi`")
    );
}

#[test]
fn no_skill_is_passed_over_in_silence() {
    let files: [(&str, &[u8]); 5] = [
        ("cluster.yaml", b"skills: skills\nagents: {a: {instructions: x, skills: [colon, lower]}}"),
        ("skills/colon/SKILL.md", b"---\nname: colon\ndescription: a: b\nmetadata: {v: 1}\n---\nBody"),
        ("skills/lower/skill.md", b"---\ndescription: >\n  Folded\n  text\n---\nBody"),
        ("skills/bare/SKILL.md", b"# No frontmatter"),
        ("skills/twin/SKILL.md", b"---\nname: colon\ndescription: x\n---"),
    ];
    let skills = load_with(&files, None).unwrap().definitions.skills.clone();
    assert_eq!((&*skills["colon"].description, &*skills["lower"].description), ("a: b", "Folded text"));
    let messages = diagnostic_lines(load_with(&files, None)).join("\n");
    for part in [
        "skills/bare/SKILL.md: it was not loaded, because it has no frontmatter",
        "look only for SKILL.md",
        "skills/twin: it is not used",
    ] {
        assert!(messages.contains(part), "{messages}");
    }
}

#[test]
fn openai_means_responses_only_at_its_own_address() {
    let wire = |model: &str| {
        let cluster = load(&format!("models: {{m: {model}}}\nagents: {{a: {{instructions: x}}}}"));
        cluster.unwrap().models["m"].wire
    };
    assert_eq!(wire("{model: m, base_url: 'https://api.openai.com/v1'}"), Wire::Responses);
    assert_eq!(wire("{model: m, base_url: 'https://eu.api.openai.com/v1'}"), Wire::Responses);
    assert_eq!(wire("{model: m, base_url: 'https://llm.example.com/v1'}"), Wire::Chat);
    assert_eq!(wire("{provider: openai-chat, model: m, base_url: 'https://api.openai.com/v1'}"), Wire::Chat);
}

#[test]
fn a_count_of_tokens_may_have_a_unit() {
    let context = |text: &str| {
        load(&format!("models: {{m: {{model: local, context: {text}}}}}\nagents: {{a: {{instructions: x}}}}"))
    };
    for (text, tokens) in
        [("128k", 128_000), ("32K", 32_000), ("1.5M", 1_500_000), ("20万", 200_000), ("8192", 8_192)]
    {
        assert_eq!(context(text).unwrap().models["m"].context, Some(tokens));
    }
    for text in ["0k", "k", "128kb", "infk"] {
        assert!(
            diagnostic_lines(context(text))[0].contains("a number of tokens, such as 8192 or 128k"),
            "{text}"
        );
    }
}

#[test]
fn the_embedded_section_changes_only_agents_that_no_other_model_can_answer_for() {
    let cluster = b"
entry: small
models: {default: local, mixed: {model: local, fallback: big}, big: ollama/big}
agents:
  small: {instructions: Usual.}
  mixed: {instructions: Usual., model: mixed}
embedded: embedded.yaml";
    let load =
        |changes: &[u8], model| load_with(&[("cluster.yaml", cluster), ("embedded.yaml", changes)], model);
    let changes = b"small: {instructions: Short.}\nmixed: {instructions: Short.}";
    let instructions = |definitions: &Definitions| {
        definitions.agents.values().map(|agent| agent.instructions.clone()).collect::<Vec<_>>()
    };
    let mut stored = Definitions::clone(&load(changes, None).unwrap().definitions);
    assert_eq!(instructions(&stored), ["Short.", "Usual."]);
    let on_big = load(changes, Some("big")).unwrap();
    assert_eq!(instructions(&on_big.definitions), ["Usual.", "Usual."]);
    stored.drop_embedded_changes(|model| on_big.is_embedded(model));
    assert_eq!(instructions(&stored), ["Usual.", "Usual."]);
    assert!(
        diagnostic_lines(load(b"small:\n  isolate: true", None))[0]
            .contains("line 2 of embedded.yaml: unknown key `isolate`")
    );
    assert!(diagnostic_lines(load(b"smal: {}", Some("big")))[0].contains("no local agent `smal`"));
}

const AGENT: &str = "agents: {a: {instructions: Work.}}";

#[test]
fn entries_from_other_hosts_paste_in_and_keep_their_restrictions() {
    let servers = r#"mcpServers: {
        "chat": {"type": "http", "url": "https://example.com/mcp", "command": "", "headers": {"X-Team": ""},
                 "oauth": {"clientId": "1234.5678", "clientSecret": "", "callbackPort": 8123}},
        "git": {"command": ["uvx", "git"], "environment": {"TOKEN": null}, "oauth": {}, "disabledTools": ["push"], "tools": ["*"]},
        "off": {"command": "x", "enabled": false}}"#;
    let cluster = load(&format!("{AGENT}\n{servers}")).unwrap();
    assert_eq!(cluster.servers.keys().collect::<Vec<_>>(), ["chat", "git"]);
    let (Transport::Remote(chat), Transport::Stdio(git)) =
        (&cluster.servers[0].transport, &cluster.servers[1].transport)
    else {
        panic!("the wrong transports");
    };
    assert_eq!((chat.oauth.port, chat.oauth.client_secret.as_deref(), chat.headers.len()), (8123, None, 0));
    assert_eq!((&*git.program, &git.args[..], &*git.env["TOKEN"]), ("uvx", &["git".to_owned()][..], ""));
    assert_eq!(cluster.servers[1].exclude_tools, ["push"]);
}

#[test]
fn what_looks_filled_in_and_is_not_gets_a_warning() {
    check(
        "agents: {a: {instructions: 'Greet {{ input.name }}.'}}",
        "Warning `{{ input.name }}` is not filled in",
    );
    check("workflows: {w: {steps: {a: {wait_for: 'paid-{{ input }}'}}}}", "`{{ input }}` is not filled in");
    check("workflows: {w: {steps: {a: {emit: x, args: {to: '${GIVEN}'}}}}}", "`${GIVEN}` is not filled in");
    for event in ["task_ended", "run.completed"] {
        check(&format!("{AGENT}\ntriggers: {{t: {{event: {event}}}}}"), "is an event of the journal");
    }
    assert_eq!(
        diagnostic_lines(load(r#"agents: {a: {instructions: 'Reply as {"a": {"b": 1}}.'}}"#)),
        [""; 0]
    );
}
