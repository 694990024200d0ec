//! `web`: fetches a page as Markdown.

mod markdown;
mod page;
mod styles;

use crate::Screen;
use convoke_core::skills::Domains;
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ServerConfig;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;

const PAGE_BYTES: usize = 2 << 20;
const MAX_STYLE_SHEETS: usize = 16;
const STYLE_SHEET_BYTES: usize = 2 << 20;
/// A slow style sheet must not cost the page.
const STYLE_SHEET_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Web {
    screen: Screen,
    max_bytes: usize,
    timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    url: String,
}

#[tool_router]
impl Web {
    /// Fetches a web page, and returns it as Markdown.
    #[tool(annotations(read_only_hint = true, open_world_hint = true))]
    async fn fetch(
        &self,
        Parameters(Fetch { url }): Parameters<Fetch>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let url = Url::parse(url.trim())
            .map_err(|error| format!("this is not a whole URL, such as https://example.com/: {error}"))?;
        tokio::time::timeout(self.timeout, self.get(url, super::bounds(&context)?.domains))
            .await
            .map_err(|_| "the page did not come within the server's `timeout`")?
    }
}

#[tool_handler]
impl ServerHandler for Web {
    fn get_info(&self) -> ServerConfig {
        super::with_tools("web")
    }
}

impl Web {
    pub(super) fn new(allow: &[String], max_bytes: Option<usize>, timeout: Duration) -> Web {
        Web { screen: Screen::new(allow), max_bytes: max_bytes.unwrap_or(PAGE_BYTES), timeout }
    }

    async fn get(&self, url: Url, domains: Option<Domains>) -> Result<String, String> {
        let check = |url: &Url| domains.iter().try_for_each(|domains| domains.check(url));
        let (response, mut body) = self.screen.get(url, self.max_bytes, check).await?;
        let content_type =
            response.headers().get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let is_cut = body.len() > self.max_bytes;
        body.truncate(self.max_bytes);
        let page = page::decode(&body, &content_type.unwrap_or_default(), response.url().clone())?;

        let links = page.style_sheets().await?;
        let sheets = links.iter().take(MAX_STYLE_SHEETS).map(|link| self.style_sheet(link.clone(), &check));
        let sheets: Vec<String> = futures::future::join_all(sheets).await.into_iter().flatten().collect();

        let mut notes = String::new();
        if sheets.len() < links.len() {
            notes +=
                "\n\n[Some style sheets could not be read, so hidden or struck-out text may not be marked.]";
        }
        if is_cut {
            notes += &format!("\n\n[The page was cut at {} bytes.]", self.max_bytes);
        } else if let Some(encoding) = page.misfit_encoding {
            notes +=
                &format!("\n\n[The page is not valid {}, so some of its text is garbled.]", encoding.name());
        }
        Ok(page.into_text(sheets).await? + &notes)
    }

    /// A sheet is held to the same `allow` list as its page. One that cannot be read is reported with the page.
    async fn style_sheet(&self, url: Url, check: impl Fn(&Url) -> Result<(), String>) -> Option<String> {
        let timeout = STYLE_SHEET_TIMEOUT.min(self.timeout / 4);
        let fetched = tokio::time::timeout(timeout, self.screen.get(url, STYLE_SHEET_BYTES, check)).await;
        let (_, body) = fetched.ok()?.ok()?;
        (body.len() <= STYLE_SHEET_BYTES).then(|| String::from_utf8_lossy(&body).into_owned())
    }
}
