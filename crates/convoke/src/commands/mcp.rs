//! `mcp` and `toolbox`: servers without a model.

use crate::arguments::{self, Mcp, Toolbox};
use crate::exit::{Exit, Outcome, Trouble};
use crate::input;
use crate::output::{self, brief};
use crate::place::{CALLER, Place};
use convoke_core::pause::{Answer, Pause, Resume, fill};
use convoke_core::settings::{Builtin, Shell};
use convoke_core::text::{listed, nearest};
use convoke_core::tool::{Rule, ToolName};
use convoke_core::{File, Millis, value};
use convoke_mcp::{Call, Outcome as Reply, Party, Servers, Surroundings};
use convoke_spec::Cluster;
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::time::Duration;

const LOGIN_WAIT: Duration = Duration::from_secs(600);
/// A server that keeps asking is not going to finish.
const QUESTIONS: usize = 50;

pub(crate) async fn mcp(place: &Place, command: Mcp) -> Outcome<Exit> {
    let cluster = place.cluster(None)?;
    let servers = convoke_runtime::servers(&cluster, &place.site().await?);
    let outcome = match command {
        Mcp::Tools { server } => tools(place, &cluster, &servers, server).await,
        Mcp::Serve => super::serve::on_stdio(place, cluster).await,
        Mcp::Call(request) => call(place, &cluster, &servers, request).await,
        Mcp::Login { server, caller } => login(place, &servers, known(&cluster, &server)?, &caller).await,
    };
    servers.close().await;
    outcome
}

fn known<'a>(cluster: &Cluster, server: &'a str) -> Outcome<&'a str> {
    let unknown = || {
        Trouble::usage(format!(
            "there is no server `{server}`. The file has {}",
            listed(cluster.servers.keys())
        ))
    };
    cluster.servers.contains_key(server).then_some(server).ok_or_else(unknown)
}

async fn tools(place: &Place, cluster: &Cluster, servers: &Servers, server: Option<String>) -> Outcome<Exit> {
    let names = match &server {
        Some(server) => vec![known(cluster, server)?],
        None => cluster.servers.keys().map(String::as_str).collect(),
    };
    let (mut found, mut exit) = (Vec::new(), Exit::Done);
    for about in futures::future::join_all(names.iter().map(|name| servers.about(name, CALLER))).await {
        match about {
            Ok(about) => found.push(about.tools),
            Err(why) if names.len() == 1 => return Err(Trouble::failed(why)),
            Err(why) => exit = Trouble::failed(why).report(false),
        }
    }
    let tools = found.iter().flat_map(|tools| tools.iter());
    if place.json {
        let tool = |tool: &convoke_core::tool::Tool| {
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
                [brief(&tool.name.to_string(), 100), value::word(&tool.rule), brief(&tool.description, 90)]
            }),
        )?;
    }
    Ok(exit)
}

async fn call(
    place: &Place,
    cluster: &Cluster,
    servers: &Servers,
    request: arguments::Call,
) -> Outcome<Exit> {
    let (name, answers, out) = (&request.tool, &request.answer, request.out.as_deref());
    let args = input::json(&input::text(&request.args)?, "the arguments")?;
    let mut splits = name
        .rmatch_indices('.')
        .map(|(dot, _)| ToolName { server: name[..dot].into(), name: name[dot + 1..].into() });
    let tool = splits.find(|tool| cluster.servers.contains_key(&tool.server));
    let tool = tool.ok_or_else(|| {
        Trouble::usage(format!(
            "`{name}` is not server.tool. The file's servers: {}",
            listed(cluster.servers.keys())
        ))
    })?;
    let tools = servers.about(&tool.server, CALLER).await.map_err(Trouble::failed)?.tools;
    let Some(found) = tools.iter().find(|known| known.name == tool) else {
        let near = nearest(&tool.name, tools.iter().map(|tool| tool.name.name.as_str()))
            .map(|near| format!(" Did you mean `{near}`?"));
        return Err(Trouble::usage(format!(
            "there is no tool {tool}.{} `convoke mcp tools` lists them",
            near.unwrap_or_default()
        )));
    };
    if found.rule == Rule::Deny {
        return Err(Trouble::refused(format!("{tool} is denied by a rule")));
    }
    found
        .parameters
        .check_arguments(&args)
        .or_else(|fault| if request.no_check { Ok(()) } else { Err(fault) })
        .map_err(|fault| Trouble::usage(format!("the arguments for {tool} are wrong: {fault}")))?;
    let (party, mut resume, mut asked) = (Party { caller: CALLER.into(), ..Party::default() }, None, 0);
    let on_progress = |text: String| output::note(&cluster.secrets.mask(text));
    let (value, blobs) = loop {
        match servers
            .call(Call {
                party: &party,
                tool: &tool,
                args: &args,
                resume: resume.as_ref(),
                bounds: None,
                origin: None,
                on_progress: &on_progress,
            })
            .await
        {
            Reply::Value { value, blobs, .. } => break (value, blobs),
            Reply::Paused(pause) => resume = Some(answered(pause, answers, &mut asked)?),
            Reply::Error(why) | Reply::Fault(why) | Reply::Lost(why) => {
                return Err(Trouble::Message(Exit::Failed, "tool", why));
            }
            Reply::Gone => return Err(Trouble::failed("the server went away while it waited for an answer")),
        }
    };
    for (file, folder) in File::within(&value).iter().filter_map(|file| Some((file, out?))) {
        let (path, bytes) = (
            folder.join(&file.name),
            blobs.iter().find(|(hash, _)| *hash == file.file).map(|(_, bytes)| bytes),
        );
        let written = bytes.map_or(Ok(()), |bytes| {
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, bytes))
        });
        written.map_err(|error| Trouble::failed(format!("cannot write {}: {error}", path.display())))?;
    }
    if place.json { output::json(&value) } else { output::result(&value) }?;
    Ok(Exit::Done)
}

