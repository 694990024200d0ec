//! `stats`, which prints tables of tokens, cost, time and tool use.

use crate::context::CommandContext;
use crate::display::local_time;
use crate::exit::{CommandResult, ExitCode};
use crate::output::{self, counted, one_line};
use convoke_analysis::stats::{PromptSizes, Stats, Totals, compute_stats};
use convoke_core::data::text::listed;
use convoke_core::{Millis, Time};
use indicatif::HumanCount;
use std::collections::BTreeMap;

pub(crate) async fn stats(
    context: &CommandContext,
    run: Option<String>,
    since: Time,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let (only, range) = match run {
        Some(run) => (Some(store.find(&run).await?), String::new()),
        None => (None, format!(" since {}", local_time(since))),
    };
    // The cluster file supplies only the models' context sizes, so one that does not load is no error.
    let stats = compute_stats(&context.load_cluster(None).unwrap_or_default(), store, since, only).await?;
    if context.json {
        output::json(&stats)?;
    } else {
        output::line(&format!("{}{range}", counted(stats.runs, "run")))?;
        print(&stats)?;
    }
    Ok(ExitCode::Success)
}

fn print_tallies([name, count]: [&str; 2], tallies: &BTreeMap<String, Totals>) -> CommandResult<()> {
    let mut rows: Vec<_> = tallies.iter().collect();
    rows.sort_by_key(|(_, tally)| {
        std::cmp::Reverse((tally.usage.input_tokens.saturating_add(tally.usage.output_tokens), tally.ms))
    });
    let row = |(name, tally): (&String, &Totals)| {
        let [count, input, output, failures, rejected] = [
            tally.count,
            tally.usage.input_tokens,
            tally.usage.output_tokens,
            tally.failures,
            tally.rejected_reviews,
        ]
        .map(|count| HumanCount(count).to_string());
        [
            one_line(name, 60),
            count,
            input,
            output,
            tally.usage.shown_cost().unwrap_or("-".into()),
            Millis(tally.ms).to_string(),
            failures,
            rejected,
        ]
    };
    print_section(
        [name, count, "TOKENS IN", "OUT", "COST", "TIME", "FAILED", "SENT BACK"],
        rows.into_iter().map(row),
    )
}

/// Prints a table after an empty line, or nothing if there are no rows.
fn print_section<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> CommandResult<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    output::line("")?;
    output::table(headings, rows)
}

fn print(stats: &Stats) -> CommandResult<()> {
    print_tallies(["AGENT", "TASKS"], &stats.agents)?;
    print_tallies(["MODEL", "CALLS"], &stats.models)?;
    print_tallies(["SKILL", "TASKS"], &stats.skills)?;
    print_tallies(["TOOL", "CALLS"], &stats.tools)?;
    let shares = stats.prompts.iter().filter(|(_, shares)| shares.tokens > 0).map(
        |(agent, PromptSizes { measured, tokens, tool_descriptions, skill_descriptions })| {
            let share = |part: u64| format!("{}%", 100 * part / tokens);
            [
                agent.clone(),
                HumanCount(tokens / measured).to_string(),
                share(*tool_descriptions),
                share(*skill_descriptions),
            ]
        },
    );
    print_section(["AGENT", "TOKENS A PROMPT", "TOOL DESCRIPTIONS", "SKILL DESCRIPTIONS"], shares)?;
    print_section(
        ["AGENT", "TOOLS NEVER USED"],
        stats.unused_tools.iter().map(|(agent, tools)| [agent.clone(), one_line(&listed(tools), 2_000)]),
    )?;
    let wrong = stats.wrong_calls.iter().map(|wrong| {
        let example = wrong
            .examples
            .first()
            .map(|example| format!("{} → {}", one_line(&example.args, 80), one_line(&example.message, 120)));
        [
            wrong.agent.clone(),
            one_line(&wrong.tool, 60),
            wrong.why.clone(),
            wrong.count.to_string(),
            example.unwrap_or_default(),
        ]
    });
    print_section(["AGENT", "WRONG CALL TO", "WHY", "TIMES", "EXAMPLE"], wrong)
}
