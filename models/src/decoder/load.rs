//! A decoder from a checkpoint.

use heapwise::formats::SafeTensors;
use heapwise::{Device, Tensor};

use super::weights::{EMBEDDING, OUTPUT, Weights};
use super::{Decoder, check_weight};
use crate::{ModelFolder, Progress, Result};

impl Decoder {
    /// Uploads the weights of a folder, in their stored dtypes. Every name and shape is checked
    /// before the first byte moves.
    pub fn load(
        device: &Device,
        folder: &ModelFolder,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self> {
        let file = folder.weights()?;
        let mut config = folder.config().clone();
        config.tied_embeddings &= !holds_distinct_tables(&file);
        // Of two tied names, a writer may have kept either.
        let only_output =
            config.tied_embeddings && file.contains(OUTPUT) && !file.contains(EMBEDDING);
        let stored =
            |name: &str| file.get(if only_output && name == EMBEDDING { OUTPUT } else { name });

        let mut report = Progress { item: "weights", done: 0, total: 0 };
        Weights::collect(&config, &mut |name, shape| {
            let weight = stored(name)?;
            report.total += weight.bytes.len() as u64;
            check_weight(name, shape, weight.dtype, weight.shape)
        })?;

        progress(report);
        let decoder = Self::new(device, &config, |name, shape| {
            let weight = stored(name)?;
            let tensor = Tensor::from_bytes(device, weight.dtype, shape, weight.bytes)?;
            report.done += weight.bytes.len() as u64;
            progress(report);
            Ok(tensor)
        })?;
        device.wait()?;
        Ok(decoder)
    }
}

/// Whether the output projection was trained apart from the embedding, as fine-tuning may do while
/// the config still ties them. It may have changed only the rows of added tokens.
fn holds_distinct_tables(file: &SafeTensors) -> bool {
    let (Ok(embedding), Ok(output)) = (file.get(EMBEDDING), file.get(OUTPUT)) else { return false };
    embedding.dtype == output.dtype && embedding.bytes != output.bytes
}
