//! Breaks a text into lines, where Unicode allows a break. Lengths are in points.

use crate::WriteError;
use crate::writers::blocks::{Style, Text};
use crate::writers::fonts::{Fonts, Glyph, Typeface};
use unicode_linebreak::{BreakOpportunity, linebreaks};

#[derive(Clone, Copy)]
pub(super) struct Look {
    pub(super) size: f32,
    pub(super) color: u32,
    pub(super) is_bold: bool,
}

/// Glyphs of one font and one style.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) glyphs: Vec<Glyph>,
    pub(super) style: Style,
    pub(super) look: Look,
}

#[derive(Clone, Default)]
pub(super) struct Line {
    pub(super) runs: Vec<Run>,
    pub(super) width: f32,
}

impl Run {
    pub(super) fn width(&self) -> f32 {
        self.glyphs.iter().map(|glyph| glyph.advance).sum::<f32>() * self.look.size
    }
}

impl Line {
    fn push(&mut self, glyph: Glyph, style: &Style, look: Look) {
        self.width += glyph.advance * look.size;
        match self.runs.last_mut() {
            Some(run) if run.style == *style && run.glyphs[0].font == glyph.font => run.glyphs.push(glyph),
            _ => {
                let look = Look { is_bold: look.is_bold || style.is_bold, ..look };
                self.runs.push(Run { glyphs: vec![glyph], style: style.clone(), look });
            }
        }
    }
}

/// A word that is wider than `width` is broken anywhere.
pub(super) fn break_lines(
    text: &Text,
    look: Look,
    width: f32,
    fonts: &mut Fonts,
) -> Result<Vec<Line>, WriteError> {
    let plain = text.plain();
    let mut characters = text.0.iter().flat_map(|span| span.text.chars().map(|c| (c, &span.style)));
    let mut lines = Vec::new();
    let mut line = Line::default();
    let mut start = 0;
    for (end, opportunity) in linebreaks(&plain) {
        let mut word = Vec::new();
        for (character, style) in characters.by_ref().take(plain[start..end].chars().count()) {
            let typeface = match style {
                Style { is_code: true, .. } => Typeface::Code,
                _ if style.is_bold || look.is_bold => Typeface::Bold,
                _ => Typeface::Regular,
            };
            word.extend(
                fonts
                    .glyphs(character.encode_utf8(&mut [0; 4]), typeface)?
                    .into_iter()
                    .map(|glyph| (glyph, style)),
            );
        }
        start = end;
        let width_of = |glyph: &Glyph| if glyph.character == ' ' { 0.0 } else { glyph.advance * look.size };
        let mut needed: f32 = word.iter().map(|(glyph, _)| width_of(glyph)).sum();
        for (glyph, style) in word {
            let next = std::mem::take(&mut needed).max(width_of(&glyph));
            if next > 0.0 && line.width + next > width && !line.runs.is_empty() {
                lines.push(std::mem::take(&mut line));
            }
            line.push(glyph, style, look);
        }
        if opportunity == BreakOpportunity::Mandatory {
            lines.push(std::mem::take(&mut line));
        }
    }
    Ok(lines)
}
