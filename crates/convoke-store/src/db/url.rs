//! Telling a PostgreSQL URL from a folder's name.

use convoke_postgres::is_parameter;

/// Whether the text was probably meant to name a PostgreSQL server. The test is generous, because a mistyped
/// URL or libpq's `host=… password=…` must not become the name of a folder.
pub(crate) fn looks_like_postgres(store: &str) -> bool {
    let store = store.to_lowercase();
    let ends_in_parameter = |text: &str| text.split_whitespace().next_back().is_some_and(is_parameter);
    store.contains("://")
        || ["postgres:", "postgresql:"].iter().any(|scheme| store.starts_with(scheme))
        || store.split('=').rev().skip(1).any(ends_in_parameter)
}
