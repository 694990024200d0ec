//! `check`, `doctor` and `schema`, which help the user to get a cluster file right.

use crate::arguments;
use crate::commands::service::scheduler::Scheduler;
use crate::context::{CALLER, CommandContext};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted};
use convoke_runtime::doctor;
use convoke_spec::Severity;
use convoke_store::Store;
use serde_json::json;

pub(crate) async fn check(
    context: &CommandContext,
    offline: bool,
    model: Option<String>,
) -> CommandResult<ExitCode> {
    let cluster = context.load_cluster(model)?;
    let report = if offline {
        cluster.report_with_tools(&Default::default(), &[])
    } else {
        doctor::check_with_tools(&cluster, &context.site().await?, CALLER).await
    };
    if report.count(Severity::Error) > 0 {
        return Err(CommandError::InvalidFile(report));
    }
    let version = convoke_store::version_of(
        convoke_store::DefinitionSnapshot::with_packages(&cluster.definitions).hash(),
    );
    if context.json {
        output::json(&json!({"ok": true, "diagnostics": report.diagnostics, "definitions": version}))?;
        return Ok(ExitCode::Success);
    }
    if !report.diagnostics.is_empty() {
        output::note(report.to_string().trim_end());
    }
    let definitions = &cluster.definitions;
    let parts = [
        (definitions.agents.len(), "agent"),
        (definitions.workflows.len(), "workflow"),
        (cluster.servers.len(), "server"),
        (definitions.skills.len(), "skill"),
        (report.diagnostics.len(), "warning"),
    ];
    let parts: Vec<_> =
        parts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
    output::line(&format!("{} is valid: {}", context.file.display(), parts.join(", ")))?;
    output::note(&format!("Definitions: {version}"));
    Ok(ExitCode::Success)
}

pub(crate) async fn doctor(
    context: &CommandContext,
    model: Option<String>,
    temporal: arguments::TemporalFlags,
) -> CommandResult<ExitCode> {
    let cluster = context.load_cluster(model)?;
    let folder = context.store_folder()?;
    // A store that does not open is reported as a finding below, and must not prevent the other checks.
    let site = context.site().await.unwrap_or_else(|_| convoke_runtime::StoreLocation::at(folder));
    let (mut findings, report) = doctor::probe_cluster(&cluster, &site, CALLER).await;
    findings.extend(convoke_server::probe_channels(&cluster).await);
    let store = match context.store().await {
        Ok(store) => store
            .unfinished()
            .await
            .map(|runs| counted(runs.len(), "unfinished run"))
            .map_err(|error| error.to_string()),
        Err(CommandError::Message { message, .. }) => Err(message),
        Err(other) => return Err(other),
    };
    findings.push(doctor::Finding { kind: "store", name: context.store_address.redacted()?, result: store });
    if let Ok(store) = context.store().await
        && store.is_postgres()
    {
        let result = probe_store_key(store).await;
        // A single machine does not need the variable, so it is not listed there.
        if result.is_err() || context.store_address.key.is_some() {
            findings.push(doctor::Finding { kind: "key", name: "CONVOKE_STORE_KEY".into(), result });
        }
    }
    if let Some(result) = Scheduler::new(context, &temporal)?.probe().await {
        findings.push(doctor::Finding {
            kind: "temporal",
            name: temporal.address.unwrap_or_default(),
            result,
        });
    }
    let ok = findings.iter().all(|finding| finding.result.is_ok()) && report.count(Severity::Error) == 0;
    let message = |finding: &doctor::Finding| match &finding.result {
        Ok(message) | Err(message) => message.clone(),
    };
    if context.json {
        let to_json = |finding: &doctor::Finding| {
            json!({
                "kind": finding.kind,
                "name": finding.name,
                "ok": finding.result.is_ok(),
                "message": message(finding),
            })
        };
        let checks: Vec<_> = findings.iter().map(to_json).collect();
        output::json(&json!({"ok": ok, "checks": checks, "diagnostics": report.diagnostics}))?;
    } else {
        let rows = findings.iter().map(|finding| {
            [
                if finding.result.is_ok() { "ok" } else { "FAILED" }.into(),
                finding.kind.into(),
                output::one_line(&finding.name, 80),
                message(finding),
            ]
        });
        output::line(&output::columns(&rows.collect::<Vec<_>>()).join("\n"))?;
        if !report.diagnostics.is_empty() {
            output::note(&format!("\n{}", report.to_string().trim_end()));
        }
    }
    Ok(if ok { ExitCode::Success } else { ExitCode::Failed })
}

async fn probe_store_key(store: &Store) -> Result<String, String> {
    let key = store.sealing_key().map_err(|error| error.to_string())?;
    if store.has_other_sealing_keys(&key).await.map_err(|error| error.to_string())? {
        return Err("a running front end has another key, so it cannot read this machine's logins and \
                    sessions. Set the same key on every machine"
            .into());
    }
    Ok("no running front end has another key".into())
}

pub(crate) fn schema() -> CommandResult<ExitCode> {
    output::line(&format!("{:#}", convoke_spec::schema()))?;
    Ok(ExitCode::Success)
}
