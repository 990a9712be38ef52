//! The exception for each error.

use pyo3::exceptions::*;
use pyo3::prelude::*;

pyo3::create_exception!(
    heapwise,
    DeviceLostError,
    PyRuntimeError,
    "The device, or a tensor on it, was lost."
);
pyo3::create_exception!(
    heapwise,
    DeviceUnavailableError,
    PyRuntimeError,
    "There is no such backend, driver or device."
);

pyo3::create_exception!(
    heapwise,
    QueueFullError,
    PyRuntimeError,
    "A session has as many waiting requests as it takes."
);

pub type Result<T> = std::result::Result<T, Raised>;

/// Lets `?` turn our errors into exceptions.
pub struct Raised(PyErr);

/// Makes an exception with this message.
pub type Class = fn(String) -> PyErr;

pub fn of_engine(error: &heapwise::Error) -> Class {
    use heapwise::Error::*;
    match error {
        InvalidArgument { .. } | DeviceMismatch { .. } => PyValueError::new_err,
        NeverFits { .. } | OutOfMemory { .. } => PyMemoryError::new_err,
        BadIndex { .. } => PyIndexError::new_err,
        Interrupted { .. } => {
            |text| crate::gil::take_raised().unwrap_or_else(|| PyKeyboardInterrupt::new_err(text))
        }
        Unavailable { .. } => DeviceUnavailableError::new_err,
        DeviceLost { .. } | TensorLost { .. } => DeviceLostError::new_err,
        _ => PyRuntimeError::new_err,
    }
}

pub fn of_file(error: &heapwise::formats::Error) -> Class {
    use heapwise::formats::Error::*;
    match error {
        Missing { .. } | MissingShard { .. } => PyFileNotFoundError::new_err,
        Io { .. } | Unwritable { .. } | Changed { .. } => PyOSError::new_err,
        Device { cause, .. } => of_engine(cause),
        _ => PyValueError::new_err,
    }
}

fn of_model(error: &heapwise_models::Error) -> PyErr {
    use heapwise_models::Error::*;
    let class: Class = match error {
        Failed(cause) => return of_model(cause),
        QueueFull { .. } => QueueFullError::new_err,
        Engine(cause) => of_engine(cause),
        File(cause) => of_file(cause),
        NoModel { .. } => PyFileNotFoundError::new_err,
        Download { .. } => PyOSError::new_err,
        DoesNotFit { .. } => PyMemoryError::new_err,
        NotFinite { .. } => PyFloatingPointError::new_err,
        _ => PyValueError::new_err,
    };
    class(error.to_string())
}

macro_rules! raise {
    ($($error:ty => $raise:expr),*) => {$(
        impl From<&$error> for Raised {
            fn from(error: &$error) -> Self {
                Self($raise(error))
            }
        }

        impl From<$error> for Raised {
            fn from(error: $error) -> Self {
                Self::from(&error)
            }
        }
    )*};
}

raise!(
    heapwise::Error => |error: &heapwise::Error| of_engine(error)(error.to_string()),
    heapwise::formats::Error => |error: &heapwise::formats::Error| of_file(error)(error.to_string()),
    heapwise_models::Error => of_model
);

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Raised> for PyErr {
    fn from(Raised(error): Raised) -> Self {
        error
    }
}

pub fn unknown(what: &str, name: &str) -> Raised {
    PyValueError::new_err(format!("there is no {what} {name:?}")).into()
}
