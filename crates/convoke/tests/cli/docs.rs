//! The cluster files and the links in the README and the docs.

use crate::team::*;
use std::path::{Path, PathBuf};

/// A fenced `yaml` block is a whole cluster file if it has `agents` or `workflows` as a top-level key.
fn cluster_files(page: &str) -> Vec<&str> {
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let is_team = |line: &str| line.starts_with("agents:") || line.starts_with("workflows:");
    blocks.filter(|block| block.lines().any(is_team)).collect()
}

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The Markdown files at the top of the repository and under `docs/`.
fn pages() -> std::io::Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for folder in ["", "docs", "docs/guides", "docs/reference", "docs/zh-CN"] {
        for entry in std::fs::read_dir(Path::new(ROOT).join(folder))? {
            pages.push(entry?.path());
        }
    }
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    Ok(pages)
}

#[test]
fn every_link_between_pages_leads_to_a_file() {
    let mut checked = 0;
    for page in pages().unwrap() {
        let markdown = std::fs::read_to_string(&page).unwrap();
        let prose: String = markdown.split("```").step_by(2).collect();
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            if link.ends_with(".md") && !link.contains("://") {
                assert!(page.with_file_name(link).exists(), "{} links to {link}", page.display());
                checked += 1;
            }
        }
    }
    assert!(checked >= 100, "only {checked} links were found");
}

#[test]
fn every_whole_cluster_file_in_the_docs_passes_check() {
    let project = unscripted("");
    // What the pages say is beside their files.
    for file in ["notes/release.md", "handbook/policy.md", "items.csv.j2"] {
        project.write(file, "");
    }
    for name in ["refunds", "order-lookup", "house-style"] {
        skill(&project, name, "", "Do it well.");
    }
    project.write("skills/refunds/scripts/validate.py", "");

    let (mut found, mut faults) = (0, Vec::new());
    for page in pages().unwrap() {
        let markdown = std::fs::read_to_string(&page).unwrap();
        for file in cluster_files(&markdown) {
            found += 1;
            project.write("cluster.yaml", file);
            let done = project.convoke(&["check", "--offline"]);
            if done.code != Some(0) {
                faults.push(format!("{}:\n{file}\n{}{}", page.display(), done.stdout, done.stderr));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(found >= 10, "only {found} cluster files were found");
}

#[test]
fn every_path_in_the_architecture_page_exists() {
    let page = std::fs::read_to_string(Path::new(ROOT).join("ARCHITECTURE.md")).unwrap();
    let quoted = page.split('`').skip(1).step_by(2);
    let paths: Vec<_> = quoted.filter(|text| text.starts_with("convoke") && text.contains('/')).collect();
    assert!(paths.len() >= 50, "only {} paths were found", paths.len());
    for path in paths {
        assert!(Path::new(ROOT).join("crates").join(path).exists(), "there is no {path}");
    }
}
