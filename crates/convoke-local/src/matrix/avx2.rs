//! 8-bit matrix products on AVX2.
//!
//! AVX2's byte multiplication needs one unsigned operand, and adds adjacent products in 16 bits. Inputs are
//! therefore rounded to 7 bits around `ZERO`, so that no sum overflows, and the effect of that offset is subtracted.
#![expect(unsafe_code, reason = "vector code can be called only after a check of the processor")]

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;
use std::arch::x86_64::*;
use std::array::from_fn;
use std::hint::black_box;
use std::mem::transmute;

/// How many values share one scale.
const BLOCK: usize = 32;
/// The size of a block in a GGUF file: the scale, and then one byte for each value.
const BLOCK_BYTES: usize = 2 + BLOCK;
/// How many outputs are computed together, in two vectors.
const TILE: usize = 16;
const ZERO: i32 = 64;
/// How far ahead the weights are prefetched.
const PREFETCH_TILES: usize = 6;

/// A weight matrix rearranged for AVX2. One can be created only on a processor with AVX2 and FMA.
pub(crate) struct TiledMatrix {
    /// For each 16 outputs, a tile for each block of inputs.
    tiles: Vec<Tile>,
    blocks: usize,
}

#[repr(C, align(32))]
struct Tile {
    scales: [[f32; 8]; 2],
    offsets: [[i32; 8]; 2],
    /// By group of four inputs, then by output.
    weights: [[[i32; 8]; 2]; BLOCK / 4],
}

struct InputBlock {
    scale: f32,
    groups: [i32; BLOCK / 4],
}

impl TiledMatrix {
    /// Returns `None` if the processor or the matrix is not supported.
    pub(super) fn new(weights: &QTensor) -> Result<Option<TiledMatrix>> {
        let (outputs, inputs) = weights.shape().dims2()?;
        if !is_x86_feature_detected!("avx2")
            || !is_x86_feature_detected!("fma")
            || weights.dtype() != GgmlDType::Q8_0
            || outputs % TILE != 0
        {
            return Ok(None);
        }
        let bytes = weights.data()?;
        let blocks = inputs / BLOCK;
        let stored = bytes.as_chunks::<BLOCK_BYTES>().0;
        let tile = |index: usize| {
            let block = |half: usize, lane: usize| {
                &stored[(index / blocks * TILE + half * 8 + lane) * blocks + index % blocks]
            };
            Tile {
                scales: from_fn(|half| {
                    from_fn(|lane| half::f16::from_le_bytes(from_fn(|byte| block(half, lane)[byte])).to_f32())
                }),
                offsets: from_fn(|half| {
                    from_fn(|lane| {
                        -ZERO
                            * block(half, lane)[2..]
                                .iter()
                                .map(|weight| i32::from(*weight as i8))
                                .sum::<i32>()
                    })
                }),
                weights: from_fn(|group| {
                    from_fn(|half| {
                        from_fn(|lane| {
                            i32::from_le_bytes(from_fn(|byte| block(half, lane)[2 + 4 * group + byte]))
                        })
                    })
                }),
            }
        };
        Ok(Some(TiledMatrix {
            tiles: (0..outputs / TILE * blocks).into_par_iter().map(tile).collect(),
            blocks,
        }))
    }

    pub(super) fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let tokens = x.dim(0)?;
        let values = x.flatten_all()?.to_vec1::<f32>()?;
        let inputs: Vec<_> = values.as_chunks().0.par_iter().with_min_len(512).map(quantise_block).collect();
        let rows: Vec<_> = inputs.chunks(self.blocks).collect();
        let columns = self.tiles.len() / self.blocks;
        let mut sums = vec![[0.0; TILE]; columns * tokens];
        sums.par_chunks_mut(tokens).zip(self.tiles.par_chunks(self.blocks)).for_each(|(sums, tiles)| {
            let (fours, rest) = rows.as_chunks::<4>();
            let (four_sums, rest_sums) = sums.as_chunks_mut();
            // SAFETY: `new` has checked the processor.
            unsafe {
                fours.iter().zip(four_sums).for_each(|(rows, sums)| *sums = multiply(tiles, *rows));
                rest.iter().zip(rest_sums).for_each(|(row, sums)| [*sums] = multiply(tiles, [*row]));
            }
        });
        Tensor::from_vec(sums.into_flattened(), (columns, tokens, TILE), &Device::Cpu)?
            .transpose(0, 1)?
            .reshape((tokens, columns * TILE))
    }
}

