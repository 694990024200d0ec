//! How a file's name appears in HTTP: as a media type, and as part of a URL.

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
