//! The `web` server: fetches a page and returns it as Markdown.

use crate::error::{FetchError, ToolError};
use crate::meta::read_bounds;
use crate::url_policy::UrlPolicy;
use convoke_core::config::skills::Domains;
use convoke_documents::{ReadError, WebPage};
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ServerConfig;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;

const DEFAULT_MAX_PAGE_BYTES: usize = 2 << 20;
const DEFAULT_MAX_DOCUMENT_BYTES: usize = 32 << 20;
const MAX_STYLE_SHEETS: usize = 16;
const MAX_STYLE_SHEET_BYTES: usize = 2 << 20;
/// This is short so that a slow style sheet does not make the whole page time out.
const STYLE_SHEET_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct WebServer {
    policy: UrlPolicy,
    max_bytes: usize,
    max_document_bytes: usize,
    timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
struct FetchArgs {
    url: String,
}

#[tool_router]
impl WebServer {
    /// Fetches a web page or a document, and returns it as Markdown.
    #[tool(annotations(read_only_hint = true, open_world_hint = true))]
    async fn fetch(
        &self,
        Parameters(FetchArgs { url }): Parameters<FetchArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let url = Url::parse(url.trim()).map_err(|error| {
            ToolError::new(format!("this is not a whole URL, such as https://example.com/: {error}"))
        })?;
        let skill_domains = read_bounds(&context)?.domains;
        tokio::time::timeout(self.timeout, self.fetch_page(url, skill_domains))
            .await
            .map_err(|_| ToolError::new("the page did not come within the server's `timeout`"))?
    }
}

#[tool_handler]
impl ServerHandler for WebServer {
    fn get_info(&self) -> ServerConfig {
        super::tool_server_info("web")
    }
}

impl WebServer {
    pub(super) fn new(allow: &[String], max_bytes: Option<usize>, timeout: Duration) -> WebServer {
        WebServer {
            policy: UrlPolicy::new(allow),
            max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_PAGE_BYTES),
            max_document_bytes: max_bytes.unwrap_or(DEFAULT_MAX_DOCUMENT_BYTES),
            timeout,
        }
    }

    /// `skill_domains` are the `allowed-domains` of the task's skills, which narrow the server's own `allow` list.
    async fn fetch_page(&self, url: Url, skill_domains: Option<Domains>) -> Result<String, ToolError> {
        let check = |url: &Url| match &skill_domains {
            Some(domains) => domains.check(url).map_err(FetchError::new),
            None => Ok(()),
        };
        let (response, mut body) = self.policy.get(url, self.max_bytes, check).await?;
        if convoke_documents::is_document(&body) {
            return self.read_document(response.url().clone(), body, check).await;
        }
        let content_type =
            response.headers().get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let is_truncated = body.len() > self.max_bytes;
        body.truncate(self.max_bytes);
        let page = WebPage::decode(&body, &content_type.unwrap_or_default(), Some(response.url().clone()))
            .map_err(ToolError::new)?;

        let copy = page.clone();
        let links = read_blocking(move || copy.style_sheet_urls()).await?;
        let sheets =
            links.iter().take(MAX_STYLE_SHEETS).map(|link| self.fetch_style_sheet(link.clone(), &check));
        let sheets: Vec<String> = futures::future::join_all(sheets).await.into_iter().flatten().collect();

        let mut notes = String::new();
        if sheets.len() < links.len() {
            notes +=
                "\n\n[Some style sheets could not be read, so hidden or struck-out text may not be marked.]";
        }
        if is_truncated {
            notes += &format!("\n\n[The page was cut at {} bytes.]", self.max_bytes);
        } else if let Some(note) = page.encoding_note() {
            notes += &format!("\n\n[{note}]");
        }
        Ok(read_blocking(move || page.into_text(sheets)).await? + &notes)
    }

    /// A part of a document cannot be read, so one that was cut as a page is fetched again.
    async fn read_document(
        &self,
        url: Url,
        mut body: Vec<u8>,
        check: impl Fn(&Url) -> Result<(), FetchError>,
    ) -> Result<String, ToolError> {
        if body.len() > self.max_bytes && self.max_document_bytes > self.max_bytes {
            (_, body) = self.policy.get(url, self.max_document_bytes, check).await?;
        }
        if body.len() > self.max_document_bytes {
            let limit = self.max_document_bytes;
            return Err(ToolError::new(format!(
                "it is a document of more than {limit} bytes, the server's `max_bytes`"
            )));
        }
        Ok(read_blocking(move || convoke_documents::read(&body)).await?.to_markdown())
    }

    /// Fetches a style sheet under the same rules as its page. If that fails, the caller adds a note to the page.
    async fn fetch_style_sheet(
        &self,
        url: Url,
        check: impl Fn(&Url) -> Result<(), FetchError>,
    ) -> Option<String> {
        let timeout = STYLE_SHEET_TIMEOUT.min(self.timeout / 4);
        let fetched = tokio::time::timeout(timeout, self.policy.get(url, MAX_STYLE_SHEET_BYTES, check)).await;
        let (_, body) = fetched.ok()?.ok()?;
        if body.len() > MAX_STYLE_SHEET_BYTES {
            return None;
        }
        Some(String::from_utf8_lossy(&body).into_owned())
    }
}

async fn read_blocking<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(read).await.map_err(ToolError::new)?.map_err(ToolError::new)
}
