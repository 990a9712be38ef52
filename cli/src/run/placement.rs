//! Says in one line where the weights went.

use heapwise::Bytes;
use heapwise_models::{Decoder, WeightBytes};

/// `None` if they are all in the memory of the one device that was named.
pub fn describe(
    decoder: &Decoder,
    decoding: WeightBytes,
    cached: u64,
    devices: usize,
) -> Option<String> {
    let owners = Vec::from_iter(decoder.layer_devices());
    let runs = owners.chunk_by(|first, second| first == second).filter(|_| devices > 1);
    let mut parts = Vec::from_iter(runs.map(|run| {
        let layers = if run.len() == 1 { "layer" } else { "layers" };
        format!("{} {layers} on {}", run.len(), run[0].info().id())
    }));
    let loaded = decoder.weight_bytes();
    if loaded.host + loaded.streamed > 0 {
        let (resident, total) = (Bytes(loaded.resident), Bytes(loaded.total()));
        parts.push(format!("{resident} of {total} of weights fit in device memory"));
    }
    for (bytes, fate) in [
        (decoding.host, "of tables are read from host memory"),
        (decoding.streamed, "are streamed from host memory"),
        (decoding.cpu - loaded.cpu, "are streamed for a prompt and decoded by the CPU"),
        (cached, "of their experts are cached on the device"),
    ] {
        parts.extend((bytes > 0).then(|| format!("{} {fate}", Bytes(bytes))));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}
