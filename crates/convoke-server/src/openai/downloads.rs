//! Links to a run's files that work without a token, since a person clicks them in a chat app. Each is sealed,
//! names one file, and expires.

use crate::error::{ApiError, Result};
use crate::http::file_names::download_response;
use crate::http::middleware::BaseUrl;
use crate::service::Service;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use convoke_core::{Millis, RunId, Time};
use convoke_store::{SealingKey, now};
use serde_json::json;

const PURPOSE: &str = "download link";
const LINK_PATH: &str = "/v1/downloads/";
const LINK_LIFETIME: Millis = Millis(24 * 3_600_000);

pub(super) fn download_url(key: &SealingKey, base_url: &BaseUrl, run: &RunId, name: &str) -> String {
    format!("{base_url}{LINK_PATH}{}", seal_link(key, run, name, now() + LINK_LIFETIME))
}

fn seal_link(key: &SealingKey, run: &RunId, name: &str, expires: Time) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key.seal(PURPOSE, json!([run, name, expires]).to_string().into_bytes()))
}

fn unseal_link(key: &SealingKey, link: &str) -> Option<(RunId, String, Time)> {
    let sealed = BASE64_URL_SAFE_NO_PAD.decode(link).ok()?;
    serde_json::from_slice(&key.unseal(PURPOSE, &sealed)?).ok()
}

/// The run that the last link in a reply is for, even if the link has expired.
pub(super) fn linked_run(key: &SealingKey, reply: &str) -> Option<RunId> {
    let (_, rest) = reply.rsplit_once(LINK_PATH)?;
    let link = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').next()?;
    unseal_link(key, link).map(|(run, ..)| run)
}

/// Returns the run and the name of the file that the link is for.
fn open_link(key: &SealingKey, link: &str) -> Result<(RunId, String)> {
    let (run, name, expires) = unseal_link(key, link).ok_or_else(no_such_file)?;
    if expires <= now() {
        let message = format!("this link has expired. The console has the file, on the page of run {run}");
        return Err(ApiError::new(410, "expired", message));
    }
    Ok((run, name))
}

fn no_such_file() -> ApiError {
    ApiError::not_found("this link is incomplete, or its file has been deleted")
}

pub(super) async fn download(
    State(service): State<Service>,
    link: std::result::Result<Path<String>, PathRejection>,
) -> Result<Response> {
    let Path(link) = link.map_err(|_| no_such_file())?;
    let (run, name) = open_link(&service.encryption_key, &link)?;
    let bytes = service.store.artifact(&run, &name).await?.ok_or_else(no_such_file)?;
    Ok(download_response(&name, bytes))
}
