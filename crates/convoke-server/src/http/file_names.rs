//! How a file's name appears in HTTP: as a media type, as part of a URL, and as the name of a download.

use axum::http::header;
use axum::response::{IntoResponse, Response};

/// Guesses from the name's extension.
pub(crate) fn guess_media_type(name: &str) -> String {
    mime_guess::from_path(name).first_or_octet_stream().essence_str().into()
}

/// Percent-encodes any text as one segment of a URL's path.
pub(crate) fn encode_segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
        .replace('*', "%2A")
}

/// Sends a file as a download, so that a browser never shows a model's HTML as one of our pages.
pub(crate) fn download_response(name: &str, bytes: Vec<u8>) -> Response {
    let mut content_type = guess_media_type(name);
    if content_type.starts_with("text/") {
        content_type.push_str("; charset=utf-8");
    }
    let file_name = encode_segment(name.rsplit('/').next().unwrap_or_default());
    let disposition = format!("attachment; filename*=UTF-8''{file_name}");
    ([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, disposition)], bytes)
        .into_response()
}
