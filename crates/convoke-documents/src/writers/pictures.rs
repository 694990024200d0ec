//! A picture for a document, as PNG or JPEG.

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use std::io::Cursor;

/// A picture is not enlarged beyond this many points for each pixel.
const POINTS_PER_PIXEL: f32 = 0.75;

pub(super) struct Picture {
    pub(super) bytes: Vec<u8>,
    pub(super) is_jpeg: bool,
    pub(super) description: String,
    width: f32,
    height: f32,
}

impl Picture {
    /// Decodes all of it, so that a damaged file is found now. A phone's photograph is turned upright.
    pub(super) fn new(mut bytes: Vec<u8>, description: String) -> ImageResult<Picture> {
        let format = image::guess_format(&bytes)?;
        let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
        image::Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        let is_jpeg = format == ImageFormat::Jpeg;
        if orientation != Orientation::NoTransforms || !is_jpeg && format != ImageFormat::Png {
            image.apply_orientation(orientation);
            bytes.clear();
            image.write_to(Cursor::new(&mut bytes), if is_jpeg { format } else { ImageFormat::Png })?;
        }
        Ok(Picture {
            bytes,
            is_jpeg,
            description,
            width: image.width() as f32,
            height: image.height() as f32,
        })
    }

    /// Its width and height within a box, in points.
    pub(super) fn fit(&self, width: f32, height: f32) -> (f32, f32) {
        let scale = (width / self.width).min(height / self.height).min(POINTS_PER_PIXEL);
        (self.width * scale, self.height * scale)
    }
}
