//! Finds an installed font for each character, for a PDF or a chart. `CONVOKE_FONTS` names a folder to use instead.

use crate::WriteError;
use fontdb::{Database, FaceInfo, ID, Source, Stretch, Style, Weight};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use ttf_parser::Face;

/// These are tried in order, and then every other font.
const FAMILIES: [&str; 18] = [
    "Noto Sans",
    "Liberation Sans",
    "Arial",
    "Helvetica",
    "Noto Sans CJK SC",
    "Noto Sans SC",
    "Source Han Sans SC",
    "Source Han Sans CN",
    "Microsoft YaHei",
    "Hiragino Sans GB",
    "PingFang SC",
    "Heiti SC",
    "DejaVu Sans",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "SimHei",
    "SimSun",
];
const CODE_FAMILIES: [&str; 5] =
    ["Noto Sans Mono", "Liberation Mono", "DejaVu Sans Mono", "Menlo", "Consolas"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Typeface {
    Regular,
    Bold,
    Code,
}

pub(super) struct Font {
    pub(super) data: Arc<Vec<u8>>,
    /// Its position in a file of several fonts.
    pub(super) index: u32,
    pub(super) is_bold: bool,
    id: ID,
}

#[derive(Clone, Copy)]
pub(super) struct Glyph {
    pub(super) character: char,
    /// Its font's position in [`Fonts::used`].
    pub(super) font: usize,
    pub(super) id: u16,
    /// In multiples of the font's size.
    pub(super) advance: f32,
}

pub(super) struct Fonts {
    installed: Database,
    pub(super) used: Vec<Font>,
    glyphs: HashMap<(char, Typeface), Glyph>,
    /// The symbols that no font has.
    replaced: BTreeSet<char>,
}

impl Fonts {
    pub(super) fn find() -> Fonts {
        let mut installed = Database::new();
        match std::env::var_os("CONVOKE_FONTS").filter(|folder| !folder.is_empty()) {
            Some(folder) => installed.load_fonts_dir(folder),
            None => installed.load_system_fonts(),
        }
        // With this, a machine without fonts can still write European languages.
        installed.load_font_source(Source::Binary(Arc::new(dejavu::sans::regular())));
        Fonts { installed, used: Vec::new(), glyphs: HashMap::new(), replaced: BTreeSet::new() }
    }

    pub(super) fn glyphs(&mut self, text: &str, typeface: Typeface) -> Result<Vec<Glyph>, WriteError> {
        let is_invisible = |c: &char| {
            c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
        };
        text.chars().filter(|c| !is_invisible(c)).map(|c| self.glyph(c, typeface)).collect()
    }

    pub(super) fn note(&self) -> Option<String> {
        let symbols: String = self.replaced.iter().take(20).collect();
        (!symbols.is_empty()).then(|| format!("No installed font has {symbols}, so `?` stands there."))
    }

    fn glyph(&mut self, character: char, typeface: Typeface) -> Result<Glyph, WriteError> {
        if let Some(glyph) = self.glyphs.get(&(character, typeface)) {
            return Ok(*glyph);
        }
        // From Hebrew to Burmese, letters join or change places, which needs a shaping engine.
        if ('\u{590}'..='\u{109f}').contains(&character) {
            return Err(WriteError::new(format!(
                "the script of `{character}` cannot be set here. Write a .docx file"
            )));
        }
        let glyph = match self.search(character, typeface) {
            Some(glyph) => glyph,
            None if character.is_alphanumeric() || character.is_ascii() => {
                return Err(WriteError::new(format!(
                    "no installed font has `{character}`. Install Noto Sans CJK, as with `apt install fonts-noto-cjk`, or set \
                     CONVOKE_FONTS to a folder of fonts"
                )));
            }
            None if character.is_whitespace() => self.glyph(' ', typeface)?,
            None if character == '✅' => self.glyph('✓', typeface)?,
            None if character == '❌' => self.glyph('✗', typeface)?,
            None => {
                self.replaced.insert(character);
                self.glyph('?', typeface)?
            }
        };
        self.glyphs.insert((character, typeface), glyph);
        Ok(glyph)
    }

    fn search(&mut self, character: char, typeface: Typeface) -> Option<Glyph> {
        let code_families = if typeface == Typeface::Code { &CODE_FAMILIES[..] } else { &[] };
        let weight = if typeface == Typeface::Bold { Weight::BOLD } else { Weight::NORMAL };
        let rank = |face: &&FaceInfo| {
            let is_family = |family: &&str| face.families.iter().any(|(name, _)| name == family);
            let family = code_families.iter().chain(&FAMILIES).position(is_family).unwrap_or(usize::MAX);
            (
                family,
                face.style != Style::Normal,
                face.stretch != Stretch::Normal,
                face.weight.0.abs_diff(weight.0),
            )
        };
        let mut faces: Vec<_> = self.installed.faces().collect();
        faces.sort_by_cached_key(rank);
        for face in faces {
            let position = self.used.iter().position(|font| font.id == face.id);
            let found = match position.map(|position| &self.used[position]) {
                Some(font) => look_up(&font.data, font.index, character),
                None => self
                    .installed
                    .with_face_data(face.id, |data, index| look_up(data, index, character))
                    .flatten(),
            };
            let Some((id, advance)) = found else { continue };
            let font = position.unwrap_or(self.used.len());
            if position.is_none() {
                let data = Arc::new(self.installed.with_face_data(face.id, |data, _| data.to_vec())?);
                self.used.push(Font {
                    data,
                    index: face.index,
                    is_bold: face.weight >= Weight::SEMIBOLD,
                    id: face.id,
                });
            }
            return Some(Glyph { character, font, id, advance });
        }
        None
    }
}

/// The glyph's id and advance. A font of coloured pictures has no outlines, and so does not count.
fn look_up(data: &[u8], index: u32, character: char) -> Option<(u16, f32)> {
    let face = Face::parse(data, index).ok()?;
    let id = face.glyph_index(character)?;
    let advance = f32::from(face.glyph_hor_advance(id)?) / f32::from(face.units_per_em());
    (character.is_whitespace() || face.glyph_bounding_box(id).is_some()).then_some((id.0, advance))
}
