//! `web`: fetches a page as Markdown.

mod markdown;
mod page;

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
        let (response, mut body) = self
            .screen
            .get(url, self.max_bytes, |url| domains.iter().try_for_each(|domains| domains.check(url)))
            .await?;
        let content_type =
            response.headers().get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let note = if body.len() > self.max_bytes {
            format!("\n\n[The page was cut at {} bytes.]", self.max_bytes)
        } else {
            String::new()
        };
        body.truncate(self.max_bytes);
        Ok(page::text(&body, &content_type.unwrap_or_default(), response.url().clone()).await? + &note)
    }
}
