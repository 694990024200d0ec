//! `mcp` and `toolbox`, which use and run MCP servers directly, without a model.

use crate::arguments::{self, McpCommand, ToolboxCommand};
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ErrorKind, ExitCode};
use crate::input;
use crate::output::{self, one_line};
use convoke_core::config::settings::{Builtin, KnowledgeSettings, Shell};
use convoke_core::config::tool::{Rule, ToolName};
use convoke_core::data::text::{listed, nearest};
use convoke_core::data::value;
use convoke_core::journal::pause::{Answer, Pause, Resume, fill};
use convoke_core::{FileRef, Millis};
use convoke_mcp::{CallOwner, Servers, ToolOutcome, ToolRequest};
use convoke_spec::{Cluster, LoadOptions, LoadPurpose};
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::time::Duration;

const LOGIN_WAIT: Duration = Duration::from_secs(600);
/// A server that asks more questions than this in one call is assumed to be looping.
const MAX_QUESTIONS: usize = 50;

pub(crate) async fn mcp(context: &CommandContext, command: McpCommand) -> CommandResult<ExitCode> {
    let cluster = context.load_cluster(None)?;
    let servers = convoke_runtime::mcp_servers(&cluster, &context.site().await?);
    let outcome = match command {
        McpCommand::Tools { server } => tools(context, &cluster, &servers, server).await,
        McpCommand::Serve => crate::commands::service::serve::serve_mcp(context, cluster).await,
        McpCommand::Call(request) => call(context, &cluster, &servers, request).await,
        McpCommand::Login { server, caller } => {
            login(context, &servers, require_server(&cluster, &server)?, &caller).await
        }
    };
    servers.close().await;
    outcome
}

fn require_server<'a>(cluster: &Cluster, server: &'a str) -> CommandResult<&'a str> {
    if cluster.servers.contains_key(server) {
        return Ok(server);
    }
    Err(CommandError::usage(format!(
        "there is no server `{server}`. The file has {}",
        listed(cluster.servers.keys())
    )))
}

async fn tools(
    context: &CommandContext,
    cluster: &Cluster,
    servers: &Servers,
    server: Option<String>,
) -> CommandResult<ExitCode> {
    let names = match &server {
        Some(server) => vec![require_server(cluster, server)?],
        None => cluster.servers.keys().map(String::as_str).collect(),
    };
    let mut found = Vec::new();
    let mut exit = ExitCode::Success;
    let account = context.account();
    for about in futures::future::join_all(names.iter().map(|name| servers.describe(name, &account))).await {
        match about {
            Ok(about) => found.push(about.tools),
            Err(why) if names.len() == 1 => return Err(CommandError::setup(why)),
            Err(why) => exit = output::report_error(CommandError::setup(why), false),
        }
    }
    let tools = found.iter().flat_map(|tools| tools.iter());
    if context.json {
        let tool = |tool: &convoke_core::config::tool::Tool| {
            json!({
                "server": tool.name.server,
                "name": tool.name.name,
                "offered_as": tool.offered,
                "rule": tool.rule,
                "description": tool.description,
                "parameters": tool.parameters,
            })
        };
        output::json(&tools.map(tool).collect::<Value>())?;
    } else {
        output::table(
            ["TOOL", "RULE", "DESCRIPTION"],
            tools.map(|tool| {
                [
                    one_line(&tool.name.to_string(), 100),
                    value::variant_name(&tool.rule),
                    one_line(&tool.description, 90),
                ]
            }),
        )?;
    }
    Ok(exit)
}

