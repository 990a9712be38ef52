//! Walks the Python objects that a compiled function can reach, which every call of it does.

use std::collections::HashMap;

use heapwise::DType;
use pyo3::exceptions::{PyAttributeError, PyTypeError, PyValueError};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple, PyType};

use crate::tensor::{Handle, Tensor};

type Object<'py> = Bound<'py, PyAny>;

enum Children {
    Items,
    Entries,
    Attributes,
    /// Of a class or a module.
    Members(Vec<Py<PyString>>),
    /// With the globals that it names.
    Function(Vec<Py<PyString>>),
}

/// Lists one part of an object's children. `unset` stands for a name that has no value.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Reader {
    children: Children,
    unset: Py<PyAny>,
}

#[pymethods]
impl Reader {
    #[new]
    fn new(kind: &str, names: Vec<Py<PyString>>, unset: Py<PyAny>) -> PyResult<Self> {
        let children = match kind {
            "items" => Children::Items,
            "entries" => Children::Entries,
            "attributes" => Children::Attributes,
            "members" => Children::Members(names),
            "function" => Children::Function(names),
            _ => return Err(crate::error::unknown("kind of children", kind).into()),
        };
        Ok(Self { children, unset })
    }

    fn __call__<'py>(&self, object: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let mut children = Vec::new();
        self.read(object, &mut children).map(|()| children)
    }
}

impl Reader {
    fn read<'py>(&self, object: &Object<'py>, to: &mut Vec<Object<'py>>) -> PyResult<()> {
        let py = object.py();
        let attributes = || object.getattr(intern!(py, "__dict__"));
        match &self.children {
            Children::Items => items(object, to),
            Children::Entries => entries(object, to),
            Children::Attributes => entries(&attributes()?, to),
            Children::Members(names) => self.look_up(&attributes()?, names, to),
            Children::Function(globals) => {
                to.push(object.getattr(intern!(py, "__code__"))?);
                to.push(object.getattr(intern!(py, "__defaults__"))?);
                to.push(object.getattr(intern!(py, "__kwdefaults__"))?);
                to.push(attributes()?);
                let closure = object.getattr(intern!(py, "__closure__"))?;
                for cell in closure.cast::<PyTuple>().into_iter().flatten() {
                    to.push(match cell.getattr(intern!(py, "cell_contents")) {
                        Err(empty) if empty.is_instance_of::<PyValueError>(py) => {
                            self.unset.bind(py).clone()
                        }
                        contents => contents?,
                    });
                }
                self.look_up(&object.getattr(intern!(py, "__globals__"))?, globals, to)
            }
        }
    }

    fn look_up<'py>(
        &self,
        namespace: &Object<'py>,
        names: &[Py<PyString>],
        to: &mut Vec<Object<'py>>,
    ) -> PyResult<()> {
        let (py, unset) = (namespace.py(), self.unset.bind(namespace.py()));
        for name in names {
            to.push(match namespace.cast_exact::<PyDict>() {
                Ok(dict) => dict.get_item(name)?.unwrap_or_else(|| unset.clone()),
                Err(_) => namespace.call_method1(intern!(py, "get"), (name, unset))?,
            });
        }
        Ok(())
    }
}

fn items<'py>(object: &Object<'py>, to: &mut Vec<Object<'py>>) -> PyResult<()> {
    if let Ok(tuple) = object.cast_exact::<PyTuple>() {
        to.extend(tuple);
    } else if let Ok(list) = object.cast_exact::<PyList>() {
        to.extend(list);
    } else {
        object.try_iter()?.try_for_each(|item| item.map(|item| to.push(item)))?;
    }
    Ok(())
}

/// The keys, and then the values.
fn entries<'py>(mapping: &Object<'py>, to: &mut Vec<Object<'py>>) -> PyResult<()> {
    if let Ok(dict) = mapping.cast_exact::<PyDict>() {
        to.extend(dict.iter().map(|(key, _)| key));
        to.extend(dict.iter().map(|(_, value)| value));
        return Ok(());
    }
    items(mapping, to)?;
    items(&mapping.call_method0(intern!(mapping.py(), "values"))?, to)
}

/// What a tensor must be for a trace to serve it.
struct Form {
    /// `None` along a dynamic axis.
    shape: Vec<Option<usize>>,
    dtype: DType,
    device: heapwise::Device,
}

impl Form {
    fn of(x: &heapwise::Tensor, dynamic: &[(usize, usize)]) -> Self {
        let fixed = |(axis, &length)| dynamic.iter().all(|own| own.0 != axis).then_some(length);
        let shape = x.shape().iter().enumerate().map(fixed).collect();
        Self { shape, dtype: x.dtype(), device: x.device().clone() }
    }

    fn fits(&self, x: &heapwise::Tensor) -> bool {
        let agrees = |(own, &length): (&Option<usize>, _)| own.is_none_or(|own| own == length);
        x.rank() == self.shape.len()
            && self.shape.iter().zip(x.shape()).all(agrees)
            && x.dtype() == self.dtype
            && *x.device() == self.device
    }
}

