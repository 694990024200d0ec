//! The `files` server.

use crate::{SERVER, call};
use convoke_core::config::settings::Builtin;
use convoke_core::config::tool::Rule;
use convoke_mcp::Servers;
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;
use tempfile::TempDir;

/// A read-only server on a root with some files, and links that lead both inside and outside it.
fn sample_server() -> std::io::Result<(TempDir, Servers)> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("周报"))?;
    fs::write(root.join("周报/一.md"), "\u{feff}第一行\r\nThe 风险 is LOAD\r\n")?;
    fs::write(root.join("b.txt"), "load")?;
    fs::write(root.join(".env"), "KEY=hidden")?;
    fs::write(folder.path().join("outside.txt"), "hidden")?;
    symlink("../outside.txt", root.join("link.txt"))?;
    symlink(folder.path(), root.join("up"))?;
    symlink("b.txt", root.join("inner.txt"))?;
    Ok((folder, crate::builtin(Builtin::Files { root: Some(root), write: false })))
}

#[tokio::test]
async fn it_reads_lists_and_searches_without_asking() {
    let (_folder, servers) = sample_server().unwrap();
    assert!(servers.describe(SERVER, "").await.unwrap().tools.iter().all(|tool| tool.rule == Rule::Read));
    assert_eq!(
        call(&servers, "read", json!({"path": "./周报/一.md"})).await,
        Ok(json!("第一行\nThe 风险 is LOAD\n"))
    );
    assert_eq!(call(&servers, "list", json!({})).await, Ok(json!(["b.txt", "inner.txt", "周报/一.md"])));
    assert_eq!(call(&servers, "list", json!({"path": "*.md"})).await, Ok(json!(["周报/一.md"])));
    let found = call(&servers, "search", json!({"query": "load 风险"})).await.unwrap();
    assert_eq!(
        found["matches"],
        json!([{"path": "周报/一.md", "line": 2, "text": "The 风险 is LOAD", "before": ["第一行"]}])
    );
    for (query, count) in [("\"is load\" the", 1), ("\"load is\"", 0), ("load 第一行", 0)] {
        let found = call(&servers, "search", json!({"query": query})).await.unwrap();
        assert_eq!(found["matches"].as_array().unwrap().len(), count, "{query}");
    }
    assert!(call(&servers, "read", json!({"path": "c.txt"})).await.unwrap_err().contains("`b.txt`"));
}

#[tokio::test]
async fn an_accent_is_found_whether_it_is_one_character_or_two() {
    let (folder, servers) = sample_server().unwrap();
    fs::write(folder.path().join("root/menu.txt"), "Caf\u{e9}\nCafe\u{301}\nCafe\n").unwrap();
    for query in ["caf\u{e9}", "cafe\u{301}"] {
        let found = call(&servers, "search", json!({"query": query})).await.unwrap();
        let lines: Vec<_> = found["matches"].as_array().unwrap().iter().map(|found| &found["line"]).collect();
        assert_eq!(lines, [1, 2]);
    }
}

#[tokio::test]
async fn nothing_outside_the_root_can_be_reached() {
    let (folder, servers) = sample_server().unwrap();
    let absolute = folder.path().join("outside.txt");
    for path in [
        "../outside.txt",
        "周报/../../outside.txt",
        "link.txt",
        "up/outside.txt",
        absolute.to_str().unwrap(),
        ".env",
    ] {
        assert!(
            !call(&servers, "read", json!({"path": path})).await.unwrap_err().contains("hidden"),
            "{path}"
        );
    }
    for path in ["..", "up"] {
        assert!(
            call(&servers, "list", json!({"path": path})).await.unwrap_err().contains("outside the root"),
            "{path}"
        );
    }
    assert_eq!(call(&servers, "search", json!({"query": "hidden"})).await.unwrap()["matches"], json!([]));
}

