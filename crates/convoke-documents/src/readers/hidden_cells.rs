//! Finds the rows and columns that a workbook hides, which the library does not report.

use super::office_xml::attribute;
use std::collections::{BTreeSet, HashMap};
use std::io::{Cursor, Read};
use zip::ZipArchive;

const MAX_COLUMNS: u32 = 16_384;

/// Both count from 0.
#[derive(Default)]
pub(super) struct Hidden {
    pub(super) rows: BTreeSet<u32>,
    pub(super) columns: BTreeSet<u32>,
}

/// By the sheets' names.
pub(super) fn find(bytes: &[u8]) -> Option<HashMap<String, Hidden>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).ok()?;
    let mut read = |name: &str| {
        let mut xml = String::new();
        archive.by_name(name).ok()?.read_to_string(&mut xml).ok()?;
        Some(xml)
    };
    let workbook = read("xl/workbook.xml")?;
    let relationships = read("xl/_rels/workbook.xml.rels")?;
    let relationships = roxmltree::Document::parse(&relationships).ok()?;
    let mut hidden = HashMap::new();
    for sheet in roxmltree::Document::parse(&workbook)
        .ok()?
        .descendants()
        .filter(|node| node.tag_name().name() == "sheet")
    {
        let relationship =
            relationships.descendants().find(|node| attribute(*node, "Id") == attribute(sheet, "id"))?;
        let target = attribute(relationship, "Target")?;
        let path = target.strip_prefix('/').map_or_else(|| format!("xl/{target}"), Into::into);
        hidden.insert(attribute(sheet, "name")?.to_owned(), in_sheet(&read(&path).unwrap_or_default()));
    }
    Some(hidden)
}

/// A sheet may be too large to parse a second time, so only its tags with `hidden` are looked at.
fn in_sheet(xml: &str) -> Hidden {
    let mut hidden = Hidden::default();
    for tag in
        xml.split('<').filter(|tag| tag.contains(r#" hidden="1""#) || tag.contains(r#" hidden="true""#))
    {
        let number = |name: &str| {
            tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?.parse::<u32>().ok()?.checked_sub(1)
        };
        match (
            tag.split([' ', '>']).next().and_then(|name| name.rsplit(':').next()),
            number("min"),
            number("max"),
        ) {
            (Some("row"), ..) => hidden.rows.extend(number("r")),
            (Some("col"), Some(first), Some(last)) => hidden.columns.extend(first..=last.min(MAX_COLUMNS)),
            _ => {}
        }
    }
    hidden
}
