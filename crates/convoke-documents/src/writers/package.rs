//! The ZIP archive of XML parts that a Word or PowerPoint file is.

use super::pictures::Picture;
use crate::WriteError;
use std::io::{Cursor, Write};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;
const OFFICE_TYPE: &str = "application/vnd.openxmlformats-officedocument";
const RELATIONSHIP: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Office's unit of length, from points.
pub(super) fn emu(points: f32) -> i64 {
    (points * 12_700.0) as i64
}

/// What one part refers to.
#[derive(Default)]
pub(super) struct Relationships(Vec<String>);

impl Relationships {
    /// Returns the id by which the part names the target.
    pub(super) fn add(&mut self, kind: &str, target: &str) -> String {
        let id = format!("rId{}", self.0.len() + 1);
        let mode = if kind == "hyperlink" { r#" TargetMode="External""# } else { "" };
        self.0.push(format!(
            r#"<Relationship Id="{id}" Type="{RELATIONSHIP}/{kind}" Target="{}"{mode}/>"#,
            escape(target)
        ));
        id
    }

    pub(super) fn one(kind: &str, target: &str) -> Relationships {
        let mut relationships = Relationships::default();
        relationships.add(kind, target);
        relationships
    }

    fn to_xml(&self) -> Vec<u8> {
        let namespace = "http://schemas.openxmlformats.org/package/2006/relationships";
        format!(r#"{DECLARATION}<Relationships xmlns="{namespace}">{}</Relationships>"#, self.0.concat())
            .into()
    }
}

#[derive(Default)]
pub(super) struct Package {
    files: Vec<(String, Vec<u8>)>,
    content_types: String,
}

impl Package {
    /// `kind` is the middle of its content type, such as `wordprocessingml.styles`.
    pub(super) fn add_part(&mut self, path: &str, kind: &str, xml: &str, relationships: &Relationships) {
        self.content_types +=
            &format!(r#"<Override PartName="/{path}" ContentType="{OFFICE_TYPE}.{kind}+xml"/>"#);
        self.files.push((path.into(), format!("{DECLARATION}{xml}").into()));
        if let Some((folder, name)) = path.rsplit_once('/')
            && !relationships.0.is_empty()
        {
            self.files.push((format!("{folder}/_rels/{name}.rels"), relationships.to_xml()));
        }
    }

    /// Returns its path from `folder`.
    pub(super) fn add_picture(&mut self, folder: &str, picture: &Picture) -> String {
        let path =
            format!("media/image{}.{}", self.files.len() + 1, if picture.is_jpeg { "jpeg" } else { "png" });
        self.files.push((format!("{folder}/{path}"), picture.bytes.clone()));
        path
    }

    pub(super) fn finish(self, main_part: &str) -> Result<Vec<u8>, WriteError> {
        let types = include_str!("parts/content_types.xml").replace("{parts}", &self.content_types);
        let first = [
            ("[Content_Types].xml".to_owned(), format!("{DECLARATION}{types}").into_bytes()),
            ("_rels/.rels".to_owned(), Relationships::one("officeDocument", main_part).to_xml()),
        ];
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, bytes) in first.into_iter().chain(self.files) {
            zip.start_file(path, SimpleFileOptions::default()).map_err(WriteError::new)?;
            zip.write_all(&bytes).map_err(WriteError::new)?;
        }
        Ok(zip.finish().map_err(WriteError::new)?.into_inner())
    }
}
