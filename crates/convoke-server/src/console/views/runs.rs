//! The list of runs, and the form that starts one.

use crate::console::forms;
use crate::console::page::PageRequest;
use crate::error::{ApiError, Result};
use crate::rest::RunsQuery;
use convoke_store::Scope;
use serde_json::{Value, json};
use std::collections::HashMap;

const RUNS_PER_PAGE: u32 = 50;

pub(in crate::console) async fn runs(request: PageRequest) -> Result<Value> {
    let mut filter = request.query::<RunsQuery>()?.into_filter(RUNS_PER_PAGE)?;
    filter.thread_in_any_case = filter.thread.take().map(|thread| thread.trim().into());
    let size = filter.limit as usize;
    // The extra run shows whether there is another page.
    filter.limit += 1;
    let mut runs = request.service.list_runs(&request.caller, filter).await?;
    let has_more = runs.len() > size;
    runs.truncate(size);
    Ok(json!({
        "runs": runs,
        "has_more": has_more,
        "query": request.query_without(&["before"]),
        "filter": request.query::<HashMap<String, String>>()?,
        "names": request.callable_names(),
    }))
}

pub(in crate::console) async fn new_run_form(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Run)?;
    let requested = request.query::<HashMap<String, String>>()?.remove("to");
    let targets =
        targets(&request, requested).ok_or_else(|| ApiError::forbidden("this token may call no agent"))?;
    Ok(json!({"targets": targets}))
}

/// The agents and workflows to choose from, each with the form for its input if that is not text.
pub(super) fn targets(request: &PageRequest, preferred: Option<String>) -> Option<Value> {
    let current = request.service.current();
    let cluster = current.cluster();
    let names = request.callable_names();
    let chosen = preferred.iter().chain(&cluster.entry).chain(&names).find(|name| names.contains(name))?;
    let target = |name: &String| {
        let schema = cluster.definitions.input_of(name).map(|schema| &**schema.json());
        json!({
            "name": name,
            "description": cluster.definitions.description_of(name),
            "form": schema.filter(|schema| schema["type"] != "string").map(|schema| forms::build(Some(schema), None)),
            "needs_text": cluster.definitions.agents.contains_key(name),
        })
    };
    Some(json!({"chosen": chosen, "all": names.iter().map(target).collect::<Value>()}))
}
