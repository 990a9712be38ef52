//! An ONNX model: it is read, loaded and run.
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use heapwise::onnx::{Dim, Model, Port, Session, SessionOptions, Type, Value};
use heapwise::prelude::*;
use heapwise_fuzz::target;

static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let mut options = DeviceOptions::default();
    (options.budget, options.threads) = (Some(16 << 20), 1.try_into().ok());
    Device::open("cpu", &options).unwrap()
});

fn example(port: &Port) -> Option<Value> {
    let Type::Tensor(element, dims) = port.ty.innermost() else { return None };
    let length = |dim: &Dim| if let Dim::Fixed(length) = dim { *length } else { 2 };
    let shape = Vec::from_iter(dims.iter().flatten().map(length));
    let tensor = Tensor::ones(&DEVICE, element.dtype()?, &shape).ok()?;
    Some(if let Type::Sequence(_) = port.ty { vec![tensor].into() } else { tensor.into() })
}

fn read(bytes: &[u8]) {
    let Ok(model) = Model::from_bytes(bytes.into()) else { return };
    let mut options = SessionOptions::default().bind_cache(&model);
    (options.f64_as_f32, options.max_turns) = (true, 16);
    let Ok(mut session) = Session::new(&model, &DEVICE, &options) else { return };
    let inputs = model.inputs().iter().filter_map(|port| Some((&*port.name, example(port)?)));
    _ = session.run(inputs);
}

target!(read);
