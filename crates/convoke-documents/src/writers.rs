//! The writer for each format.
//!
//! Word and PowerPoint files are filled in from the XML in `writers/parts/`. office_oxide's own writers have no page
//! numbers or Chinese fonts, and put a slide's table on top of its text.

mod blocks;
mod chart;
mod fonts;
mod markdown;
mod package;
mod pdf;
mod pictures;
mod rows;
mod slides;
mod word;
mod workbook;

pub(crate) use package::escape;

use crate::{PictureSource, WriteError, Written};
use convoke_core::OutputFormat;
use serde_json::Value;

const MAX_SOURCE_BYTES: usize = 32 << 20;

/// The colours of every format, as `0xRRGGBB`.
mod colors {
    pub(super) const TEXT: u32 = 0x22_27_2e;
    pub(super) const HEADING: u32 = 0x1f_3a_5f;
    pub(super) const ACCENT: u32 = 0x2f_6d_b5;
    pub(super) const MUTED: u32 = 0x5f_6b_7a;
    pub(super) const BORDER: u32 = 0xcf_d6_df;
    pub(super) const SHADE: u32 = 0xee_f2_f7;
}

/// `source` is Markdown, or rows for a workbook, or JSON that describes a chart and has its `rows`.
pub fn write(format: OutputFormat, source: &str, pictures: PictureSource) -> Result<Written, WriteError> {
    check_size(source)?;
    let mut notes = Vec::new();
    let bytes = match format {
        OutputFormat::Docx => word::write(&markdown::parse(source, Some(pictures), &mut notes))?,
        OutputFormat::Pptx => {
            slides::write(&markdown::parse(source, Some(pictures), &mut notes), &mut notes)?
        }
        OutputFormat::Pdf => pdf::write(&markdown::parse(source, Some(pictures), &mut notes), &mut notes)?,
        OutputFormat::Xlsx => workbook::write(&rows::parse(source, &mut notes)?)?,
        OutputFormat::Png => {
            let not_json =
                |error| WriteError::new(format!("a chart is made from JSON, and this is not: {error}"));
            let mut settings: Value = serde_json::from_str(source).map_err(not_json)?;
            let rows = settings.as_object_mut().and_then(|fields| fields.remove("rows"));
            let rows = rows.ok_or_else(|| WriteError::new("the chart has no `rows`"))?;
            return draw_chart(&settings, &rows.to_string());
        }
    };
    Ok(Written { bytes, notes })
}

/// Returns a PNG picture. `data` is rows as JSON, CSV or a Markdown table.
pub fn draw_chart(settings: &Value, data: &str) -> Result<Written, WriteError> {
    check_size(data)?;
    let mut notes = Vec::new();
    let bytes = chart::draw(settings, &rows::parse(data, &mut Vec::new())?, &mut notes)?;
    Ok(Written { bytes, notes })
}

fn check_size(source: &str) -> Result<(), WriteError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(WriteError::new(format!("its source is larger than {} MiB", MAX_SOURCE_BYTES >> 20)));
    }
    Ok(())
}
