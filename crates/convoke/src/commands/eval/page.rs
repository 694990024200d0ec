//! `--html`: one page with each case's answers and writes, and a column for each version or model.

use super::report::Report;
use crate::exit::{CommandError, CommandResult};
use convoke_core::data::text::escape_controls;
use convoke_core::data::value::to_pretty_text;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

pub(super) fn render(report: &Report) -> CommandResult<String> {
    let mut columns = IndexSet::new();
    let mut rows = IndexMap::<_, Vec<Value>>::new();
    for result in &report.results {
        let (column, _) = columns.insert_full(result.variant.label().unwrap_or("current".into()));
        let attempts = result.attempts.iter().map(|attempt| {
            let writes = attempt.writes.iter().map(|write| escape_controls(&format!("{} {}", write.tool, write.args)));
            json!({
                "failures": attempt.failures,
                "judgements": attempt.judgements,
                "answer": (!attempt.output.is_null()).then(|| escape_controls(&to_pretty_text(&attempt.output))),
                "writes": writes.collect::<Vec<_>>(),
                "tokens": attempt.usage.tokens(),
                "cost": attempt.usage.shown_cost(),
                "time": attempt.ms.to_string(),
            })
        });
        let row = rows.entry((&result.suite, &result.case)).or_default();
        row.resize(row.len().max(column + 1), json!([]));
        if let Value::Array(cell) = &mut row[column] {
            cell.extend(attempts);
        }
    }
    let comparison = &report.comparison;
    let rows = rows.into_iter().map(|((suite, case), cells)| {
        let compared =
            comparison.cases.iter().filter(|compared| (&compared.suite, &compared.case) == (suite, case));
        json!({"suite": suite, "case": case, "cells": cells, "compared": compared.collect::<Vec<_>>()})
    });
    let summary = (!comparison.cases.is_empty()).then(|| comparison.summary());
    let values =
        json!({"columns": Vec::from_iter(columns), "rows": rows.collect::<Value>(), "summary": summary});
    minijinja::Environment::new()
        .render_named_str("page.html", include_str!("page.html"), minijinja::value::Serde(values))
        .map_err(CommandError::setup)
}
