//! The crates' dependencies point inward, as ARCHITECTURE.md draws them, and so do the modules of each crate.

use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;
use std::path::Path;
use std::process::Command;

/// Each crate, and the others that it may use.
const INWARD: [(&str, &str); 19] = [
    ("convoke-core", ""),
    ("convoke-local", ""),
    ("convoke-testkit", ""),
    ("convoke-postgres", ""),
    ("convoke-documents", "core"),
    ("convoke-knowledge", "core documents models"),
    ("convoke-skills", "core"),
    ("convoke-store", "core postgres"),
    ("convoke-toolbox", "core documents knowledge postgres"),
    ("convoke-mcp", "core toolbox"),
    ("convoke-a2a", "core"),
    ("convoke-channels", "core"),
    ("convoke-models", "core local"),
    ("convoke-spec", "core skills"),
    ("convoke-analysis", "core spec store models"),
    ("convoke-runtime", "core documents spec store models toolbox mcp a2a analysis"),
    ("convoke-temporal", "core store runtime"),
    ("convoke-server", "core channels documents spec store toolbox mcp a2a analysis runtime"),
    (
        "convoke",
        "core documents knowledge skills spec store models toolbox mcp a2a analysis runtime server temporal",
    ),
];

/// Each outside library and the crates that adapt it for the rest.
const ADAPTED: [(&str, &str); 10] = [
    ("rusqlite", "convoke-knowledge convoke-store convoke-toolbox"),
    ("sqlx", "convoke-toolbox"),
    ("tokio-postgres", "convoke-postgres"),
    ("temporalio-sdk", "convoke-temporal"),
    ("rmcp", "convoke-toolbox convoke-mcp convoke-server"),
    ("pdf_oxide", "convoke-documents"),
    ("office_oxide", "convoke-documents"),
    ("candle-core", "convoke-local"),
    ("minijinja", "convoke-core convoke-server convoke"),
    ("clap", "convoke"),
];

#[test]
fn dependencies_point_inward_and_the_core_is_pure() {
    let metadata = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version", "1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert_eq!(packages.len(), INWARD.len());
    for package in packages {
        let (name, allowed) = INWARD.iter().find(|(name, _)| package["name"] == *name).unwrap();
        for dependency in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["kind"].is_null())
        {
            let used = dependency["name"].as_str().unwrap();
            let is_inward = used
                .strip_prefix("convoke-")
                .is_none_or(|own| allowed.split(' ').any(|allowed| allowed == own));
            let is_at_home = ADAPTED
                .iter()
                .all(|(library, home)| *library != used || home.split(' ').any(|home| home == *name));
            let is_pure = *name != "convoke-core"
                || !["tokio", "reqwest", "jiff", "fastrand", "futures"].contains(&used);
            assert!(is_inward && is_at_home && is_pure, "{name} must not use {used}");
        }
    }
}

/// The source of a file, or of all the files under a folder, without comments and unit tests.
fn code_at(path: &Path) -> std::io::Result<String> {
    if path.is_dir() {
        return std::fs::read_dir(path)?.map(|entry| code_at(&entry?.path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Ok(String::new());
    }
    let source = std::fs::read_to_string(path)?;
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap_or_default();
    Ok(code.lines().filter(|line| !line.trim().starts_with("//")).flat_map(|line| [line, "\n"]).collect())
}

#[test]
fn no_top_level_modules_import_each_other_in_a_cycle() {
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*\};)").unwrap();
    let first_segment = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();
    let export = Regex::new(r"pub(?:\(crate\))? use (?:crate::)?(\w+)::([^;]*);").unwrap();
    let mut import_count = 0;
    for (name, _) in INWARD {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        // What `lib.rs` re-exports counts as the module that defines it.
        let root = code_at(&source.join("lib.rs")).unwrap();
        let module_of = |item: &str| {
            let exports_item = |found: &regex::Captures| {
                found[2].split([':', '{', '}', ',', ' ', '\n']).any(|own| own == item)
            };
            export
                .captures_iter(&root)
                .find(exports_item)
                .map_or(item.to_owned(), |found| found[1].to_owned())
        };
        let mut imports: IndexMap<String, Vec<String>> = IndexMap::new();
        for entry in std::fs::read_dir(&source).unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
            for found in import.captures_iter(&code_at(&path).unwrap()) {
                let items = first_segment.captures_iter(&found[1]).map(|item| item[1].to_owned());
                let is_module =
                    |item: &str| source.join(item).is_dir() || source.join(format!("{item}.rs")).exists();
                let used = items.map(|item| if is_module(&item) { item } else { module_of(&item) });
                imports.entry(module.clone()).or_default().extend(used.filter(|used| *used != module));
                import_count += 1;
            }
        }
        let edges = imports.iter().map(|(from, to)| (from.as_str(), to.iter().map(String::as_str).collect()));
        assert_eq!(convoke_core::find_cycle(&edges.collect()), None, "in {name}");
    }
    assert!(import_count > 500, "only {import_count} imports were found");
}
