//! `check`, `doctor` and `schema`.

use super::scheduler::Scheduler;
use crate::arguments;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, counted};
use crate::place::{CALLER, Place};
use convoke_runtime::doctor;
use convoke_spec::Severity;
use serde_json::json;

pub(crate) async fn check(place: &Place, offline: bool, model: Option<String>) -> Outcome<Exit> {
    let cluster = place.cluster(model)?;
    let report = if offline {
        cluster.report_with(&Default::default(), &[])
    } else {
        doctor::inspect(&cluster, &place.site().await?, CALLER).await
    };
    if report.count(Severity::Error) > 0 {
        return Err(Trouble::File(report));
    }
    if place.json {
        output::json(&json!({"ok": true, "diagnostics": report.diagnostics}))?;
        return Ok(Exit::Done);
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
    output::line(&format!("{} is valid: {}", place.file.display(), parts.join(", ")))?;
    Ok(Exit::Done)
}

pub(crate) async fn doctor(
    place: &Place,
    model: Option<String>,
    temporal: arguments::Temporal,
) -> Outcome<Exit> {
    let (cluster, folder) = (place.cluster(model)?, place.store_folder()?);
    let site = place.site().await.unwrap_or_else(|_| convoke_runtime::Site::at(folder));
    let (mut findings, report) = doctor::examine(&cluster, &site, CALLER).await;
    let store = match place.store().await {
        Ok(store) => store
            .unfinished()
            .await
            .map(|runs| counted(runs.len(), "unfinished run"))
            .map_err(|error| error.to_string()),
        Err(Trouble::Message(.., why)) => Err(why),
        Err(other) => return Err(other),
    };
    findings.push(doctor::Finding { kind: "store", name: place.address.shown()?, result: store });
    if let (Ok(store), Some(_), Some(_)) = (place.store().await, &place.address.url, &place.address.key) {
        let result = store.seal().map(|_| "it is long enough".into()).map_err(|error| error.to_string());
        findings.push(doctor::Finding { kind: "key", name: "CONVOKE_STORE_KEY".into(), result });
    }
    if let Some(result) = Scheduler::new(place, &temporal)?.probe().await {
        findings.push(doctor::Finding {
            kind: "temporal",
            name: temporal.address.unwrap_or_default(),
            result,
        });
    }
    let ok = findings.iter().all(|finding| finding.result.is_ok()) && report.count(Severity::Error) == 0;
    let said = |finding: &doctor::Finding| finding.result.clone().unwrap_or_else(|why| why);
    if place.json {
        let checks = findings.iter().map(
            |it| json!({"kind": it.kind, "name": it.name, "ok": it.result.is_ok(), "message": said(it)}),
        );
        output::json(
            &json!({"ok": ok, "checks": checks.collect::<Vec<_>>(), "diagnostics": report.diagnostics}),
        )?;
    } else {
        let rows = findings.iter().map(|it| {
            [
                if it.result.is_ok() { "ok" } else { "FAILED" }.into(),
                it.kind.into(),
                output::brief(&it.name, 80),
                said(it),
            ]
        });
        output::line(&output::columns(&rows.collect::<Vec<_>>()).join("\n"))?;
        if !report.diagnostics.is_empty() {
            output::note(&format!("\n{}", report.to_string().trim_end()));
        }
    }
    Ok(if ok { Exit::Done } else { Exit::Failed })
}

pub(crate) fn schema() -> Outcome<Exit> {
    output::line(&format!("{:#}", convoke_spec::schema()))?;
    Ok(Exit::Done)
}
