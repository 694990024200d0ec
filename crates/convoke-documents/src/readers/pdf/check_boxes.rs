//! Finds the boxes of a form that are drawn and not printed, so that it can be read which are ticked.

use super::lines::Placed;
use pdf_oxide::elements::{PathContent, PathOperation};

/// The side of a box, in points.
const SIDE: std::ops::Range<f32> = 5.0..15.0;
const MAX_BOXES: usize = 500;

/// Returns a character for each box that has a label after it and no character inside. The page must be upright.
pub(super) fn find(paths: &[PathContent], characters: &[Placed]) -> Vec<Placed> {
    let is_box = |path: &&PathContent| {
        let is_square = SIDE.contains(&path.bbox.width) && (path.bbox.width - path.bbox.height).abs() < 1.0;
        is_square && path.stroke_color.is_some() && is_outline(path)
    };
    let mut boxes = Vec::new();
    for path in paths.iter().filter(is_box).take(MAX_BOXES) {
        let pdf_oxide::geometry::Rect { x, y, width: side, .. } = path.bbox;
        let level = || {
            characters.iter().filter(|own| !own.character.is_whitespace() && (own.y - y).abs() < side * 0.6)
        };
        let is_filled_in = level().any(|own| (x..x + side).contains(&(own.x + own.width / 2.0)));
        let Some(label) = level().find(|own| (x + side..x + 3.0 * side).contains(&own.x)) else { continue };
        let is_mark = |other: &PathContent| {
            let own = &other.bbox;
            let is_inside = own.x > x - 1.5
                && own.y > y - 1.5
                && own.x + own.width < x + side + 1.5
                && own.y + own.height < y + side + 1.5;
            is_inside && own.width.min(own.height) > side / 4.0 && !is_outline(other)
        };
        if !is_filled_in {
            boxes.push(Placed {
                character: if paths.iter().any(is_mark) { '☒' } else { '☐' },
                x,
                width: side,
                ..*label
            });
        }
    }
    boxes
}

/// A rectangle, or the lines around one. A tick or a cross has two lines.
fn is_outline(path: &PathContent) -> bool {
    use PathOperation::{ClosePath, LineTo, MoveTo, Rectangle};
    matches!(
        path.operations[..],
        [Rectangle(..), ..]
            | [MoveTo(..), LineTo(..), LineTo(..), LineTo(..), ClosePath | LineTo(..)]
            | [MoveTo(..), LineTo(..), LineTo(..), LineTo(..), LineTo(..), ClosePath]
    )
}
