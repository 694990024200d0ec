//! Makes the files of a delivery: it resolves citations, and writes documents and charts. Its methods block.

use super::delivery::{Delivery, DeliveryError};
use super::references::resolve;
use cap_std::fs::Dir;
use convoke_core::data::citations::{Passages, cited_ids};
use convoke_core::data::text::{clip, decode, extension, is_inner_path, listed};
use convoke_core::{
    ChartData, CitationCheck, Deliverable, FileRef, OutputFormat, RunId, Secrets, citation_problems,
};
use convoke_documents::Written;
use convoke_store::Store;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use std::path::Path;

const MAX_NOTES: usize = 20;

pub(crate) struct Converter<'a> {
    pub(crate) run: &'a RunId,
    pub(crate) workspace: Option<&'a Path>,
    pub(crate) attachments: &'a [FileRef],
    /// What citations refer to. It is `None` if the run does not resolve them.
    pub(crate) passages: Option<&'a Passages>,
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a Secrets,
}

fn failed(error: impl ToString) -> DeliveryError {
    DeliveryError(error.to_string())
}

fn check_name(name: &str) -> Result<(), DeliveryError> {
    if is_inner_path(name) {
        Ok(())
    } else {
        Err(failed(format!("`{}` is not a path inside a folder", clip(name, 200))))
    }
}

fn delivery_of(name: String, Written { bytes, notes }: Written) -> Delivery {
    let mut delivery = Delivery::default();
    delivery.notes = notes.iter().take(MAX_NOTES).map(|note| format!("{name}: {note}")).collect();
    delivery.files.insert(name, bytes);
    delivery
}

/// A document or a page is read as Markdown.
fn text_of(path: &str, bytes: &[u8]) -> Result<String, DeliveryError> {
    let text = if convoke_documents::is_document(bytes) || convoke_documents::is_html(path) {
        let document = convoke_documents::read_file(path, bytes);
        document.map(|document| document.to_markdown()).map_err(|error| error.to_string())
    } else {
        decode(bytes).map_err(String::from)
    };
    text.map_err(|why| failed(format!("`{path}` cannot be read: {why}")))
}

struct Citations<'a> {
    passages: Option<&'a Passages>,
    check: CitationCheck,
}

impl Citations<'_> {
    fn resolve(&self, name: &str, text: &str, notes: &mut Vec<String>) -> Result<String, DeliveryError> {
        let Some(passages) = self.passages else { return Ok(text.into()) };
        let is_checked = self.check != CitationCheck::None && cited_ids(text).next().is_some();
        let problems = if is_checked { citation_problems(text, passages) } else { Vec::new() };
        let unknown = passages.unknown_in(text);
        if !problems.is_empty() && self.check == CitationCheck::Refuse {
            return Err(failed(format!("`{name}` was not delivered. {}", problems.join(" "))));
        } else if !problems.is_empty() {
            notes.push(format!("{name}: {}", problems.join(" ")));
        } else if !unknown.is_empty() {
            notes.push(format!(
                "{name} cites {}, which no search has returned.",
                listed(unknown.iter().take(MAX_NOTES))
            ));
        }
        Ok(passages.resolve_in_file(name, text))
    }
}

