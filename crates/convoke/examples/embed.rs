use convoke::{Cluster, Tool};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), convoke::Error> {
    convoke::enable_documents();
    let parameters =
        json!({"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]});
    let stock = Tool::new(
        "stock",
        "How many of an item are left.",
        parameters,
        async |args: Value| match args["sku"].as_str() {
            Some("X1") => Ok(json!({"sku": "X1", "left": 25})),
            _ => Err("there is no such item".to_owned()),
        },
    );
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/embed.yaml");
    let team = Cluster::load(file)?.tool("app", stock.read_only())?.open(".convoke").await?;

    let mut run = team.start("clerk", "How many X1 are left?").await?;
    while let Some(event) = run.next_event().await? {
        eprintln!("{} {}", event["task"], event["type"]);
    }
    println!("{}", run.wait().await?["output"]);
    team.close().await;
    Ok(())
}