fn quantise_block(values: &[f32; BLOCK]) -> InputBlock {
    let scale =
        values.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs())) / (ZERO - 1) as f32;
    let bytes = values.map(|value| (value / scale + (ZERO as f32 + 0.5)) as u8);
    InputBlock { scale, groups: from_fn(|group| i32::from_le_bytes(from_fn(|byte| bytes[4 * group + byte]))) }
}

#[target_feature(enable = "avx2,fma")]
fn multiply<const ROWS: usize>(tiles: &[Tile], rows: [&[InputBlock]; ROWS]) -> [[f32; TILE]; ROWS] {
    // SAFETY, here and at the end: arrays and vectors of numbers of one size, where any bits are valid.
    let integers = |lanes: [i32; 8]| unsafe { transmute::<[i32; 8], __m256i>(lanes) };
    let floats = |lanes: [f32; 8]| unsafe { transmute::<[f32; 8], __m256>(lanes) };
    let ones = _mm256_set1_epi16(1);
    let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
    for (block, tile) in tiles.iter().enumerate() {
        let mut products = [[integers(tile.offsets[0]), integers(tile.offsets[1])]; ROWS];
        // `black_box` prevents unrolling, after which the compiler would reorder this loop and run out of registers.
        for (group, weights) in tile.weights.iter().enumerate().take(black_box(BLOCK / 4)) {
            // The weights come straight from memory, and the processor does not read ahead across pages.
            _mm_prefetch::<_MM_HINT_T0>(
                std::ptr::from_ref(tile)
                    .wrapping_add(PREFETCH_TILES)
                    .cast::<i8>()
                    .wrapping_add(group * size_of::<Tile>() / 8),
            );
            for row in 0..ROWS {
                let input = _mm256_set1_epi32(rows[row][block].groups[group]);
                for half in 0..2 {
                    let pairs = _mm256_maddubs_epi16(input, integers(weights[half]));
                    products[row][half] =
                        _mm256_add_epi32(products[row][half], _mm256_madd_epi16(pairs, ones));
                }
            }
        }
        for row in 0..ROWS {
            for half in 0..2 {
                let scale = _mm256_mul_ps(floats(tile.scales[half]), _mm256_set1_ps(rows[row][block].scale));
                sums[row][half] =
                    _mm256_fmadd_ps(_mm256_cvtepi32_ps(products[row][half]), scale, sums[row][half]);
            }
        }
    }
    sums.map(|halves| unsafe { transmute::<[__m256; 2], [f32; TILE]>(halves) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_close_to_the_exact_one_for_any_number_of_tokens() -> Result<()> {
        let filled = |rows: usize, seed: f32| {
            Tensor::from_iter((0..rows * 96).map(|at| (at as f32 * seed).sin()), &Device::Cpu)?
                .reshape((rows, 96))
        };
        let weights = QTensor::quantize(&filled(48, 1.7)?, GgmlDType::Q8_0)?;
        let tiled = TiledMatrix::new(&weights)?.expect("this test needs AVX2");
        for x in [
            filled(1, 1.7)?,
            filled(7, 0.3)?,
            Tensor::ones((4, 96), candle_core::DType::F32, &Device::Cpu)?,
            filled(2, 0.0)?,
        ] {
            let exact = x.matmul(&weights.dequantize(&Device::Cpu)?.t()?)?;
            let error = (tiled.forward(&x)? - exact)?.abs()?.max_all()?.to_scalar::<f32>()?;
            assert!(error < 0.25, "{error}");
        }
        Ok(())
    }
}
