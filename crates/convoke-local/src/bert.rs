//! BERT's forward pass, with the mean of its output as a text's vector.
//!
//! Four fifths of a multilingual checkpoint is its table of tokens. That stays on disk, and only the rows in use are read.

use crate::download::CHECKPOINT;
use crate::weights::{TensorEntry, read_header};
use crate::{Error, file_error};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{LayerNorm, Linear};
use rayon::prelude::*;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use tokenizers::{Tokenizer, TruncationParams};

/// This covers a whole passage.
const MAX_TOKENS: usize = 256;
const TOKEN_TABLE: &str = "embeddings.word_embeddings.weight";

#[derive(Deserialize)]
struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
}

struct Checkpoint {
    file: Mutex<File>,
    data_start: u64,
    tensors: BTreeMap<String, TensorEntry>,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    output_norm: LayerNorm,
}

pub(crate) struct Bert {
    config: Config,
    tokenizer: Tokenizer,
    checkpoint: Checkpoint,
    /// The embedding of each position, plus that of the first type of token.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

fn unsupported(why: impl ToString) -> Error {
    Error::UnsupportedEmbeddingModel(why.to_string())
}

impl Checkpoint {
    fn entry(&self, name: &str) -> Result<&TensorEntry, Error> {
        let entry = self.tensors.get(name).filter(|entry| entry.dtype == "F32");
        entry.ok_or_else(|| unsupported(format!("it has no tensor {name}")))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.data_start + offset))
            .and_then(|_| file.read_exact(bytes))
            .map_err(file_error(CHECKPOINT))
    }

    fn tensor(&self, name: &str) -> Result<Tensor, Error> {
        let TensorEntry { shape, data_offsets: [start, _], .. } = self.entry(name)?;
        let mut bytes = vec![0; shape.iter().product::<usize>() * size_of::<f32>()];
        self.read(*start, &mut bytes)?;
        Ok(Tensor::from_raw_buffer(&bytes, DType::F32, shape, &Device::Cpu)?)
    }

    fn linear(&self, name: &str) -> Result<Linear, Error> {
        Ok(Linear::new(self.tensor(&format!("{name}.weight"))?, Some(self.tensor(&format!("{name}.bias"))?)))
    }

    fn norm(&self, name: &str, epsilon: f64) -> Result<LayerNorm, Error> {
        let part = |part| self.tensor(&format!("{name}.LayerNorm.{part}"));
        Ok(LayerNorm::new(part("weight")?, part("bias")?, epsilon))
    }

    fn layer(&self, index: usize, epsilon: f64) -> Result<Layer, Error> {
        let linear = |name| self.linear(&format!("encoder.layer.{index}.{name}"));
        let norm = |name| self.norm(&format!("encoder.layer.{index}.{name}"), epsilon);
        Ok(Layer {
            query: linear("attention.self.query")?,
            key: linear("attention.self.key")?,
            value: linear("attention.self.value")?,
            attention_output: linear("attention.output.dense")?,
            attention_norm: norm("attention.output")?,
            up: linear("intermediate.dense")?,
            down: linear("output.dense")?,
            output_norm: norm("output")?,
        })
    }
}

impl Bert {
    pub(crate) fn load(folder: &Path) -> Result<Bert, Error> {
        let path = folder.join("config.json");
        let json: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).map_err(file_error(&path))?).map_err(unsupported)?;
        if json["model_type"] != "bert" {
            return Err(unsupported(format!("its model_type is {}", json["model_type"])));
        }
        let config: Config = serde_json::from_value(json).map_err(unsupported)?;
        let path = folder.join("tokenizer.json");
        let mut tokenizer = Tokenizer::from_file(&path).map_err(file_error(&path))?;
        let truncation = TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(unsupported)?;
        let path = folder.join(CHECKPOINT);
        let mut file = File::open(&path).map_err(file_error(&path))?;
        let (data_start, tensors) = read_header(&mut file).map_err(file_error(&path))?;
        let checkpoint = Checkpoint { file: Mutex::new(file), data_start, tensors };
        let token_type = checkpoint.tensor("embeddings.token_type_embeddings.weight")?.get(0)?;
        let layers =
            (0..config.num_hidden_layers).map(|index| checkpoint.layer(index, config.layer_norm_eps));
        Ok(Bert {
            positions: checkpoint
                .tensor("embeddings.position_embeddings.weight")?
                .broadcast_add(&token_type)?,
            norm: checkpoint.norm("embeddings", config.layer_norm_eps)?,
            layers: layers.collect::<Result<_, _>>()?,
            config,
            tokenizer,
            checkpoint,
        })
    }

    pub(crate) fn embed_all(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, Error> {
        texts.par_iter().map(|text| self.embed(text)).collect()
    }

    fn embed(&self, text: &str) -> Result<Vec<f32>, Error> {
        let encoding =
            self.tokenizer.encode(text, true).map_err(|error| Error::Compute(error.to_string()))?;
        let tokens = encoding.get_ids();
        let row_bytes = self.config.hidden_size * size_of::<f32>();
        let [table, _] = self.checkpoint.entry(TOKEN_TABLE)?.data_offsets;
        let mut rows = vec![0; tokens.len() * row_bytes];
        for (token, row) in tokens.iter().zip(rows.chunks_mut(row_bytes)) {
            self.checkpoint.read(table + u64::from(*token) * row_bytes as u64, row)?;
        }
        let rows = Tensor::from_raw_buffer(
            &rows,
            DType::F32,
            &[tokens.len(), self.config.hidden_size],
            &Device::Cpu,
        )?;
        let mut x = self.norm.forward(&(rows + self.positions.narrow(0, 0, tokens.len())?)?)?;
        for layer in &self.layers {
            x = layer.forward(&x, self.config.num_attention_heads)?;
        }
        Ok(x.mean(0)?.to_vec1()?)
    }
}

impl Layer {
    fn forward(&self, x: &Tensor, heads: usize) -> candle_core::Result<Tensor> {
        let (tokens, width) = x.dims2()?;
        let by_head = |projection: &Linear| {
            projection.forward(x)?.reshape((tokens, heads, ()))?.transpose(0, 1)?.contiguous()
        };
        let query = (by_head(&self.query)? / ((width / heads) as f64).sqrt())?;
        let weights = candle_nn::ops::softmax_last_dim(&query.matmul(&by_head(&self.key)?.t()?)?)?;
        let attended = weights.matmul(&by_head(&self.value)?)?.transpose(0, 1)?.reshape((tokens, width))?;
        let x = self.attention_norm.forward(&(self.attention_output.forward(&attended)? + x)?)?;
        self.output_norm.forward(&(self.down.forward(&self.up.forward(&x)?.gelu_erf()?)? + x)?)
    }
}
