//! A weight matrix, multiplied in the fastest way that this processor has.

#[cfg(target_arch = "x86_64")]
mod avx2;

use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{Module, Result, Tensor};

/// A quantised weight matrix, stored in the layout of the kernel that multiplies it.
pub(crate) enum Matrix {
    Candle(QMatMul),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::TiledMatrix),
}

impl Matrix {
    pub(crate) fn new(weights: QTensor) -> Result<Matrix> {
        // candle's fast 8-bit kernels need VNNI. Without it, it reads a prompt at a few tokens a second.
        #[cfg(target_arch = "x86_64")]
        if !is_x86_feature_detected!("avx512vnni")
            && !is_x86_feature_detected!("avxvnni")
            && let Some(tiled) = avx2::TiledMatrix::new(&weights)?
        {
            return Ok(Matrix::Avx2(tiled));
        }
        QMatMul::from_qtensor(weights).map(Matrix::Candle)
    }

    /// `x` has a row for each token.
    pub(crate) fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Matrix::Candle(matrix) => matrix.forward(x),
            #[cfg(target_arch = "x86_64")]
            Matrix::Avx2(matrix) => matrix.forward(x),
        }
    }
}
