//! The command line, task loop and self-measurement of a compiled peer. `peers/tasks.py` does the same for Python.

use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;

pub const INSTRUCTIONS: &str = "You are a helpful assistant.";

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(clap::Parser)]
pub struct Arguments {
    #[arg(long)]
    pub base_url: String,
    #[arg(long)]
    pub db: String,
    /// Node's arguments for the MCP server.
    #[arg(long, num_args = 1..)]
    pub tools: Vec<String>,
    #[arg(long)]
    tasks: usize,
    #[arg(long = "loop")]
    turns: usize,
    /// The tasks run one after another, so this must be 1.
    #[arg(long, value_parser = ["1"])]
    at_once: String,
    #[arg(long)]
    warm_up: bool,
}

fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Runs the tasks, and prints one line of JSON. `run` takes a task's id and prompt, and returns its answer.
pub async fn measure(
    arguments: &Arguments,
    mut run: impl AsyncFnMut(&str, &str) -> Result<String>,
) -> Result<()> {
    if arguments.warm_up {
        run("warm-up", "LOOP 1").await?;
    }
    let began = seconds(ClockId::Monotonic);
    let cpu_before = seconds(ClockId::ProcessCPUTime);
    let mut answers = BTreeMap::<String, usize>::new();
    for number in 0..arguments.tasks {
        let answer = run(&format!("task-{number}"), &format!("LOOP {}", arguments.turns)).await?;
        *answers.entry(answer).or_default() += 1;
    }
    let ended = seconds(ClockId::Monotonic);
    let cpu = seconds(ClockId::ProcessCPUTime) - cpu_before;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    let peak_kib: f64 = peak.ok_or("Linux gave no peak memory")?.parse()?;
    let report = serde_json::json!({
        "answers": answers, "began": began, "ended": ended, "cpu_s": cpu, "peak_mib": peak_kib / 1024.0,
    });
    println!("{report}");
    Ok(())
}
