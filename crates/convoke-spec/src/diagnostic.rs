//! Collects the problems in a YAML file, each with its position and a suggestion, and renders them.

use crate::secrets::hide_literal_secrets;
use crate::syntax::yaml::{Node, NodeKind, Span, SyntaxError, normalize_key, parse_yaml};
use convoke_core::Secrets;
use convoke_core::data::text::{clip, listed, nearest};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use serde::Serialize;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// More problems than this would not help the reader, and would take long to render.
const MAX_DIAGNOSTICS: usize = 200;

/// An error stops the file from loading, and a warning does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// One problem in a file.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// How to fix the problem.
    pub help: Option<String>,
    pub file: String,
    /// The line number, counted from 1.
    pub line: usize,
    /// The column in characters, counted from 1.
    pub column: usize,
    #[serde(skip)]
    span: Span,
}

/// Every problem in a file, in the order of their positions. It prints with excerpts of the file, in which
/// secrets are masked.
#[derive(Clone, Debug)]
pub struct DiagnosticReport {
    pub diagnostics: Vec<Diagnostic>,
    source: Arc<String>,
}

/// The location of a value in the file, as a path of keys and list indexes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KeyPath {
    segments: Vec<String>,
    /// Whether a diagnostic underlines the last key instead of its value.
    on_key: bool,
}

impl KeyPath {
    /// Returns the path of a child, by its key or its list index.
    pub(crate) fn key(&self, key: impl ToString) -> KeyPath {
        KeyPath { segments: self.segments.iter().cloned().chain([key.to_string()]).collect(), on_key: false }
    }

    /// Returns the same path, pointing at the last key instead of its value.
    pub(crate) fn on_key(&self) -> KeyPath {
        KeyPath { on_key: true, ..self.clone() }
    }

    pub(crate) fn segments(&self) -> &[String] {
        &self.segments
    }

    /// Whether `other` is this path or is inside it.
    pub(crate) fn contains(&self, other: &KeyPath) -> bool {
        self.segments.len() <= other.segments.len()
            && self
                .segments
                .iter()
                .zip(&other.segments)
                .all(|(a, b)| a == b || normalize_key(a) == normalize_key(b))
    }
}

/// Collects the problems of one file while it loads. It keeps the parsed tree to turn each [`KeyPath`] into a
/// position.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics {
    file: String,
    pub(crate) text: Arc<str>,
    tree: Arc<Node>,
    entries: Vec<(KeyPath, Diagnostic)>,
}

impl Diagnostics {
    pub(crate) fn new(path: &Path, text: String) -> Diagnostics {
        Diagnostics {
            file: path.display().to_string(),
            text: text.into(),
            tree: Arc::default(),
            entries: Vec::new(),
        }
    }

    /// Parses the file's text. On a syntax error it reports the error and returns `None`.
    pub(crate) fn parse(&mut self) -> Option<Node> {
        match parse_yaml(&self.text) {
            Ok(tree) => {
                self.tree = Arc::new(tree.clone());
                Some(tree)
            }
            Err(SyntaxError { message, span }) => {
                let help = syntax_help(self.line_at(span.start));
                let message = format!("this is not valid YAML: {message}");
                self.add(Severity::Error, KeyPath::default(), span, message, Some(help.into()));
                None
            }
        }
    }

    pub(crate) fn error(&mut self, at: &KeyPath, message: impl Into<String>, help: Option<String>) {
        self.add(Severity::Error, at.clone(), self.span(at), message.into(), help);
    }

    pub(crate) fn warn(&mut self, at: &KeyPath, message: impl Into<String>, help: Option<String>) {
        self.add(Severity::Warning, at.clone(), self.span(at), message.into(), help);
    }

    /// Reports that the map at `at` is missing something. It reports nothing if the map or one of its keys
    /// already has an error, since that error is the likely cause.
    pub(crate) fn incomplete(&mut self, at: &KeyPath, message: impl Into<String>, help: impl Into<String>) {
        let explains = |path: &KeyPath| at.contains(path) && path.segments.len() <= at.segments.len() + 1;
        if !self
            .entries
            .iter()
            .any(|(path, diagnostic)| diagnostic.severity == Severity::Error && explains(path))
        {
            self.error(&at.on_key(), message, Some(help.into()));
        }
    }

