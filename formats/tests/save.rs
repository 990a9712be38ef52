//! Saved tensors come back whole, and a failed save loses nothing.

use std::fs;

use heapwise_core::DType::*;
use heapwise_core::{Device, DeviceOptions, Tensor, compile};
use heapwise_formats::SafeTensors;

fn cpu() -> Device {
    let options = DeviceOptions::default();
    Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
}

#[test]
fn every_dtype_and_layout_comes_back() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.safetensors");
    let numbers = Tensor::from_slice(&device, &[0, 1, 2, 3, 4, 5], &[2, 3]).unwrap();
    let turned = |dtype| numbers.astype(dtype).unwrap().transpose(0, 1).unwrap();
    let dtypes = [U8, F16, I64, Bool, F32, I8, BF16, I32, U32];
    let mut tensors = Vec::from_iter(dtypes.map(|dtype| (format!("\"{dtype}\" é"), turned(dtype))));
    tensors.push(("empty".into(), numbers.slice(..0).unwrap()));
    tensors.push(("one byte".into(), turned(U8).slice((1, 1)).unwrap()));
    SafeTensors::save(&path, tensors.iter().map(|(name, tensor)| (name, tensor))).unwrap();

    let (file, bytes) = (SafeTensors::open(&path).unwrap(), fs::read(&path).unwrap());
    let foreign = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(foreign.tensor("\"i8\" é").unwrap().data(), [0, 3, 1, 4, 2, 5]);
    assert_eq!(file.names().count(), tensors.len());
    for (name, tensor) in &tensors {
        let loaded = file.load(name, &device).unwrap();
        assert_eq!((loaded.dtype(), loaded.shape()), (tensor.dtype(), tensor.shape()));
        assert_eq!(loaded.to_string(), tensor.to_string());
        assert_eq!(file.get(name).unwrap().bytes.as_ptr().addr() % tensor.dtype().size(), 0);
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (path, x) =
        (folder.path().join("x.safetensors"), Tensor::ones(&device, F32, &[2]).unwrap());
    SafeTensors::save(&path, [("x", &x)]).unwrap();
    let mut errors = vec![
        (SafeTensors::save(&path, [("x", &x), ("x", &x)]), "named x"),
        (SafeTensors::save(&path, [("__metadata__", &x)]), "named __metadata__"),
        (SafeTensors::save(folder.path().join("absent/x"), [("x", &x)]), "cannot write"),
    ];
    let traced = compile(std::slice::from_ref(&x), &[], |inputs, _| {
        errors.push((SafeTensors::save(&path, [("y", &inputs[0])]), "stand-in"));
        Ok(vec![])
    });
    traced.unwrap();
    for (outcome, words) in errors {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(
        SafeTensors::open(&path).unwrap().load("x", &device).unwrap().to_string(),
        "[1. 1.]"
    );
}