async fn call(
    context: &CommandContext,
    cluster: &Cluster,
    servers: &Servers,
    request: arguments::ToolCallArgs,
) -> CommandResult<ExitCode> {
    let name = &request.tool;
    let args = input::json(&request.args, "the arguments")?;
    // Names may contain dots, so each dot is tried as the separator.
    let mut splits = name
        .rmatch_indices('.')
        .map(|(dot, _)| ToolName { server: name[..dot].into(), name: name[dot + 1..].into() });
    let tool = splits.find(|tool| cluster.servers.contains_key(&tool.server));
    let tool = tool.ok_or_else(|| {
        CommandError::usage(format!(
            "`{name}` is not server.tool. The file's servers: {}",
            listed(cluster.servers.keys())
        ))
    })?;
    let tools = servers.describe(&tool.server, &context.account()).await.map_err(CommandError::setup)?.tools;
    let Some(found) = tools.iter().find(|candidate| candidate.name == tool) else {
        let near = nearest(&tool.name, tools.iter().map(|tool| tool.name.name.as_str()))
            .map(|near| format!(" Did you mean `{near}`?"));
        return Err(CommandError::usage(format!(
            "there is no tool {tool}.{} `convoke mcp tools` lists them",
            near.unwrap_or_default()
        )));
    };
    if found.rule == Rule::Deny {
        return Err(CommandError::refused(format!("{tool} is denied by a rule")));
    }
    if let Err(fault) = found.parameters.check_arguments(&args)
        && !request.no_check
    {
        return Err(CommandError::usage(format!("the arguments for {tool} are wrong: {fault}")));
    }
    let party = CallOwner::outside_runs(&context.account());
    let on_progress = |text: String| output::note(&cluster.secrets.mask(text));
    let mut resume = None;
    let mut answered_count = 0;
    let (value, blobs) = loop {
        let tool_call = ToolRequest {
            owner: &party,
            tool: &tool,
            args: &args,
            resume: resume.as_ref(),
            bounds: None,
            origin: None,
            on_progress: &on_progress,
        };
        let outcome = servers.call(tool_call).await.outcome;
        match outcome {
            ToolOutcome::Value { value, blobs, .. } => break (value, blobs),
            ToolOutcome::Paused(pause) => {
                resume = Some(answer_questions(pause, &request.answer, &mut answered_count)?)
            }
            ToolOutcome::Error(why) | ToolOutcome::ServerFault(why) | ToolOutcome::Lost(why) => {
                return Err(CommandError::new(ErrorKind::Tool, why));
            }
            ToolOutcome::ConnectionGone => {
                return Err(CommandError::setup("the server went away while it waited for an answer"));
            }
        }
    };
    if let Some(folder) = &request.out {
        let files = FileRef::within(&value);
        for file in &files {
            if let Some((_, bytes)) = blobs.iter().find(|(hash, _)| *hash == file.file) {
                output::write_file(&folder.join(&file.name), bytes)?;
            }
        }
    }
    if context.json {
        output::json(&value)?;
    } else {
        output::value(&value)?;
    }
    Ok(ExitCode::Success)
}

/// Answers a server's questions from the `--answer` flags. The last answer is reused for any further questions.
fn answer_questions(
    Pause { held, questions, state }: Pause,
    answers: &[String],
    answered_count: &mut usize,
) -> CommandResult<Resume> {
    let mut resume = Resume { held, state, answers: Default::default() };
    for (key, question) in questions {
        let answer = if *answered_count < MAX_QUESTIONS {
            answers.get(*answered_count).or(answers.last())
        } else {
            None
        };
        let Some(answer) = answer else {
            let form = question
                .form
                .map(|form| format!("\nIts form: {}", form.json()["properties"]))
                .unwrap_or_default();
            return Err(CommandError::new(
                ErrorKind::Question,
                format!("the server asks: {}{form}\nCall again with `--answer`", question.message),
            ));
        };
        *answered_count += 1;
        let content = question
            .form
            .map(|form| fill(&form, Some(&answer.as_str().into())))
            .transpose()
            .map_err(CommandError::usage)?;
        resume.answers.insert(key, Answer::Accepted(content));
    }
    Ok(resume)
}

