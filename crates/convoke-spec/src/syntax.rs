//! Reads files as text, and parses the YAML and .env formats.

pub(crate) mod dotenv;
pub(crate) mod text_file;
pub(crate) mod yaml;
