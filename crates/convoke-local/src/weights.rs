//! Reads a checkpoint's configuration, quantises its weights to 8 bits, and loads the quantised weights.

use crate::{Error, file_error};
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Tensor};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The fields of a checkpoint's `config.json` that the forward pass needs.
#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) num_hidden_layers: usize,
    pub(crate) num_attention_heads: usize,
    pub(crate) num_key_value_heads: usize,
    pub(crate) max_position_embeddings: usize,
    pub(crate) rms_norm_eps: f32,
    pub(crate) rope_theta: f32,
    pub(crate) vocab_size: usize,
}

impl Config {
    pub(crate) fn read(folder: &Path) -> Result<Config, Error> {
        let path = folder.join("config.json");
        let unsupported = |why: String| Error::UnsupportedModel(format!("{}: {why}", path.display()));
        let text = fs::read(&path).map_err(|error| unsupported(error.to_string()))?;
        let json: serde_json::Value =
            serde_json::from_slice(&text).map_err(|error| unsupported(error.to_string()))?;
        if json["model_type"] != "llama" {
            return Err(unsupported(format!("its model_type is {}", json["model_type"])));
        }
        if !json["rope_scaling"].is_null() || json["attention_bias"] == true {
            return Err(unsupported("rope_scaling and attention_bias are not supported".into()));
        }
        serde_json::from_value(json).map_err(|error| unsupported(error.to_string()))
    }
}

#[derive(Deserialize)]
pub(crate) struct TensorEntry {
    pub(crate) dtype: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) data_offsets: [u64; 2],
}

/// Returns the offset at which a safetensors file's data starts, and its list of tensors. candle's own
/// readers would hold the whole file in memory.
pub(crate) fn read_header(file: &mut File) -> io::Result<(u64, BTreeMap<String, TensorEntry>)> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let mut entries: serde_json::Map<_, _> = serde_json::from_reader(BufReader::new(file.take(length)))?;
    entries.remove("__metadata__");
    Ok((8 + length, serde_json::from_value(entries.into())?))
}

/// Writes a GGUF container that keeps the checkpoint's own tensor names and row order.
pub(crate) fn quantise(checkpoint: &Path, to: &mut File) -> Result<(), Error> {
    let mut file = File::open(checkpoint).map_err(file_error(checkpoint))?;
    let (start, entries) = read_header(&mut file).map_err(file_error(checkpoint))?;
    let mut quantised = Vec::new();
    for (name, TensorEntry { dtype, shape, data_offsets: [from, to] }) in entries {
        let mut bytes = Vec::new();
        let read = file
            .seek(SeekFrom::Start(start + from))
            .and_then(|_| (&file).take(to.saturating_sub(from)).read_to_end(&mut bytes));
        read.map_err(file_error(checkpoint))?;
        let dtype: DType = dtype.to_lowercase().parse().map_err(file_error(checkpoint))?;
        if bytes.len() != shape.iter().product::<usize>() * dtype.size_in_bytes() {
            return Err(file_error(checkpoint)("it is cut short. Delete it"));
        }
        let tensor = Tensor::from_raw_buffer(&bytes, dtype, &shape, &Device::Cpu)?;
        let kind = if tensor.rank() == 2 { GgmlDType::Q8_0 } else { GgmlDType::F32 };
        quantised.push((name, QTensor::quantize(&tensor, kind)?));
    }
    let named: Vec<_> = quantised.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut writer = BufWriter::new(to);
    gguf_file::write(&mut writer, &[], &named).map_err(file_error("the cache"))?;
    writer.flush().map_err(file_error("the cache"))
}

/// An open GGUF file, from which tensors are loaded by name.
pub(crate) struct Weights {
    file: File,
    content: gguf_file::Content,
}

impl Weights {
    pub(crate) fn open(path: &Path) -> Result<Weights, Error> {
        let mut file = File::open(path).map_err(file_error(path))?;
        let content = gguf_file::Content::read(&mut file).map_err(file_error(path))?;
        Ok(Weights { file, content })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.content.tensor_infos.contains_key(&format!("{name}.weight"))
    }

    pub(crate) fn take(&mut self, name: &str) -> candle_core::Result<QTensor> {
        self.content.tensor(&mut self.file, &format!("{name}.weight"), &Device::Cpu)
    }
}