impl Converter<'_> {
    pub(crate) fn make(&self, what: Deliverable) -> Result<Delivery, DeliveryError> {
        match what {
            Deliverable::Path { path, convert_to, check } => {
                let citations = Citations { passages: self.passages, check };
                match convert_to {
                    Some(target) => self.convert(&path, &target, &citations),
                    None => self.as_it_is(&path, &citations),
                }
            }
            Deliverable::Document { name, format, source } => {
                self.write(name.clone(), format, &source, &name)
            }
            Deliverable::Chart { name, settings, data } => self.chart(name, &settings, data),
        }
    }

    fn workspace(&self) -> Result<&Path, DeliveryError> {
        self.workspace.ok_or_else(|| failed("this run has no workspace"))
    }

    fn as_it_is(&self, path: &str, citations: &Citations) -> Result<Delivery, DeliveryError> {
        let mut delivery = Delivery::read(self.workspace()?, path, self.secrets)?;
        for (name, bytes) in &mut delivery.files {
            let extension = extension(name);
            let is_text = str::from_utf8(bytes).is_ok() && !convoke_documents::is_document(bytes);
            if is_text && OutputFormat::of(name).is_some() {
                return Err(failed(format!(
                    "`{name}` holds plain text, so it would not open. Deliver it with `as` set to {extension}"
                )));
            }
            if let (Ok(text), "md" | "markdown" | "txt" | "csv" | "tsv" | "json" | "html" | "htm") =
                (str::from_utf8(bytes), &*extension)
            {
                *bytes = citations.resolve(name, text, &mut delivery.notes)?.into_bytes();
            }
        }
        Ok(delivery)
    }

    fn convert(&self, given: &str, target: &str, citations: &Citations) -> Result<Delivery, DeliveryError> {
        let (path, bytes) = Delivery::read_one(self.workspace()?, given, self.secrets)?;
        let is_text = !convoke_documents::is_document(&bytes) && decode(&bytes).is_ok();
        let stem = path.rsplit_once('.').map_or(&*path, |(stem, _)| stem);
        let is_name = target.trim_start_matches('.').contains('.');
        let name = if is_name {
            target.trim_start_matches("./").to_owned()
        } else {
            format!("{stem}.{}", target.trim_start_matches('.').to_ascii_lowercase())
        };
        check_name(&name)?;
        let format = OutputFormat::of(&name);
        if extension(&path) == extension(&name) && !(is_text && format.is_some()) {
            let mut delivery = self.as_it_is(&path, citations)?;
            let own = delivery.files.remove(&path).unwrap_or_default();
            delivery.files.insert(name, own);
            return Ok(delivery);
        }
        let format = format.ok_or_else(|| {
            failed("`as` must be docx, pdf, pptx or xlsx, or a name that ends in one of those")
        })?;
        if !is_text {
            return Err(failed(format!("`{path}` is not text. Only Markdown and rows are converted")));
        }
        let mut text = text_of(&path, &bytes)?;
        if format != OutputFormat::Xlsx && matches!(&*extension(&path), "csv" | "tsv") {
            text = convoke_documents::read_file(&path, &bytes).map_err(failed)?.to_markdown();
        }
        let mut notes = Vec::new();
        let text = citations.resolve(&name, &text, &mut notes)?;
        let mut delivery = self.write(name, format, &text, &path)?;
        delivery.notes.extend(notes);
        Ok(delivery)
    }

    /// Pictures are found relative to the file `from`.
    fn write(
        &self,
        name: String,
        format: OutputFormat,
        source: &str,
        from: &str,
    ) -> Result<Delivery, DeliveryError> {
        // A secret cannot be found once it is compressed.
        let source = self.secrets.mask(source.into());
        let written = convoke_documents::write(format, &source, &mut |address| self.picture(from, address));
        Ok(delivery_of(name, written.map_err(failed)?))
    }

    fn picture(&self, from: &str, address: &str) -> Option<Vec<u8>> {
        let address = percent_decode_str(address).decode_utf8_lossy();
        let executor = tokio::runtime::Handle::current();
        let find = |path: &str| {
            let in_workspace =
                self.workspace.and_then(|root| Delivery::read_one(root, path, self.secrets).ok());
            let attached = || {
                let file = self.attachments.iter().rfind(|file| file.name == path)?;
                executor.block_on(self.store.blob(self.run, &file.file)).ok()?
            };
            in_workspace
                .map(|(_, bytes)| bytes)
                .or_else(|| executor.block_on(self.store.artifact(self.run, path)).ok()?)
                .or_else(attached)
        };
        resolve(from, &address).and_then(|path| find(&path)).or_else(|| find(&address))
    }

    /// The chart is also put in the workspace, so that a later turn can use it.
    fn chart(&self, given: String, settings: &Value, data: ChartData) -> Result<Delivery, DeliveryError> {
        let given = given.trim_start_matches("./");
        let name =
            if given.to_ascii_lowercase().ends_with(".png") { given.into() } else { format!("{given}.png") };
        check_name(&name)?;
        let rows = match data {
            ChartData::Text(text) => text,
            ChartData::Path(given) => {
                let (path, bytes) = Delivery::read_one(self.workspace()?, &given, self.secrets)?;
                text_of(&path, &bytes)?
            }
        };
        let written = convoke_documents::draw_chart(settings, &self.secrets.mask(rows)).map_err(failed)?;
        if let Some(workspace) = self.workspace {
            let saved = Dir::open_ambient_dir(workspace, cap_std::ambient_authority()).and_then(|root| {
                root.create_dir_all(Path::new(".").join(&name).parent().unwrap_or(Path::new(".")))?;
                // The earlier file may be an attachment, so it is kept.
                if root.read(&name).is_ok_and(|earlier| earlier != written.bytes) {
                    super::attachments::keep_earlier(&root, &name)?;
                }
                root.write(&name, &written.bytes)
            });
            saved.map_err(|error| failed(format!("`{name}` cannot be written: {error}")))?;
        }
        let mut delivery = delivery_of(name, written);
        delivery.has_changed_workspace = self.workspace.is_some();
        Ok(delivery)
    }
}
