//! Measures the embedded model: `cargo run --release -p convoke-local --example speed [REPOSITORY_OR_FOLDER]`.

use convoke_local::{ChatRequest, DEFAULT_MODEL, Error, LocalModel, ModelSource, Turn};
use std::time::Instant;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or_else(|| DEFAULT_MODEL.into());
    let model = LocalModel::new(if std::path::Path::new(&name).is_dir() {
        ModelSource::Folder(name.into())
    } else {
        ModelSource::Hub(name)
    });
    let notes: String =
        (1..=60).map(|day| format!("On day {day} the team shipped {} parcels. ", day * 7 % 90)).collect();
    let complete = async |text: &str, max_tokens| {
        let start = Instant::now();
        let turns = vec![Turn { role: "user", text: text.to_owned() }];
        let chat = ChatRequest { turns, schema: None, max_tokens, temperature: 0.0 };
        Ok::<_, Error>((model.complete(chat, &|_| ()).await?, start.elapsed().as_secs_f64()))
    };
    let (_, seconds) = complete("Hello", 1).await?;
    println!("ready in {seconds:.1} s");
    let task = format!("{notes}\nWrite a long story about this team.");
    let (read, seconds) = complete(&task, 1).await?;
    println!(
        "{:.1} prompt tokens a second, over {}",
        read.prompt_tokens as f64 / seconds,
        read.prompt_tokens
    );
    let (written, seconds) = complete(&task, 100).await?;
    println!("{:.1} output tokens a second: {}", written.output_tokens as f64 / seconds, written.text);
    Ok(())
}
