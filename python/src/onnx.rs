//! ONNX models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use heapwise::onnx::{self, Dim, Model, Port, Session, SessionOptions, Type};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::device::Device;
use crate::error::{Raised, Result};
use crate::gil::{self, Unlock};
use crate::tensor::{Given, Tensor};

#[pyclass(module = "heapwise._native", frozen)]
pub struct OnnxSession {
    model: Model,
    /// The outputs that are bound to an input.
    #[pyo3(get)]
    bound: Vec<String>,
    /// Nobody waits for the lock with the GIL held.
    session: Mutex<Session>,
}

#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    bindings: Vec<(String, String)>,
    bind_cache: bool,
    f64_as_f32: bool,
    seed: u64,
    max_turns: Option<u64>,
}

#[derive(FromPyObject)]
enum Input {
    Tensor(Given),
    Sequence(Vec<Given>),
}

#[derive(IntoPyObject)]
enum Output {
    Tensor(Tensor),
    Sequence(Vec<Tensor>),
}

#[derive(IntoPyObject)]
enum Length {
    Fixed(usize),
    Named(Option<String>),
}

/// A port as the package's `NodeArg` takes it.
#[derive(IntoPyObject)]
struct Described {
    name: String,
    r#type: String,
    shape: Vec<Length>,
    dtype: Option<&'static str>,
    text: String,
}

impl From<onnx::Error> for Raised {
    fn from(error: onnx::Error) -> Self {
        use pyo3::exceptions::{PyNotImplementedError, PyValueError};
        let class = match (&error, error.engine()) {
            (_, Some(cause)) => crate::error::of_engine(cause),
            (onnx::Error::File(cause), _) => crate::error::of_file(cause),
            (onnx::Error::Unsupported { .. }, _) => PyNotImplementedError::new_err,
            _ => PyValueError::new_err,
        };
        class(error.to_string()).into()
    }
}

/// In onnxruntime's words.
fn type_name(ty: &Type) -> String {
    match ty {
        Type::Tensor(data_type, _) => format!("tensor({data_type})"),
        Type::Sequence(inner) => format!("seq({})", type_name(inner)),
        Type::Optional(inner) => format!("optional({})", type_name(inner)),
        _ => "unknown".into(),
    }
}

fn describe(port: &Port) -> Described {
    let (data_type, dims) = match port.ty.innermost() {
        Type::Tensor(data_type, dims) => (Some(data_type), dims.as_deref().unwrap_or_default()),
        _ => (None, &[][..]),
    };
    let length = |dim: &Dim| match dim {
        Dim::Fixed(length) => Length::Fixed(*length),
        Dim::Named(name) => Length::Named(Some(name.clone())),
        Dim::Unnamed => Length::Named(None),
    };
    Described {
        name: port.name.clone(),
        r#type: type_name(&port.ty),
        shape: dims.iter().map(length).collect(),
        dtype: data_type.and_then(|own| own.dtype()).map(|own| own.name()),
        text: port.ty.to_string(),
    }
}

fn value_of(input: Option<Input>) -> onnx::Value {
    match input {
        Some(Input::Tensor(given)) => given.0.into(),
        Some(Input::Sequence(items)) => Vec::from_iter(items.into_iter().map(|own| own.0)).into(),
        None => onnx::Value::None,
    }
}

fn output_of(value: &onnx::Value) -> Option<Output> {
    let mut tensors = value.tensors().iter().cloned().map(Tensor::from);
    match value {
        onnx::Value::Sequence(_) => Some(Output::Sequence(tensors.collect())),
        _ => tensors.next().map(Output::Tensor),
    }
}

#[pymethods]
impl OnnxSession {
    #[new]
    fn new(py: Python<'_>, source: Source, device: &Device, settings: Settings) -> Result<Self> {
        py.unlocked(|| {
            let model = match &source {
                Source::Bytes(bytes) => Model::from_bytes(bytes.to_vec())?,
                Source::Path(path) => Model::open(path)?,
            };
            let mut options = SessionOptions::default();
            options.bindings = settings.bindings;
            options.f64_as_f32 = settings.f64_as_f32;
            options.seed = settings.seed;
            options.max_turns = settings.max_turns.unwrap_or(options.max_turns);
            let options = if settings.bind_cache { options.bind_cache(&model) } else { options };
            let session = Session::new(&model, &device.0, &options)?.into();
            let bound = options.bindings.into_iter().map(|(output, _)| output).collect();
            Ok(Self { model, bound, session })
        })
    }

    fn inputs(&self) -> Vec<Described> {
        self.model.inputs().iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described> {
        self.model.outputs().iter().map(describe).collect()
    }

    fn producer(&self) -> &str {
        self.model.producer()
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.model.metadata().clone()
    }

    fn run(
        &self,
        py: Python<'_>,
        inputs: Vec<(String, Option<Input>)>,
    ) -> Result<Vec<(String, Option<Output>)>> {
        let (names, values): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        py.unlocked(|| {
            let inputs = names.iter().map(String::as_str).zip(values.into_iter().map(value_of));
            let outputs = gil::lock(&self.session)?.run(inputs)?;
            Ok(outputs.iter().map(|(name, value)| (name.into(), output_of(value))).collect())
        })
    }

    fn state(&self, py: Python<'_>, input: &str) -> Result<Option<Output>> {
        py.unlocked(|| Ok(output_of(&gil::lock(&self.session)?.state(input)?)))
    }

    /// The text and the steps' names of each program of the latest run.
    fn programs(&self, py: Python<'_>) -> Result<Vec<(String, Vec<&'static str>)>> {
        py.unlocked(|| {
            let session = gil::lock(&self.session)?;
            Ok(session.programs().map(|own| (own.to_string(), own.kernels().collect())).collect())
        })
    }
}
