//! The Llama forward pass. It is implemented here because candle's version cannot truncate its key-value
//! cache to a shared prefix.

use crate::matrix::Matrix;
use crate::prefix_cache::{PrefixCache, common_prefix_len};
use crate::weights::{Config, Weights};
use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope;

/// A model's weights, and its key-value cache for the active conversation.
pub(crate) struct Llama {
    pub(crate) config: Config,
    embedding: QMatMul,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Matrix,
    cos: Tensor,
    sin: Tensor,
    /// The tokens whose keys and values are cached.
    cached_tokens: Vec<u32>,
    prefix_cache: PrefixCache,
}

struct Layer {
    attention_norm: Tensor,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    output: Matrix,
    mlp_norm: Tensor,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    /// The cached keys and values have the shape heads × positions × head size.
    keys: Tensor,
    values: Tensor,
}

impl Llama {
    pub(crate) fn load(config: Config, weights: &mut Weights) -> Result<Llama> {
        let matrix = |weights: &mut Weights, name: &str| Matrix::new(weights.take(name)?);
        let vector = |weights: &mut Weights, name: &str| weights.take(name)?.dequantize(&Device::Cpu);
        let head_size = config.hidden_size / config.num_attention_heads;
        let empty = || Tensor::zeros((config.num_key_value_heads, 1, head_size), DType::F32, &Device::Cpu);
        let mut layers = Vec::new();
        for layer in 0..config.num_hidden_layers {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            layers.push(Layer {
                attention_norm: vector(weights, &name("input_layernorm"))?,
                query: matrix(weights, &name("self_attn.q_proj"))?,
                key: matrix(weights, &name("self_attn.k_proj"))?,
                value: matrix(weights, &name("self_attn.v_proj"))?,
                output: matrix(weights, &name("self_attn.o_proj"))?,
                mlp_norm: vector(weights, &name("post_attention_layernorm"))?,
                gate: matrix(weights, &name("mlp.gate_proj"))?,
                up: matrix(weights, &name("mlp.up_proj"))?,
                down: matrix(weights, &name("mlp.down_proj"))?,
                keys: empty()?,
                values: empty()?,
            });
        }
        let positions = config.max_position_embeddings;
        let angles = (0..positions).flat_map(|position| {
            (0..head_size / 2).map(move |pair| {
                position as f32 / config.rope_theta.powf(2.0 * pair as f32 / head_size as f32)
            })
        });
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((positions, head_size / 2))?;
        let embedding = QMatMul::from_qtensor(weights.take("model.embed_tokens")?)?;
        Ok(Llama {
            head: matrix(weights, if weights.has("lm_head") { "lm_head" } else { "model.embed_tokens" })?,
            norm: vector(weights, "model.norm")?,
            cos: angles.cos()?,
            sin: angles.sin()?,
            cached_tokens: Vec::new(),
            prefix_cache: PrefixCache::default(),
            config,
            embedding,
            layers,
        })
    }

    /// Leaves in the cache the longest prefix of `prompt` that has been processed before, and returns its
    /// length. The last token is never included, because its logits must be computed.
    pub(crate) fn rewind_to(&mut self, prompt: &[u32]) -> Result<usize> {
        let prompt = &prompt[..prompt.len().saturating_sub(1)];
        let caches: Vec<_> = self.layers.iter().flat_map(|layer| [&layer.keys, &layer.values]).collect();
        let known = self
            .prefix_cache
            .swap(&self.cached_tokens, &caches, prompt)?
            .unwrap_or_else(|| common_prefix_len(&self.cached_tokens, prompt));
        self.cached_tokens = prompt[..known].to_vec();
        Ok(known)
    }

    pub(crate) fn cached_tokens(&self) -> &[u32] {
        &self.cached_tokens
    }

    /// Removes the last `count` tokens from the cache.
    pub(crate) fn discard_last(&mut self, count: usize) {
        self.cached_tokens.truncate(self.cached_tokens.len() - count);
    }

    /// Processes more tokens, and returns the logits that follow each of the last `wanted` of them.
    pub(crate) fn read(&mut self, tokens: &[u32], wanted: usize) -> Result<Vec<Vec<f32>>> {
        let start = self.cached_tokens.len();
        let count = tokens.len();
        let epsilon = self.config.rms_norm_eps;
        let cos = self.cos.narrow(0, start, count)?;
        let sin = self.sin.narrow(0, start, count)?;
        // The causal mask hides from each token the positions that follow it.
        let hidden = (0..count).flat_map(|row| (0..start + count).map(move |column| column > start + row));
        let mask = hidden.map(|hidden| if hidden { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_iter(mask, &Device::Cpu)?.reshape((count, start + count))?;
        let mut x = self.embedding.embedding(&Tensor::new(tokens, &Device::Cpu)?)?;
        for layer in &mut self.layers {
            let normed = rms_norm(&x, &layer.attention_norm, epsilon)?;
            x = (x + layer.attend(&normed, &self.config, start, (&cos, &sin), &mask)?)?;
            let normed = rms_norm(&x, &layer.mlp_norm, epsilon)?;
            let gated = (layer.gate.forward(&normed)?.silu()? * layer.up.forward(&normed)?)?;
            x = (x + layer.down.forward(&gated)?)?;
        }
        self.cached_tokens.extend(tokens);
        self.head.forward(&rms_norm(&x.narrow(0, count - wanted, wanted)?, &self.norm, epsilon)?)?.to_vec2()
    }
}

impl Layer {
    fn attend(
        &mut self,
        x: &Tensor,
        config: &Config,
        start: usize,
        (cos, sin): (&Tensor, &Tensor),
        mask: &Tensor,
    ) -> Result<Tensor> {
        let (count, end) = mask.dims2()?;
        let heads = config.num_attention_heads;
        let key_value_heads = config.num_key_value_heads;
        let head_size = config.hidden_size / heads;
        let by_head = |matrix: &Matrix| {
            matrix.forward(x)?.reshape((1, count, (), head_size))?.transpose(1, 2)?.contiguous()
        };
        let queries = (rope(&by_head(&self.query)?, cos, sin)? / (head_size as f64).sqrt())?;
        let keys = rope(&by_head(&self.key)?, cos, sin)?;
        for (cache, new) in [(&mut self.keys, keys), (&mut self.values, by_head(&self.value)?)] {
            if cache.dim(1)? < end {
                // The cache doubles in size, because the allocator would keep every buffer that small steps freed.
                let larger = Tensor::zeros(
                    (key_value_heads, end.next_power_of_two(), head_size),
                    DType::F32,
                    &Device::Cpu,
                )?;
                larger.slice_set(cache, 1, 0)?;
                *cache = larger;
            }
            cache.slice_set(&new.squeeze(0)?, 1, start)?;
        }
        // Query heads that share a key head are stacked as rows, so that the cache is never copied.
        let mut scores =
            queries.reshape((key_value_heads, (), head_size))?.matmul(&self.keys.narrow(1, 0, end)?.t()?)?;
        if count > 1 {
            scores = scores.reshape((heads, count, end))?.broadcast_add(mask)?.reshape((
                key_value_heads,
                (),
                end,
            ))?;
        }
        let mixed = softmax_last_dim(&scores)?.matmul(&self.values.narrow(1, 0, end)?)?;
        self.output.forward(
            &mixed
                .reshape((heads, count, head_size))?
                .transpose(0, 1)?
                .reshape((count, heads * head_size))?,
        )
    }
}
