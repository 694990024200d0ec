//! `init`, which copies an example cluster into a folder. It never overwrites a file.

use crate::context::{CommandContext, shell_flag};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{examples, output};
use convoke_core::data::text::listed;
use std::path::Path;

pub(crate) fn init(context: &CommandContext, example: &str, folder: &Path) -> CommandResult<ExitCode> {
    let mut files = Vec::new();
    for file in examples::files().filter(|file| file.example.eq_ignore_ascii_case(example.trim())) {
        let path = folder.join(file.path);
        // A project that the example is added to keeps its own README.
        if file.path == "README.md" && path.exists() {
            continue;
        }
        files.push((path, file.bytes));
    }
    if files.is_empty() {
        return Err(CommandError::usage(format!(
            "there is no example `{example}`. There are {}. A folder goes after the example's name",
            listed(examples::names())
        )));
    }
    let paths = output::write_new_files(&files, &format!("Name another folder: convoke init {example} DIR"))?;
    if context.json {
        output::json(&serde_json::json!({"example": example, "files": paths}))?;
    } else {
        output::line(&paths.join("\n"))?;
        let here = if folder == Path::new(".") { String::new() } else { shell_flag("-f", Some(folder)) };
        // An example with a README may need a service, a stronger model or an input of its own shape.
        output::note(&match paths.iter().find(|path| path.ends_with("README.md")) {
            Some(readme) => format!("\nNext: {readme} says how to run it."),
            None => format!("\nNext: convoke check{here}\n      convoke run{here} \"YOUR REQUEST\""),
        });
    }
    Ok(ExitCode::Success)
}