    /// Reports that `name` is not one of the `known` names. `what` is the kind of thing, such as "model".
    pub(crate) fn unknown_name<'a>(
        &mut self,
        at: &KeyPath,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        if self.entries.len() < MAX_DIAGNOSTICS {
            let help = suggestion(name, known);
            self.error(at, format!("there is no {what} `{}`", clip(name, 80)), Some(help));
        }
    }

    /// Whether the file has this key, even with an empty value.
    pub(crate) fn is_written(&self, at: &KeyPath) -> bool {
        at.segments
            .iter()
            .try_fold(&*self.tree, |node, name| node.child(name).map(|(child, _)| child))
            .is_some()
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.entries.iter().any(|(_, diagnostic)| diagnostic.severity == Severity::Error)
    }

    fn add(&mut self, severity: Severity, at: KeyPath, span: Span, message: String, help: Option<String>) {
        // The first error is recorded even past the limit, so that the load still fails.
        if self.entries.len() >= MAX_DIAGNOSTICS && (severity == Severity::Warning || self.has_errors()) {
            return;
        }
        if self.entries.iter().any(|(_, other)| other.span == span && other.message == message) {
            return;
        }
        let help = match severity {
            Severity::Error => self.typo_help(&at, span.start).or(help),
            Severity::Warning => help,
        };
        let before = self.text_before(span.start);
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let file = self.file.clone();
        self.entries.push((at, Diagnostic { severity, message, help, file, line, column, span }));
    }

    /// Advice for an error at `offset`, if a punctuation typo is its likely cause.
    fn typo_help(&self, at: &KeyPath, offset: usize) -> Option<String> {
        if let Some(typo) = Typo::find(self.line_at(offset)) {
            return Some(typo.help(TypoLine::Same));
        }
        // The parser often notices a broken key only on the next line. Its errors have an empty path.
        if !at.segments.is_empty() {
            return None;
        }
        let end_of_line_above = self.text_before(offset).rfind('\n')?;
        Typo::find(self.line_at(end_of_line_above)).map(|typo| typo.help(TypoLine::Above))
    }

    fn text_before(&self, offset: usize) -> &str {
        &self.text[..self.text.floor_char_boundary(offset)]
    }

    fn line_at(&self, offset: usize) -> &str {
        let start = self.text_before(offset).rfind('\n').map_or(0, |newline| newline + 1);
        self.text[start..].lines().next().unwrap_or_default()
    }

    /// The span of `at`, or of the nearest key above it that exists.
    fn span(&self, at: &KeyPath) -> Span {
        let mut node = &*self.tree;
        let mut key = 0..0;
        for name in &at.segments {
            let Some(child) = node.child(name) else { return key };
            (node, key) = child;
        }
        match &node.kind {
            NodeKind::Scalar(value) if !at.on_key && !value.is_null() => node.span.clone(),
            _ => key,
        }
    }

    /// Returns the problems so far, with `secrets` masked in the messages and in the excerpts.
    pub(crate) fn report(&self, secrets: &Secrets) -> DiagnosticReport {
        let mut diagnostics: Vec<_> = self.entries.iter().map(|(_, diagnostic)| diagnostic.clone()).collect();
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        for diagnostic in &mut diagnostics {
            diagnostic.message = secrets.mask(std::mem::take(&mut diagnostic.message));
            diagnostic.help = diagnostic.help.take().map(|help| secrets.mask(help));
        }
        let source = hide_literal_secrets(&secrets.mask_keeping_length(self.text.to_string()));
        DiagnosticReport { diagnostics, source: source.into() }
    }
}

/// Guesses at the cause of a syntax error from its line.
fn syntax_help(line: &str) -> &'static str {
    if line.contains("{{") {
        "Put quotes round a value that starts with `{{`, or has it inside `{…}` or `[…]`."
    } else if line.contains("${") {
        "Put quotes round a value with `${…}` inside `{…}` or `[…]`."
    } else if line.matches(": ").count() > 1 {
        "Put quotes round a value that holds `: `."
    } else {
        "Check the indentation and the quotes here and just above."
    }
}

/// A typing mistake in a line's indentation or after its key, which looks like valid YAML and is not.
#[derive(Clone, Copy)]
enum Typo {
    TabIndent,
    NonAsciiIndent,
    NoBreakSpaceAfterColon,
    FullWidthColon,
    NoSpaceAfterColon,
}

