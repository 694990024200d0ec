//! Checks the `workspace` section, and the keys and agents that depend on a workspace.

use crate::check::templates::TemplateScope;
use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file::{Delivery, TextOr};
use bytesize::ByteSize;
use convoke_core::config::settings::WorkspaceSettings;
use convoke_core::data::template::Template;

const HOW_TO_USE: &str = "Add a server that does, such as `files: {builtin: files}` with no `root`.";

impl Checker<'_> {
    /// The servers must have been read.
    pub(crate) fn read_workspace(&mut self) -> WorkspaceSettings {
        let raw = &self.file.workspace;
        let at = section("workspace");
        let mut settings = WorkspaceSettings::default();
        if let Some(seed) = &raw.seed {
            let folder = self.resolve_path(seed);
            if !folder.is_dir() {
                let help = "Paths are relative to this file.";
                self.diagnostics.error(
                    &at.key("seed"),
                    format!("{} is not a folder", folder.display()),
                    Some(help.into()),
                );
            }
            settings.seed = Some(folder);
        }
        if let Some(size) = &raw.max_size {
            match size.trim().parse() {
                Ok(ByteSize(bytes @ 1_000..)) => settings.max_bytes = bytes,
                _ => {
                    let help = "Write it with its unit, such as 500MB or 2GiB.";
                    self.diagnostics.error(
                        &at.key("max_size"),
                        "this is not a size of 1KB or more",
                        Some(help.into()),
                    );
                }
            }
        }
        if (raw.seed.is_some() || raw.max_size.is_some()) && self.definitions.workspace_servers.is_empty() {
            self.diagnostics.warn(&at.on_key(), "no server works in the workspace", Some(HOW_TO_USE.into()));
        }
        settings
    }

    pub(crate) fn build_deliveries(
        &mut self,
        paths: &[TextOr<Delivery>],
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Vec<Template> {
        if !paths.is_empty() && self.definitions.workspace_servers.is_empty() {
            self.diagnostics.error(at, "no server works in the workspace", Some(HOW_TO_USE.into()));
        }
        let mut templates = Vec::new();
        for (index, entry) in paths.iter().enumerate() {
            let at = at.key(index);
            let value = match entry {
                TextOr::Text(path) | TextOr::Map(Delivery { path, format: None }) => path.as_str().into(),
                TextOr::Map(Delivery { path, format: Some(format) }) => {
                    if !format.contains('{')
                        && convoke_core::OutputFormat::of(&format!("name.{}", format.trim())).is_none()
                    {
                        self.diagnostics.unknown_name(
                            &at.key("as"),
                            "format",
                            format,
                            ["docx", "pdf", "pptx", "xlsx"],
                        );
                    }
                    serde_json::json!({"path": path, "as": format})
                }
            };
            templates.push(self.compile_template(&value, &at, scope));
        }
        templates
    }

    /// An `isolated` agent is not shown the attachments, but it could read them in the workspace.
    pub(crate) fn check_isolated_agents(&mut self) {
        for (name, agent) in &self.definitions.agents {
            if agent.isolated && self.definitions.uses_workspace(name) {
                let help = "The workspace holds the attachments and other agents' files. Give its servers a `root` \
                    or `url` of their own, or take those tools from it.";
                self.diagnostics.warn(
                    &section("agents").key(name).key("isolated"),
                    format!("`{name}` is isolated, but has tools that work in the workspace"),
                    Some(help.into()),
                );
            }
        }
    }
}
