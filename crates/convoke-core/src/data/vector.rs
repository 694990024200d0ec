//! A text's embedding, with one byte for each dimension. That is a quarter of the size, and ranks nearly the same.

pub struct Vector {
    /// Each is an `i8`.
    bytes: Vec<u8>,
    length: f32,
}

impl Vector {
    pub fn from_floats(values: &[f32]) -> Vector {
        let largest = values.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
        Vector::from_bytes(
            values.iter().map(|value| ((value / largest * 127.0).round() as i8).cast_unsigned()).collect(),
        )
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Vector {
        Vector { length: (dot(&bytes, &bytes) as f32).sqrt().max(1.0), bytes }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The cosine of their angle. `None` if they differ in size, and so come from different models.
    pub fn similarity(&self, other: &Vector) -> Option<f32> {
        (self.bytes.len() == other.bytes.len())
            .then(|| dot(&self.bytes, &other.bytes) as f32 / self.length / other.length)
    }
}

fn dot(a: &[u8], b: &[u8]) -> i32 {
    let products = a.iter().zip(b).map(|(a, b)| i32::from(a.cast_signed()) * i32::from(b.cast_signed()));
    products.fold(0, i32::wrapping_add)
}