#[tokio::test]
async fn writing_is_off_until_enabled_then_asks_and_stays_inside() {
    let (folder, read_only) = sample_server().unwrap();
    assert!(call(&read_only, "write", json!({"path": "new.txt", "content": ""})).await.is_err());
    let root = folder.path().join("root");
    symlink(".env", root.join("innocent.txt")).unwrap();
    let settings = convoke_mcp::ClientSettings {
        private: vec![root.join("store")],
        read_only: vec![root.join("b.txt")],
        ..Default::default()
    };
    let servers = crate::builtin_with(
        Builtin::Files { root: Some(root.clone()), write: true },
        convoke_core::Millis(60_000),
        settings,
    );
    let tools = servers.describe(SERVER, "").await.unwrap().tools;
    assert_eq!(
        tools.iter().filter(|tool| tool.rule == Rule::Ask).map(|tool| &*tool.name.name).collect::<Vec<_>>(),
        ["edit", "write"]
    );

    call(&servers, "write", json!({"path": "new/深/a.txt", "content": "好"})).await.unwrap();
    call(&servers, "edit", json!({"path": "周报/一.md", "old": "第一行\nThe", "new": "首行\n二\nA"}))
        .await
        .unwrap();
    assert_eq!(fs::read_to_string(root.join("new/深/a.txt")).unwrap(), "好");
    assert_eq!(
        fs::read_to_string(root.join("周报/一.md")).unwrap(),
        "\u{feff}首行\r\n二\r\nA 风险 is LOAD\r\n"
    );
    assert!(
        call(&servers, "edit", json!({"path": "周报/一.md", "old": "A", "new": ""}))
            .await
            .unwrap_err()
            .contains("2 times")
    );
    for path in [
        "../outside.txt",
        "link.txt",
        "up/new.txt",
        ".env",
        "innocent.txt",
        "store/x",
        "b.txt",
        "inner.txt",
        ".git/hooks/pre-commit",
    ] {
        assert!(
            call(&servers, "write", json!({"path": path, "content": "changed"})).await.is_err(),
            "{path}"
        );
    }
    assert!(call(&servers, "read", json!({"path": "innocent.txt"})).await.is_err());
    assert_eq!(
        (
            fs::read_to_string(folder.path().join("outside.txt")).unwrap(),
            folder.path().join("new.txt").exists()
        ),
        ("hidden".into(), false)
    );
}

#[tokio::test]
async fn two_servers_on_one_folder_do_not_mix_their_writes() {
    let folder = tempfile::tempdir().unwrap();
    let servers =
        [(); 2].map(|()| crate::builtin(Builtin::Files { root: Some(folder.path().into()), write: true }));
    let writes = (0..40)
        .map(|n| call(&servers[n % 2], "write", json!({"path": n.to_string(), "content": n.to_string()})));
    futures::future::try_join_all(writes).await.unwrap();
    assert!((0..40).all(|n| fs::read_to_string(folder.path().join(n.to_string())).unwrap() == n.to_string()));
}

#[tokio::test]
async fn a_utf16_file_stays_utf16() {
    let folder = tempfile::tempdir().unwrap();
    let servers = crate::builtin(Builtin::Files { root: Some(folder.path().into()), write: true });
    let file = folder.path().join("a.csv");
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
        for bom in ["", "\u{feff}"] {
            fs::write(&file, utf16(&format!("{bom}张三,1\r\n"))).unwrap();
            call(&servers, "write", json!({"path": "a.csv", "content": "李四,2\n"})).await.unwrap();
            assert_eq!(fs::read(&file).unwrap(), utf16(&format!("{bom}李四,2\r\n")));
        }
        call(&servers, "edit", json!({"path": "a.csv", "old": "2", "new": "🙂"})).await.unwrap();
        assert_eq!(fs::read(&file).unwrap(), utf16("\u{feff}李四,🙂\r\n"));
    }
}

#[tokio::test]
async fn a_large_file_keeps_its_encoding_or_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let servers = crate::builtin(Builtin::Files { root: Some(folder.path().into()), write: true });
    let file = folder.path().join("a.csv");
    let write = async || call(&servers, "write", json!({"path": "a.csv", "content": "Tea,£2\n"})).await;

    fs::write(&file, ["Tea,1\r\n".repeat(700_000).as_bytes(), b"Tea,\xa31\r\n"].concat()).unwrap();
    write().await.unwrap();
    assert_eq!(fs::read(&file).unwrap(), b"Tea,\xa32\r\n");

    fs::File::create(&file).unwrap().set_len(65 << 20).unwrap();
    assert!(write().await.unwrap_err().contains("larger than 64 MiB"));
    assert_eq!(fs::metadata(&file).unwrap().len(), 65 << 20);
}
