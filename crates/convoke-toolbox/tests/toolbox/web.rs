//! The `web` server, against a site that the test starts on loopback.

use crate::{builtin, call};
use axum::body::Body;
use axum::http::{Response, Uri};
use convoke_core::config::settings::Builtin;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Starts the site. Returns its port, and a count of the requests that it has received.
async fn start_site() -> std::io::Result<(u16, Arc<AtomicUsize>)> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let requests = Arc::<AtomicUsize>::default();
    let count = requests.clone();
    let answer = async move |uri: Uri| {
        count.fetch_add(1, Ordering::SeqCst);
        let typed = |kind: &str, body: Body| Response::builder().header("content-type", kind).body(body);
        let gbk = |head: &str| [head.as_bytes(), b"<p>\xd6\xd0\xce\xc4</p>"].concat().into();
        let response = match uri.path() {
            "/a/page" => typed(
                "text/html",
                "<script>evil()</script><h1>价格</h1><p><a href='../b'>More</a> \
                <img src='data:x' alt='logo'></p>"
                    .into(),
            ),
            "/header" => typed("text/html; Charset=\"GBK\"", gbk("<meta charset=utf-8>")),
            "/meta" => typed(
                "text/html",
                gbk("<META http-equiv='Content-Type' content='text/html; \
                charset=gb2312'>"),
            ),
            "/mislabelled" => typed("text/html; charset=utf-8", gbk("")),
            "/a/sale" => {
                typed("text/html", "<link rel=stylesheet href=../s.css><b class=was>99</b> 79".into())
            }
            "/s.css" => typed("text/css", ".was { text-decoration: line-through }".into()),
            "/unstyled" => typed("text/html", "<link rel=stylesheet href=gone.css>99".into()),
            "/deep" => typed("text/html", "<div>".repeat(100_000).into()),
            "/endless" => typed(
                "text/plain",
                Body::from_stream(futures::stream::repeat_with(|| {
                    Ok::<_, std::io::Error>("words ".repeat(999))
                })),
            ),
            "/binary" => typed("application/zip", "PK".into()),
            "/to" => Response::builder()
                .status(302)
                .header("location", uri.query().unwrap_or("/to"))
                .body(Body::empty()),
            _ => Response::builder().status(404).body(Body::empty()),
        };
        response.unwrap_or_default()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    Ok((port, requests))
}

async fn fetch(allow: &[&str], url: String) -> String {
    let servers = builtin(Builtin::Web {
        allow: allow.iter().map(|entry| (*entry).into()).collect(),
        max_bytes: Some(600_000),
    });
    call(&servers, "fetch", json!({"url": url}))
        .await
        .map_or_else(|error| format!("refused: {error}"), |page| page.as_str().unwrap_or_default().into())
}

#[tokio::test]
async fn a_page_comes_as_markdown_in_its_own_charset_and_within_the_cap() {
    let (port, _) = start_site().await.unwrap();
    let get = async |path: &str| fetch(&["127.0.0.1"], format!("http://127.0.0.1:{port}{path}")).await;
    assert_eq!(get("/to?/a/page").await, format!("# 价格\n\n[More](<http://127.0.0.1:{port}/b>) logo"));
    assert_eq!([get("/header").await, get("/meta").await], ["中文", "中文"]);
    assert!(get("/mislabelled").await.ends_with("not valid UTF-8, so some of its text is garbled.]"));
    assert_eq!(get("/a/sale").await, "~~**99**~~ 79");
    assert!(get("/unstyled").await.starts_with("99\n\n[Some style sheets could not be read"));
    assert!(get("/endless").await.ends_with("[The page was cut at 600000 bytes.]"));
    for (path, expected) in
        [("/deep", "nested more than"), ("/binary", "not text"), ("/none", "404"), ("/to", "redirects")]
    {
        assert!(get(path).await.contains(expected), "{path}");
    }
}

#[tokio::test]
async fn a_private_address_is_refused_however_it_is_spelled_or_reached() {
    let (port, requests) = start_site().await.unwrap();
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        for allow in [&[][..], &["*"]] {
            assert!(
                fetch(allow, format!("http://{host}:{port}/a/page")).await.contains("private address"),
                "{host}"
            );
        }
    }
    assert!(
        fetch(&["shop.example"], format!("http://localhost:{port}/a/page"))
            .await
            .contains("not in this server's `allow` list")
    );
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    // The address is listed and the name is not, so only the first hop is made.
    assert!(
        fetch(&["127.0.0.1"], format!("http://127.0.0.1:{port}/to?http://localhost:{port}/a/page"))
            .await
            .contains("localhost is not in")
    );
    assert!(
        fetch(&["127.0.0.1"], format!("http://127.0.0.1:{port}/to?ftp://127.0.0.1:{port}/"))
            .await
            .contains("only http")
    );
    assert_eq!(requests.load(Ordering::SeqCst), 2);
    assert!(fetch(&["localhost"], format!("http://localhost:{port}/a/page")).await.starts_with("# 价格"));
}
