//! Searching, and how the index follows its folder.

use super::*;

fn indexed(embeddings: &str) -> Project {
    with_documents(&format!("{embeddings}agents: {{a: {{instructions: A.}}}}"), |_| {
        Reply::error(400, "this test calls no model")
    })
}

fn search(project: &Project, query: &str) -> Value {
    project.json(0, &["knowledge", "search", query])
}

#[test]
fn a_search_finds_by_meaning_across_languages_and_an_exact_code_by_words() {
    let project = indexed(&embedding_model().0);
    let call = |tool, args: Value| project.convoke(&["mcp", "call", tool, &args.to_string()]);
    let found = call("docs.search", json!({"query": "hotel prices", "limit": 1})).json();
    let id = &found["passages"][0]["id"];
    assert_eq!(
        found,
        json!({"passages": [{"id": id, "source": "差旅.txt", "location": "paragraph 1", "text": "住宿标准为每晚 450 元。"}]})
    );
    assert_eq!(search(&project, "年假")["passages"][0]["location"], "Annual leave");
    let form = &search(&project, "ｈｒ-2041")["passages"][0];
    assert_eq!([&form["source"], &form["location"]], ["hr/leave.md", "Form"]);
    assert_eq!(list(&call("docs.read", json!({"id": form["id"]})).json()["passages"]).len(), 2);
    call("docs.read", json!({"id": "p000000"})).exits(1).says(&["search again"]);
    assert_eq!(search(&project, "\" OR * NEAR(")["incomplete"], Value::Null);
}

#[test]
fn only_what_changed_is_read_and_embedded_again() {
    let (embeddings, log) = embedding_model();
    let project = indexed(&embeddings);
    let index = || {
        let report = &project.json(0, &["knowledge", "index"])[0];
        ["passages", "changed_files", "embedded"].map(|key| report[key].as_u64().unwrap())
    };
    assert_eq!(index(), [3, 2, 3]);
    assert_eq!(index(), [3, 0, 0]);
    project.write("docs/hr/leave.md", project.read("docs/hr/leave.md").replace("fifteen", "sixteen"));
    std::fs::rename(project.path("docs/差旅.txt"), project.path("docs/travel.txt")).unwrap();
    assert_eq!(index(), [3, 3, 1]);
    assert_eq!(log.lock().unwrap().texts.len(), 4);

    // A search does the same by itself.
    std::fs::remove_file(project.path("docs/travel.txt")).unwrap();
    project.write("docs/new.csv", "item;price\ncoffee;3");
    let found = search(&project, "咖啡").to_string();
    assert!(
        found.contains("| coffee | 3 |") && !found.contains("住宿") && !found.contains("incomplete"),
        "{found}"
    );
}

#[test]
fn a_kill_keeps_the_finished_work_and_a_search_says_what_is_missing() {
    let (embeddings, log) = embedding_model();
    let project = indexed(&embeddings.replace("model: small", "model: small, parallel: 1"));
    for number in 10..35 {
        project.write(&format!("docs/{number}.txt"), format!("Note {number}."));
    }
    log.lock().unwrap().stalled = Some("Note 25");
    let indexing = project.spawn(&["knowledge", "index"]);
    wait_until("the second batch is sent", || log.lock().unwrap().texts.len() == 20);
    indexing.kill();

    *log.lock().unwrap() = EmbeddingLog { refused: Some("input"), ..EmbeddingLog::default() };
    let found = search(&project, "fifteen");
    assert_eq!(found["passages"][0]["source"], "hr/leave.md");
    contains(&text(&found["incomplete"]), &["18 of 28 passages were searched by words alone", "not today"]);
    log.lock().unwrap().refused = Some("Note 21");
    project.convoke(&["knowledge", "index"]).exits(1).says(&["a passage of 21.txt has no vector"]);
    log.lock().unwrap().refused = None;
    assert_eq!(project.json(0, &["knowledge", "index"])[0]["embedded"], 1);
}

#[test]
fn unread_files_are_named_and_secrets_and_private_files_stay_out() {
    let (embeddings, log) = embedding_model();
    let project = indexed(&embeddings.replace("model: small", "model: small, api_key: '${KEY}'"));
    project.edit("root: docs", "root: .");
    project.write(".env", project.read(".env") + "KEY=sk-_0123456789abcdefghij\n");
    project.write("docs/setup.html", "The key is sk-_0123456789abcdefghij.");
    project.write("docs/bad.pdf", "%PDF-1.4");
    #[cfg(unix)]
    std::os::unix::fs::symlink(project.path(".env"), project.path("docs/link.txt")).unwrap();
    project.convoke(&["knowledge", "index"]).exits(0).says(&["docs/bad.pdf: it is damaged"]);
    let found = search(&project, "key MOCK");
    contains(&found.to_string(), &["The key is", "docs/bad.pdf"]);
    let seen = format!("{found} {:?}", log.lock().unwrap().texts);
    assert!(!seen.contains("0123456789abcdefghij") && !seen.contains("MOCK="), "{seen}");
}

#[test]
fn a_secret_that_is_declared_later_leaves_the_index() {
    let (embeddings, _log) = embedding_model();
    let project = indexed(&embeddings);
    let secret = "qwxz0123456789abcdefghij";
    let is_in_index = || {
        let mut files = project.path(".convoke/knowledge").read_dir().unwrap();
        files.any(|file| {
            String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains(&secret[4..])
        })
    };
    project.write("docs/setup.md", format!("The key is {secret}."));
    project.convoke(&["knowledge", "index"]).exits(0);
    assert!(is_in_index());
    project.edit("model: small", "model: small, api_key: '${KEY}'");
    project.write(".env", project.read(".env") + &format!("KEY={secret}\n"));
    contains(&search(&project, "key").to_string(), &["The key is [secret]"]);
    assert!(!is_in_index());
}

#[test]
fn a_damaged_index_is_made_again() {
    let project = indexed("embeddings: none\n");
    search(&project, "leave");
    for file in project.path(".convoke/knowledge").read_dir().unwrap() {
        std::fs::write(file.unwrap().path(), "not a database, and longer than its header would be").unwrap();
    }
    assert_eq!(list(&search(&project, "住宿")["passages"]).len(), 1);
}

#[test]
fn another_host_gets_the_same_server() {
    let project = indexed("embeddings: none\n");
    let command = env!("CARGO_BIN_EXE_convoke");
    let host = unscripted(&format!(
        "mcp_servers: {{k: {{command: '{command}', args: [toolbox, knowledge, --root, '{}', --embeddings, none]}}}}\nagents: {{a: {{instructions: A.}}}}",
        project.path("docs").display()
    ));
    host.convoke(&["mcp", "call", "k.search", r#"{"query": "How many days?"}"#])
        .exits(0)
        .says(&["hr/leave.md"]);
}

#[test]
#[cfg(feature = "local")]
#[ignore = "downloads the embedding model"]
fn the_embedded_model_finds_an_answer_in_the_other_language() {
    let project = indexed("");
    let run = |args: &[&str]| {
        let mut command = project.command(&[args, &["--json"]].concat());
        command.envs(std::env::vars());
        Running::start(command).wait().exits(0).json()
    };
    run(&["knowledge", "index"]);
    for (query, location) in
        [("What may a hotel room cost?", "paragraph 1"), ("一年可以休假多久？", "Annual leave")]
    {
        assert_eq!(run(&["knowledge", "search", query])["passages"][0]["location"], location);
    }
}
