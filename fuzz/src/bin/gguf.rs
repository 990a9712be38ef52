//! A GGUF file: its header, its config, its tokenizer and its chat template.
#![cfg_attr(fuzzing, no_main)]

use heapwise::formats::Gguf;
use heapwise_fuzz::{folder, open_header, prepare_model, target};

fn read(bytes: &[u8]) {
    let path = folder().join("model.gguf");
    let Some(file) = open_header(&path, bytes, |path| Gguf::open(path)) else { return };
    for stored in file.names().filter_map(|name| file.get(name).ok()) {
        assert_eq!(stored.bytes.len() as u64, stored.dtype.bytes(stored.shape.iter().product()));
    }
    file.keys().for_each(|key| _ = file.metadata::<Vec<String>>(key));
    prepare_model(&path);
}

target!(read);
