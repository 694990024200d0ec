//! The crates' dependencies point inward, as ARCHITECTURE.md draws them.

use serde_json::Value;
use std::process::Command;

/// Each crate, and the others that it may use.
const INWARD: [(&str, &str); 16] = [
    ("convoke-core", ""),
    ("convoke-local", ""),
    ("convoke-testkit", ""),
    ("convoke-postgres", ""),
    ("convoke-skills", "core"),
    ("convoke-store", "core postgres"),
    ("convoke-toolbox", "core postgres"),
    ("convoke-mcp", "core toolbox"),
    ("convoke-a2a", "core"),
    ("convoke-models", "core local"),
    ("convoke-spec", "core skills"),
    ("convoke-analysis", "core spec store models"),
    ("convoke-runtime", "core spec store models toolbox mcp a2a analysis"),
    ("convoke-temporal", "core store runtime"),
    ("convoke-server", "core spec store toolbox mcp a2a analysis runtime"),
    ("convoke", "core skills spec store models toolbox mcp a2a analysis runtime server temporal"),
];

/// Each outside library and the crates that adapt it for the rest.
const ADAPTED: [(&str, &str); 8] = [
    ("rusqlite", "convoke-store"),
    ("sqlx", "convoke-toolbox"),
    ("tokio-postgres", "convoke-postgres"),
    ("temporalio-sdk", "convoke-temporal"),
    ("rmcp", "convoke-toolbox convoke-mcp convoke-server"),
    ("candle-core", "convoke-local"),
    ("minijinja", "convoke-core convoke-server"),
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
