//! A safetensors file.
#![cfg_attr(fuzzing, no_main)]

use heapwise::formats::SafeTensors;
use heapwise_fuzz::{folder, open_header, target};

fn read(bytes: &[u8]) {
    let path = folder().join("model.safetensors");
    let Some(file) = open_header(&path, bytes, |path| SafeTensors::open(path)) else { return };
    for stored in file.names().filter_map(|name| file.get(name).ok()) {
        assert_eq!(stored.bytes.len() as u64, stored.dtype.bytes(stored.shape.iter().product()));
    }
}

target!(read);