/// The object at `parent` is of `class`, and `read` gives its children, which end at `end`.
#[derive(FromPyObject)]
struct Step {
    parent: usize,
    #[pyo3(attribute("cls"))]
    class: Py<PyType>,
    read: Py<PyAny>,
    end: usize,
}

/// What a snapshot says of the objects at each place.
#[derive(FromPyObject)]
struct Snapshot<'py> {
    objects: Vec<Object<'py>>,
    steps: Vec<Step>,
    tensors: Vec<usize>,
    values: Vec<usize>,
    places: HashMap<usize, usize>,
    repeats: Vec<(usize, usize)>,
}

fn handle<'py>(tensor: &Object<'py>) -> PyResult<Bound<'py, Tensor>> {
    Ok(tensor.getattr(intern!(tensor.py(), "_handle"))?.cast_into()?)
}

/// Tells whether a call reaches objects like those of a snapshot. It holds none of their tensors.
#[pyclass(module = "heapwise._native", frozen)]
pub struct Pattern {
    steps: Vec<Step>,
    tensors: Vec<(usize, Form)>,
    values: Vec<(usize, Py<PyAny>)>,
    /// A write shows wherever the same object is, so the same places must be aliases, and no others.
    repeats: Vec<(usize, usize)>,
    distinct: Vec<usize>,
    /// Compares a value with another object.
    same: Py<PyAny>,
}

#[pymethods]
impl Pattern {
    /// `dynamic` is as a `Trace` takes it.
    #[new]
    fn new(
        snapshot: Snapshot<'_>,
        dynamic: HashMap<u64, Vec<(usize, usize)>>,
        same: Py<PyAny>,
    ) -> PyResult<Self> {
        let Snapshot { objects, steps, tensors, values, places, repeats } = snapshot;
        let form = |at: usize| {
            let Handle(cell) = handle(&objects[at])?.extract()?;
            let axes = dynamic.get(&cell.id).map_or(&[][..], Vec::as_slice);
            Ok((at, cell.peek(objects[at].py(), |x| Form::of(x, axes))?))
        };
        let tensors = tensors.into_iter().map(form).collect::<PyResult<_>>()?;
        let values = values.into_iter().map(|at| (at, objects[at].clone().unbind())).collect();
        Ok(Self { steps, tensors, values, repeats, distinct: places.into_values().collect(), same })
    }

    /// The objects of a call, at the places that the snapshot gave them.
    fn r#match<'py>(&self, call: Object<'py>) -> PyResult<Option<Vec<Object<'py>>>> {
        let (py, mut objects) = (call.py(), vec![call]);
        let fits = match self.walk(py, &mut objects) {
            Err(error) if error.is_instance_of::<PyAttributeError>(py) => false,
            Err(error) if error.is_instance_of::<PyTypeError>(py) => false,
            fits => fits?,
        };
        if !fits || !self.has_same_aliases(&objects) {
            return Ok(None);
        }
        for (at, old) in &self.values {
            if !old.is(&objects[*at])
                && !self.same.call1(py, (old, &objects[*at]))?.is_truthy(py)?
            {
                return Ok(None);
            }
        }
        Ok(Some(objects))
    }

    /// A class that it holds may hold the compiled function in turn.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for Step { class, read, .. } in &self.steps {
            visit.call(class)?;
            visit.call(read)?;
        }
        self.values.iter().try_for_each(|(_, value)| visit.call(value))?;
        visit.call(&self.same)
    }
}

impl Pattern {
    /// Adds all that the first object reaches, and says whether its classes, counts and tensors fit.
    fn walk<'py>(&self, py: Python<'py>, objects: &mut Vec<Object<'py>>) -> PyResult<bool> {
        objects.reserve(self.steps.last().map_or(0, |step| step.end));
        for Step { parent, class, read, end } in &self.steps {
            let (parent, read) = (objects[*parent].clone(), read.bind(py));
            if !parent.get_type().is(class) {
                return Ok(false);
            }
            match read.cast_exact::<Reader>() {
                Ok(reader) => reader.get().read(&parent, objects)?,
                Err(_) => items(&read.call1((parent,))?, objects)?,
            }
            if objects.len() != *end {
                return Ok(false);
            }
        }
        for (at, form) in &self.tensors {
            if !handle(&objects[*at])?.get().0.peek(py, |x| form.fits(x))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_same_aliases(&self, objects: &[Object<'_>]) -> bool {
        let mut addresses = Vec::from_iter(self.distinct.iter().map(|&at| objects[at].as_ptr()));
        addresses.sort_unstable();
        addresses.windows(2).all(|pair| pair[0] != pair[1])
            && self.repeats.iter().all(|&(at, first)| objects[at].is(&objects[first]))
    }
}