fn answered(Pause { held, questions, state }: Pause, given: &[String], asked: &mut usize) -> Outcome<Resume> {
    let mut resume = Resume { held, state, answers: Default::default() };
    for (key, question) in questions {
        let Some(answer) = given.get(*asked).or(given.last()).filter(|_| *asked < QUESTIONS) else {
            let form = question
                .form
                .map(|form| format!("\nIts form: {}", form.json()["properties"]))
                .unwrap_or_default();
            return Err(Trouble::Message(
                Exit::Waiting,
                "question",
                format!("the server asks: {}{form}\nCall again with `--answer`", question.message),
            ));
        };
        *asked += 1;
        let content = question
            .form
            .map(|form| fill(&form, Some(&answer.as_str().into())))
            .transpose()
            .map_err(Trouble::usage)?;
        resume.answers.insert(key, Answer::Accepted(content));
    }
    Ok(resume)
}

async fn login(place: &Place, servers: &Servers, server: &str, caller: &str) -> Outcome<Exit> {
    let login = servers.login(server, caller).await.map_err(Trouble::failed)?;
    output::note(&format!("Open this page to log in:\n\n  {}\n", login.url()));
    let attended = std::io::stdin().is_terminal();
    let usual = attended.then(|| if cfg!(target_os = "macos") { "open" } else { "xdg-open" }.to_owned());
    if let Some(browser) = std::env::var("BROWSER").ok().or(usual) {
        let mut words = browser.split_whitespace();
        // If no browser opens, the person still has the address.
        drop(
            Command::new(words.next().unwrap_or_default())
                .args(words)
                .arg(login.url())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn(),
        );
    }
    let (sender, line) = tokio::sync::oneshot::channel();
    if attended {
        output::note("If the browser is on another machine, paste here the address that it ends at.");
        std::thread::spawn(|| {
            std::io::stdin()
                .lines()
                .map_while(Result::ok)
                .find(|line| line.contains("://"))
                .map(|line| sender.send(line))
        });
    } else {
        drop(sender);
    }
    let pasted = async {
        match line.await {
            Ok(line) => line,
            Err(_) => std::future::pending().await,
        }
    };
    let finished = tokio::time::timeout(LOGIN_WAIT, login.finish(pasted)).await;
    finished
        .unwrap_or_else(|_| Err("nobody logged in within ten minutes".into()))
        .map_err(Trouble::failed)?;
    output::note(&format!("Logged in to `{server}`."));
    if place.json {
        output::json(&json!({"server": server, "caller": caller}))?;
    }
    Ok(Exit::Done)
}

pub(crate) async fn toolbox(place: &Place, server: Toolbox) -> Outcome<Exit> {
    let (builtin, timeout) = match server {
        Toolbox::Files { root, write } => (Builtin::Files { root, write }, Millis(0)),
        Toolbox::Sql { url, max_rows, patience } => {
            (Builtin::Sql { url: url.trim_start_matches("sqlite://").into(), max_rows }, patience.timeout)
        }
        Toolbox::Web { allow, max_bytes, patience } => (Builtin::Web { allow, max_bytes }, patience.timeout),
        Toolbox::Shell { root, read, network, unconfined, patience } => (
            Builtin::Shell(Shell { root, read, env: Default::default(), network, unconfined }),
            patience.timeout,
        ),
    };
    let surroundings =
        Surroundings { private: place.existing_store().into_iter().collect(), ..Surroundings::default() };
    convoke_mcp::serve_on_stdio(&builtin, timeout.into(), &surroundings)
        .await
        .map_err(|why| Trouble::failed(format!("the server {why}")))?;
    Ok(Exit::Done)
}
