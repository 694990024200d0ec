//! `show --graph`, which prints a run's steps as a Mermaid flowchart.

use crate::context::CommandContext;
use crate::exit::{CommandResult, ExitCode};
use crate::output;
use convoke_analysis::outline;
use convoke_core::State;
use std::collections::HashMap;

/// Models choose the names of steps, so every character that Mermaid could read as syntax is escaped.
fn escape(text: &str) -> String {
    let escape_char = |c: char| {
        if c.is_alphanumeric() || " _-.".contains(c) { c.to_string() } else { format!("#{};", c as u32) }
    };
    text.chars().map(escape_char).collect()
}

fn format_node(id: &str, title: &str, subtitle: &str, state: State) -> String {
    format!("  {id}[\"{}<br>{}\"]:::{state}", escape(title), escape(subtitle))
}

/// A `for_each` step is drawn as one node, without the steps inside its items.
pub(crate) async fn graph(context: &CommandContext, run: &str) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.find(run).await?;
    let tasks = store.tasks(&run).await?;
    let (definitions, _) = store.definitions_of_run(&run).await?;
    let mut lines = vec!["flowchart LR".to_owned()];
    // The id of the node that stands for each task.
    let mut nodes = HashMap::new();
    for (number, task) in tasks.iter().enumerate() {
        if task.id.is_root() {
            lines.push(format_node("main", &task.agent, task.state.as_str(), task.state));
            nodes.insert(task.id.clone(), "main".to_owned());
        }
        let Some(parent) = nodes.get(&task.id).cloned() else { continue };
        let steps = outline::steps(store, &run, &definitions, task, &tasks).await?;
        let ids: HashMap<_, _> = steps
            .iter()
            .enumerate()
            .map(|(position, step)| (&step.id, format!("t{number}s{position}")))
            .collect();
        for step in &steps {
            let id = &ids[&step.id];
            let count = if step.tasks.len() > 1 { format!(" x{}", step.tasks.len()) } else { String::new() };
            let title = format!("{}{count}", step.id);
            let subtitle = format!("{} - {}", step.agent, step.state);
            lines.push(format_node(id, &title, &subtitle, step.state));
            lines.extend(step.needs.iter().filter_map(|need| Some(format!("  {} --> {id}", ids.get(need)?))));
            if step.needs.is_empty() {
                lines.push(format!("  {parent} -.-> {id}"));
            }
            if let [only] = &step.tasks[..] {
                nodes.insert(only.clone(), id.clone());
            }
        }
    }
    lines.extend(
        [("completed", "2e7d32"), ("failed", "c62828"), ("input_required", "b26a00")]
            .map(|(state, colour)| format!("  classDef {state} stroke:#{colour},stroke-width:2px")),
    );
    if context.json {
        output::json(&serde_json::json!({"run": run, "mermaid": lines.join("\n")}))?;
    } else {
        output::line(&lines.join("\n"))?;
    }
    Ok(ExitCode::Success)
}