/// Where a typo is, relative to the line that the diagnostic points at.
#[derive(Clone, Copy)]
enum TypoLine {
    Same,
    Above,
}

impl Typo {
    fn find(line: &str) -> Option<Typo> {
        let indentation = &line[..line.len() - line.trim_start().len()];
        let after_key = line
            .trim_start()
            .trim_start_matches("- ")
            .trim_start_matches(|c: char| c.is_alphanumeric() || "_-".contains(c));
        if indentation.contains('\t') {
            Some(Typo::TabIndent)
        } else if !indentation.is_ascii() {
            Some(Typo::NonAsciiIndent)
        } else if after_key.starts_with(":\u{a0}") {
            Some(Typo::NoBreakSpaceAfterColon)
        } else if after_key.starts_with('：') {
            Some(Typo::FullWidthColon)
        } else if after_key.strip_prefix(':').is_some_and(|rest| rest.starts_with(|c: char| c != ' ')) {
            Some(Typo::NoSpaceAfterColon)
        } else {
            None
        }
    }

    fn help(self, position: TypoLine) -> String {
        let (line, colon) = match position {
            TypoLine::Same => ("This line", "the colon"),
            TypoLine::Above => ("The line above", "the colon on the line above"),
        };
        match self {
            Typo::TabIndent => format!("{line} is indented with a tab. Use spaces."),
            Typo::NonAsciiIndent => {
                format!("{line} is indented with full-width or no-break spaces. Use plain spaces.")
            }
            Typo::NoBreakSpaceAfterColon => {
                format!("{line} has a no-break space after its colon. Use a plain space.")
            }
            Typo::FullWidthColon => format!("{line} has a full-width colon (：). Use `:` and a space."),
            Typo::NoSpaceAfterColon => format!("Put a plain space after {colon}."),
        }
    }
}

/// The help for a name that is not among the `known` ones: the nearest match, or else the choices.
pub(crate) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        _ if name.contains(['，', '、', ',']) => "Write a list as `[a, b]`, with plain commas.".into(),
        Some(near) => format!("Did you mean `{near}`?"),
        None if known.is_empty() => "None is declared.".into(),
        None if known.len() > 30 => format!("There are {}, such as {}.", known.len(), listed(&known[..10])),
        None => format!("The choices are {}.", listed(known)),
    }
}

impl DiagnosticReport {
    /// The report for a file that cannot be read at all.
    pub(crate) fn unreadable(path: &Path, reason: impl fmt::Display) -> DiagnosticReport {
        let mut diagnostics = Diagnostics::new(path, String::new());
        let is_missing_cluster_file =
            !path.exists() && path.file_stem().is_some_and(|name| name != "test_cases");
        let help = if is_missing_cluster_file {
            Some("Name a cluster file with `-f`, or make one with `convoke init`.".into())
        } else {
            None
        };
        diagnostics.error(&KeyPath::default(), format!("cannot read {}: {reason}", path.display()), help);
        diagnostics.report(&Secrets::default())
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count()
    }
}

impl fmt::Display for DiagnosticReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut theme = GraphicalTheme::unicode_nocolor();
        theme.characters.error = "error:".into();
        theme.characters.warning = "warning:".into();
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
        for Diagnostic { severity, message, help, file, span, .. } in &self.diagnostics {
            let mut shown = MietteDiagnostic::new(message).with_severity(match severity {
                Severity::Error => miette::Severity::Error,
                Severity::Warning => miette::Severity::Warning,
            });
            shown.help.clone_from(help);
            // Only the first line of a span is underlined, and a very long line is not shown at all.
            let start = self.source.floor_char_boundary(span.start);
            let rest = self.source[start..].lines().next().unwrap_or_default();
            let before = self.source[..start].rsplit('\n').next().unwrap_or_default();
            if *span != (0..0) && !self.source.is_empty() && before.len() + rest.len() < 2_000 {
                shown = shown
                    .with_label(LabeledSpan::underline(start..start + rest.floor_char_boundary(span.len())));
            }
            let shown =
                miette::Report::new(shown).with_source_code(NamedSource::new(file, self.source.clone()));
            handler.render_report(f, shown.as_ref())?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl std::error::Error for DiagnosticReport {}