async fn login(
    context: &CommandContext,
    servers: &Servers,
    server: &str,
    caller: &str,
) -> CommandResult<ExitCode> {
    let account = convoke_core::account(caller, context.user.as_deref());
    let login = servers.begin_login(server, &account).await.map_err(CommandError::setup)?;
    output::note(&format!("Open this page to log in:\n\n  {}\n", login.url()));
    let has_terminal = std::io::stdin().is_terminal();
    let default_browser = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    match std::env::var("BROWSER") {
        Ok(browser) => open_in_browser(&browser, login.url()),
        Err(_) if has_terminal => open_in_browser(default_browser, login.url()),
        Err(_) => {}
    }
    let (sender, line) = tokio::sync::oneshot::channel();
    if has_terminal {
        output::note("If the browser is on another machine, paste here the address that it ends at.");
        std::thread::spawn(|| {
            std::io::stdin()
                .lines()
                .map_while(Result::ok)
                .find(|line| line.contains("://"))
                .map(|line| sender.send(line))
        });
    } else {
        // Without a terminal nothing can be pasted, so the login waits only for the browser.
        drop(sender);
    }
    let pasted = async {
        match line.await {
            Ok(line) => line,
            Err(_) => std::future::pending().await,
        }
    };
    tokio::time::timeout(LOGIN_WAIT, login.finish(pasted))
        .await
        .map_err(|_| CommandError::setup("nobody logged in within ten minutes"))?
        .map_err(CommandError::setup)?;
    output::note(&format!("Logged in to `{server}`."));
    if context.json {
        output::json(&json!({"server": server, "caller": caller}))?;
    }
    Ok(ExitCode::Success)
}

/// `browser` is a program, which may be followed by arguments.
fn open_in_browser(browser: &str, url: &str) {
    let mut words = browser.split_whitespace();
    let spawned = Command::new(words.next().unwrap_or_default())
        .args(words)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    // The address has been printed, so the user can still open it by hand.
    if let Err(error) = spawned {
        tracing::debug!(%error, "cannot start the browser");
    }
}

pub(crate) async fn toolbox(context: &CommandContext, server: ToolboxCommand) -> CommandResult<ExitCode> {
    let mut secrets = Default::default();
    let (builtin, timeout) = match server {
        ToolboxCommand::Knowledge { root, embeddings } => {
            let options = LoadOptions { embeddings, purpose: LoadPurpose::Skills, ..LoadOptions::default() };
            let cluster = context.load_cluster_with(&options)?;
            secrets = cluster.secrets;
            (
                Builtin::Knowledge(Box::new(KnowledgeSettings {
                    root,
                    embeddings: cluster.knowledge_embeddings,
                })),
                Millis(0),
            )
        }
        ToolboxCommand::Files { root, write } => (Builtin::Files { root: Some(root), write }, Millis(0)),
        ToolboxCommand::Sql { url, max_rows, call_timeout } => (
            Builtin::Sql { url: Some(url.trim_start_matches("sqlite://").into()), max_rows },
            call_timeout.timeout,
        ),
        ToolboxCommand::Web { allow, max_bytes, call_timeout } => {
            (Builtin::Web { allow, max_bytes }, call_timeout.timeout)
        }
        ToolboxCommand::Shell { root, read, network, unconfined, call_timeout } => (
            Builtin::Shell(Shell { root: Some(root), read, env: Default::default(), network, unconfined }),
            call_timeout.timeout,
        ),
    };
    let protected = convoke_toolbox::ProtectedPaths {
        private: context.existing_store_folder().into_iter().collect(),
        ..Default::default()
    };
    let setup = convoke_toolbox::ServerSetup {
        name: String::new(),
        timeout: timeout.into(),
        protected,
        environment: Default::default(),
        // Another host starts this in any folder, so it creates none there.
        data_folder: context
            .existing_store_folder()
            .or_else(cache_folder)
            .unwrap_or_else(|| ".convoke".into()),
        secrets,
    };
    convoke_toolbox::serve_on_stdio(&builtin, setup)
        .await
        .map_err(|why| CommandError::setup(format!("the server {why}")))?;
    Ok(ExitCode::Success)
}

fn cache_folder() -> Option<std::path::PathBuf> {
    std::env::var_os("CONVOKE_CACHE").map(Into::into).or_else(|| Some(dirs::cache_dir()?.join("convoke")))
}
