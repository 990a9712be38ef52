//! Replays, recovery, and files that change.

use std::fs;

use heapwise_conformance::{Fault, Faults};
use heapwise_core::{DType, Device, DeviceOptions, Tensor};
use heapwise_onnx::{Error, Model, Result, Session, SessionOptions};

use crate::data;

fn cpu() -> Device {
    let options = DeviceOptions::default();
    Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options).unwrap()
}

/// The ids and the mask of two texts, of which the second is padded.
fn texts(device: &Device, tokens: usize) -> Result<[(&'static str, Tensor); 2]> {
    let ids = Tensor::arange(device, DType::I64, 0, 2 * tokens as i64, 1)?.reshape(&[2, tokens])?;
    let mask = ids.less(2 * tokens as i64 - 1)?.astype(DType::I64)?;
    Ok([("input_ids", ids), ("attention_mask", mask)])
}

fn encode(session: &mut Session, tokens: usize) -> Result<Vec<f32>> {
    let outputs = session.run(texts(session.device(), tokens)?)?;
    Ok(outputs.tensor("last_hidden_state")?.to_vec()?)
}

#[test]
fn a_shape_that_was_met_is_replayed_with_no_transfer() {
    let device = cpu();
    let mut session = Session::open(data("encoder.onnx"), &device).unwrap();
    let inputs = [3, 9].map(|tokens| texts(&device, tokens).unwrap());
    let mut run_both = || inputs.iter().for_each(|own| drop(session.run(own.clone()).unwrap()));
    (0..3).for_each(|_| run_both());
    let before = device.counters();
    run_both();
    let after = device.counters();
    assert_eq!(before.downloads, 0, "a shape was read from the device");
    assert_eq!((after.uploads, after.downloads), (before.uploads, 0));
    assert_eq!(
        (after.plans_prepared, after.allocations),
        (before.plans_prepared, before.allocations)
    );
    assert!(after.kernels > before.kernels);
}

#[test]
fn a_bound_cache_is_never_copied() {
    const CAPACITY: usize = 1 << 16;
    let (device, model) = (cpu(), Model::open(data("decoder.onnx")).unwrap());
    let options = SessionOptions::default().bind_cache(&model);
    let mut session = Session::new(&model, &device, &options).unwrap();
    let step = |count: i64| {
        let mask = Tensor::arange(&device, DType::I64, 0, 8, 1).unwrap().less(count).unwrap();
        let mask = mask.astype(DType::I64).unwrap().expand_dims(0).unwrap();
        vec![
            ("input_ids", Tensor::ones(&device, DType::I64, &[1, 1]).unwrap()),
            ("attention_mask", mask),
        ]
    };
    let empty = || Tensor::zeros(&device, DType::F32, &[1, 1, CAPACITY, 8]).unwrap();
    let caches = [("past_key_values.0.key", empty()), ("past_key_values.0.value", empty())];
    session.run(step(1).into_iter().chain(caches)).unwrap();
    device.trim().unwrap();
    let before = device.memory().device.held();
    for count in 2..6 {
        assert_eq!(session.run(step(count)).unwrap().iter().count(), 1);
    }
    assert!(device.memory().device.held() < before + empty().bytes() / 2);
    let keys = session.state("past_key_values.0.key").unwrap().tensors()[0].clone();
    assert_eq!(keys.any(-1, false).unwrap().sum(.., false).unwrap().to_vec::<i64>().unwrap(), [5]);
}

#[test]
fn a_fault_at_any_call_loses_nothing() {
    let model = Model::open(data("encoder.onnx")).unwrap();
    let load = |device: &Device| Session::new(&model, device, &SessionOptions::default());
    let expected = encode(&mut load(&cpu()).unwrap(), 5).unwrap();
    for fault in [Fault::Refusals, Fault::Loss] {
        for call in 1.. {
            let faults = Faults::default();
            let options = DeviceOptions::default();
            let backend = heapwise_backend_cpu::open(0, &options).unwrap();
            let device = faults.device(backend.into(), &options).unwrap();
            let mut session = load(&device).unwrap();
            faults.plant(fault(call));
            let outcome = encode(&mut session, 5);
            assert!(
                outcome
                    .as_ref()
                    .map_or_else(|error| error.engine().is_some(), |own| *own == expected)
            );
            if !faults.clear() {
                assert!(call > 3, "only {call} calls were made");
                break;
            }
            device.recover().unwrap();
            assert_eq!(encode(&mut session, 5).unwrap(), expected, "{:?}", fault(call));
        }
    }
}

#[test]
fn a_file_that_changes_is_not_loaded_from_and_does_not_touch_a_session() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::copy(data("encoder.onnx"), &path).unwrap();
    let (model, options) = (Model::open(&path).unwrap(), SessionOptions::default());
    let mut session = Session::new(&model, &cpu(), &options).unwrap();
    let expected = encode(&mut Session::new(&model, &cpu(), &options).unwrap(), 4).unwrap();
    // Windows refuses to truncate a mapped file.
    if fs::write(&path, b"").is_ok() {
        let error = Session::new(&model, &cpu(), &options).unwrap_err();
        assert!(
            matches!(error, Error::File(_)) && error.to_string().contains("has changed"),
            "{error}"
        );
    }
    assert_eq!(encode(&mut session, 4).unwrap(), expected);
}

#[test]
fn a_wrong_name_or_device_is_named() {
    let (device, model) = (cpu(), Model::open(data("encoder.onnx")).unwrap());
    let bound = SessionOptions::default().bind("logits", "input_ids");
    let error = Session::new(&model, &device, &bound).unwrap_err();
    assert_eq!(error.to_string(), "`logits` is not an output of the model");
    let mut session = Session::open(data("encoder.onnx"), &device).unwrap();
    let error = session.run(texts(&cpu(), 2).unwrap()).unwrap_err();
    assert!(error.to_string().starts_with("`input_ids` is on cpu"), "{error}");
}
