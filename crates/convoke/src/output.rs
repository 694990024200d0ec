//! Writes a command's output: results to stdout, notes and errors to stderr, and files to disk.
//!
//! Text from users, models and tools has its control characters neutralised here, so that it can never move the
//! cursor, recolour the screen or reorder what a person is asked to approve.

use crate::exit::{CommandError, CommandResult, ExitCode};
use console::{Alignment, measure_text_width, pad_str};
use convoke_core::data::text::{clip, escape_controls};
pub(crate) use convoke_core::data::value::to_pretty_text;
use convoke_spec::{DiagnosticReport, Severity};
use serde::Serialize;
use serde_json::{Value, json};
use std::fs;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// Shortens text to at most `chars` characters on one line.
pub(crate) fn one_line(text: &str, chars: usize) -> String {
    escape_controls(&clip(text.trim(), chars)).replace(['\n', '\t'], " ")
}

/// A closed pipe is not an error, because a reader such as `head` may stop early.
fn write_stdout(text: &str) -> CommandResult<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(CommandError::setup(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line of the result on stdout.
pub(crate) fn line(text: &str) -> CommandResult<()> {
    write_stdout(&escape_controls(text))
}

/// Prints a message for the user on stderr.
pub(crate) fn note(text: &str) {
    // If stderr cannot be written, there is nowhere left to report that.
    writeln!(io::stderr(), "{}", escape_controls(text)).ok();
}

/// Prints JSON on stdout, indented if that is a terminal.
pub(crate) fn json(value: &impl Serialize) -> CommandResult<()> {
    let text = if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    line(&text.map_err(CommandError::setup)?)
}

/// Prints the output of a run or tool. A program that reads it through a pipe gets the text unaltered.
pub(crate) fn value(value: &Value) -> CommandResult<()> {
    if io::stdout().is_terminal() {
        line(&to_pretty_text(value))
    } else {
        write_stdout(&to_pretty_text(value))
    }
}

/// Aligns rows into columns, allowing for wide characters. No cell may contain a line break.
pub(crate) fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let row = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .take(N - 1)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None).into_owned() + "  ");
        (cells.collect::<String>() + &row[N - 1]).trim_end().to_owned()
    };
    rows.iter().map(row).collect()
}

pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> CommandResult<()> {
    let mut all_rows = vec![headings.map(String::from)];
    all_rows.extend(rows);
    line(&columns(&all_rows).join("\n"))
}

/// Formats a count with its noun, such as "1 run" or "2 runs".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Prints an error on stderr, and also as JSON on stdout if `as_json` is set. Returns the exit code for it.
pub(crate) fn report_error(error: CommandError, as_json: bool) -> ExitCode {
    let (exit_code, body) = match error {
        CommandError::Message { kind, message } => {
            note(&format!("error: {message}"));
            (kind.exit_code(), json!({"error": {"kind": kind, "message": message}}))
        }
        CommandError::InvalidFile(report) => {
            let counts = diagnostic_counts(&report);
            note(&format!("{report}{counts}"));
            let body = json!({
                "error": {"kind": "file", "message": counts},
                "ok": false,
                "diagnostics": report.diagnostics,
            });
            (ExitCode::Usage, body)
        }
    };
    if as_json {
        // The error is already on stderr, and a failure to repeat it must not change the exit code.
        json(&body).ok();
    }
    exit_code
}

fn diagnostic_counts(report: &DiagnosticReport) -> String {
    let errors = counted(report.count(Severity::Error), "error");
    let warnings = counted(report.count(Severity::Warning), "warning");
    format!("{errors}, {warnings}")
}

/// Writes a file, creating its folder if necessary.
pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> CommandResult<()> {
    let cannot_write =
        |error: io::Error| CommandError::setup(format!("cannot write {}: {error}", path.display()));
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(cannot_write)?;
    }
    fs::write(path, bytes).map_err(cannot_write)
}

/// Writes a file, and tells the user where it is.
pub(crate) fn write_file_and_note(path: &Path, bytes: &[u8]) -> CommandResult<()> {
    write_file(path, bytes)?;
    note(&format!("Wrote {}", path.display()));
    Ok(())
}

/// Writes all the files and returns their paths. If any of them exists, it writes none and fails with `advice`.
pub(crate) fn write_new_files(files: &[(PathBuf, &[u8])], advice: &str) -> CommandResult<Vec<String>> {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(CommandError::refused(format!(
            "{} already exists, so nothing was written. {advice}",
            path.display()
        )));
    }
    for (path, bytes) in files {
        write_file(path, bytes)?;
    }
    Ok(files.iter().map(|(path, _)| path.strip_prefix(".").unwrap_or(path).display().to_string()).collect())
}
