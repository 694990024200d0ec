//! `eval`, which runs test cases against the cluster. `skill test` shares its [`EvalSession`].

mod add;
mod baseline;
mod comparison;
mod page;
mod report;
mod session;

use crate::arguments::{EvalArgs, EvalCommand};
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use baseline::Baseline;
use convoke_skills::SkillFolder;
use convoke_spec::LoadOptions;
use convoke_spec::cases::{self, EvalSuite};
use std::path::Path;

pub(crate) use report::EvalVariant;
pub(crate) use session::EvalSession;

pub(crate) async fn eval(context: &CommandContext, args: EvalArgs) -> CommandResult<ExitCode> {
    let EvalArgs { command, cases: mut files, against, flags } = args;
    if let Some(EvalCommand::Add(args)) = command {
        return add::add(context, args).await;
    }
    if files.is_empty() {
        files.push(context.file.with_file_name(cases::CASES_FILE));
    }
    let suites = files.iter().map(|path| read_suite(path)).collect::<CommandResult<Vec<_>>>()?;
    let baseline = against.map(|name| Baseline::find(context, name)).transpose()?;
    let mut session = EvalSession::open(context, &flags).await?;
    for (path, suite) in files.iter().zip(&suites) {
        let name = path.display().to_string();
        for model in session.models() {
            let options = LoadOptions { model: model.clone(), ..LoadOptions::default() };
            match &baseline {
                Some(baseline) => session.compare(&name, suite, baseline, &options).await?,
                None => {
                    session
                        .run_suite(&name, suite, EvalVariant { model, version: None }, &options, |_| None)
                        .await?
                }
            }
        }
    }
    session.finish().await
}

/// The folder of a file, also of one that is named without any.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn read_suite(path: &Path) -> CommandResult<EvalSuite> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    EvalSuite::read(&SkillFolder::Folder(folder_of(path).into()), &name, None)
        .map_err(CommandError::InvalidFile)
}
