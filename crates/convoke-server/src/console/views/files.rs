//! A run's files: how a page lists them, their previews, and the download of an attachment.

use crate::console::markdown::{References, artifact_address, to_html};
use crate::console::page::PageRequest;
use crate::error::{ApiError, Result};
use crate::http::file_names::{download_response, encode_segment, guess_media_type};
use axum::extract::Path;
use axum::response::{Html, Response};
use convoke_core::FileRef;
use convoke_core::data::text::{decode, escape_controls, extension, prefix};
use convoke_store::Run;
use minijinja::HtmlEscape;
use serde::Deserialize;
use serde_json::{Value, json};

/// A larger file is only offered for download.
const MAX_PREVIEW_BYTES: i64 = 16 << 20;
const MAX_PREVIEW_CHARS: usize = 100_000;
const SHOWN_AS_DOCUMENTS: [&str; 8] = ["md", "markdown", "csv", "tsv", "docx", "pdf", "pptx", "xlsx"];

fn is_picture(name: &str) -> bool {
    matches!(&*extension(name), "png" | "jpg" | "jpeg" | "gif" | "webp" | "svg")
}

pub(super) fn artifacts(run: &Run) -> Value {
    let file = |file: &convoke_store::ArtifactInfo| {
        let is_media = ["audio/", "video/", "application/zip"]
            .iter()
            .any(|kind| guess_media_type(&file.name).starts_with(kind));
        let has_preview = file.size <= MAX_PREVIEW_BYTES && !is_media;
        json!({
            "name": file.name,
            "extension": extension(&file.name),
            "size": bytesize::ByteSize(file.size.unsigned_abs()).display().si().to_string(),
            "address": artifact_address(run, &file.name),
            // A later file may take this one's name, and the page must then load it.
            "hash": file.hash,
            "is_picture": has_preview && is_picture(&file.name),
            "preview": has_preview.then(|| format!("/runs/{}/preview?name={}&hash={}", run.run, encode_segment(&file.name), file.hash)),
        })
    };
    run.artifacts.iter().map(file).collect()
}

pub(super) fn attached(run: &Run, file: &FileRef) -> Value {
    let address =
        format!("/runs/{}/attachment?hash={}&name={}", run.run, file.file, encode_segment(&file.name));
    json!({"name": file.name, "address": address, "is_picture": is_picture(&file.name)})
}

#[derive(Deserialize)]
struct FileQuery {
    name: String,
    #[serde(default)]
    hash: String,
}

fn no_file() -> ApiError {
    ApiError::not_found("the run has no such file")
}

pub(in crate::console) async fn attachment(request: PageRequest, Path(id): Path<String>) -> Result<Response> {
    let run = request.service.find_run_to_read(&request.caller, &id).await?.run;
    let FileQuery { name, hash } = request.query()?;
    Ok(download_response(&name, request.service.store.blob(&run, &hash).await?.ok_or_else(no_file)?))
}

/// The start of an artifact, as a part of a page. A web page is shown as its source.
pub(in crate::console) async fn preview(
    request: PageRequest,
    Path(id): Path<String>,
) -> Result<Html<String>> {
    let store = &request.service.store;
    let run = store.run(&request.service.find_run_to_read(&request.caller, &id).await?.run).await?;
    let FileQuery { name, .. } = request.query()?;
    if !run.artifacts.iter().any(|file| file.name == name && file.size <= MAX_PREVIEW_BYTES) {
        return Err(no_file());
    }
    let bytes = store.artifact(&run.run, &name).await?.ok_or_else(no_file)?;
    let render = move || {
        let is_document = SHOWN_AS_DOCUMENTS.contains(&&*extension(&name));
        let text = if is_document {
            convoke_documents::read_file(&name, &bytes).ok().map(|document| document.to_markdown())
        } else {
            decode(&bytes).ok()
        };
        let Some(text) = text else { return json!({}) };
        let start = prefix(&text, MAX_PREVIEW_CHARS);
        let html = if is_document {
            to_html(start, References { run: Some(&run), citations: &[] })
        } else {
            format!("<pre>{}</pre>", HtmlEscape(&escape_controls(start)))
        };
        json!({"html": html, "is_cut": start.len() < text.len()})
    };
    let values = tokio::task::spawn_blocking(render).await.map_err(ApiError::unavailable)?;
    request.fragment("parts/preview.html", values).map(Html)
}
