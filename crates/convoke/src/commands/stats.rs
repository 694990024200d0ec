//! `stats`.

use crate::display::local_time;
use crate::exit::{Exit, Outcome};
use crate::output::{self, brief, counted};
use crate::place::Place;
use convoke_core::text::listed;
use convoke_core::{Millis, Time};
use convoke_runtime::stats::{Shares, Stats, Tally, gather};
use indicatif::HumanCount;
use std::collections::BTreeMap;

pub(crate) async fn stats(place: &Place, run: Option<String>, since: Time) -> Outcome<Exit> {
    let store = place.store().await?;
    let (only, range) = match run {
        Some(run) => (Some(store.find(&run).await?), String::new()),
        None => (None, format!(" since {}", local_time(since))),
    };
    // The file gives only the models' context sizes, so the store alone will do.
    let stats = gather(&place.cluster(None).unwrap_or_default(), store, since, only).await?;
    if place.json {
        output::json(&stats)?;
    } else {
        output::line(&format!("{}{range}", counted(stats.runs, "run")))?;
        print(&stats)?;
    }
    Ok(Exit::Done)
}

fn tallies([name, count]: [&str; 2], tallies: &BTreeMap<String, Tally>) -> Outcome<()> {
    let mut rows: Vec<_> = tallies.iter().collect();
    rows.sort_by_key(|(_, tally)| {
        std::cmp::Reverse((tally.usage.input_tokens.saturating_add(tally.usage.output_tokens), tally.ms))
    });
    let row = |(name, tally): (&String, &Tally)| {
        let [count, input, output, failures, rejected] = [
            tally.count,
            tally.usage.input_tokens,
            tally.usage.output_tokens,
            tally.failures,
            tally.rejected_reviews,
        ]
        .map(|count| HumanCount(count).to_string());
        [
            brief(name, 60),
            count,
            input,
            output,
            tally.usage.shown_cost().unwrap_or("-".into()),
            Millis(tally.ms).to_string(),
            failures,
            rejected,
        ]
    };
    section(
        [name, count, "TOKENS IN", "OUT", "COST", "TIME", "FAILED", "SENT BACK"],
        rows.into_iter().map(row),
    )
}

fn section<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Outcome<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() { Ok(()) } else { output::line("").and_then(|()| output::table(heads, rows)) }
}

fn print(stats: &Stats) -> Outcome<()> {
    tallies(["AGENT", "TASKS"], &stats.agents)?;
    tallies(["MODEL", "CALLS"], &stats.models)?;
    tallies(["SKILL", "TASKS"], &stats.skills)?;
    tallies(["TOOL", "CALLS"], &stats.tools)?;
    let shares = stats.prompts.iter().filter(|(_, shares)| shares.tokens > 0).map(
        |(agent, Shares { measured, tokens, tool_descriptions, skill_descriptions })| {
            let share = |part: u64| format!("{}%", 100 * part / tokens);
            [
                agent.clone(),
                HumanCount(tokens / measured).to_string(),
                share(*tool_descriptions),
                share(*skill_descriptions),
            ]
        },
    );
    section(["AGENT", "TOKENS A PROMPT", "TOOL DESCRIPTIONS", "SKILL DESCRIPTIONS"], shares)?;
    section(
        ["AGENT", "TOOLS NEVER USED"],
        stats.unused_tools.iter().map(|(agent, tools)| [agent.clone(), brief(&listed(tools), 2_000)]),
    )?;
    let wrong = stats.wrong_calls.iter().map(|wrong| {
        let example = wrong
            .examples
            .first()
            .map(|example| format!("{} → {}", brief(&example.args, 80), brief(&example.message, 120)));
        [
            wrong.agent.clone(),
            brief(&wrong.tool, 60),
            wrong.why.clone(),
            wrong.count.to_string(),
            example.unwrap_or_default(),
        ]
    });
    section(["AGENT", "WRONG CALL TO", "WHY", "TIMES", "EXAMPLE"], wrong)
}
