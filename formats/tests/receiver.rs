//! A safetensors file in pieces.

use heapwise_core::{Device, DeviceOptions, Tensor};
use heapwise_formats::{Receiver, Result, SafeTensors};

fn receive(bytes: &[u8], piece: usize) -> Result<Vec<(String, Vec<i32>)>> {
    let mut receiver = Receiver::new("weights", &cpu());
    bytes.chunks(piece).try_for_each(|piece| receiver.push(piece))?;
    Ok(receiver.finish()?.into_iter().map(|(name, x)| (name, x.to_vec().unwrap())).collect())
}

fn cpu() -> Device {
    let options = DeviceOptions::default();
    Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
}

#[test]
fn any_cuts_give_the_same_tensors_or_the_same_cause() {
    let named = [("a", vec![1, 2, 3]), ("b", vec![]), ("c", Vec::from_iter(0..100))];
    let (named, device) = (named.map(|(name, values)| (name.to_owned(), values)), cpu());
    let tensors =
        named.each_ref().map(|(_, x)| Tensor::from_slice(&device, x, &[x.len()]).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    SafeTensors::save(&path, named.iter().map(|(name, _)| name).zip(&tensors)).unwrap();
    let whole = std::fs::read(path).unwrap();
    let faults: [(&[u8], _); 5] = [
        (&whole[..whole.len() - 1], "incomplete"),
        (&whole[..20], "incomplete"),
        (&[&whole[..], &[0]].concat(), "damaged"),
        (b"<!doctype html><title>Not found</title>", "web page"),
        (b"", "empty"),
    ];
    for piece in [1, 7, 100, usize::MAX] {
        assert_eq!(receive(&whole, piece).unwrap(), named);
        for (bytes, cause) in faults {
            let error = receive(bytes, piece).unwrap_err().to_string();
            assert!(error.starts_with("weights") && error.contains(cause), "{error}");
        }
    }
}
