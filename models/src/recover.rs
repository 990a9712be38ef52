//! Goes on after a device is lost.

use heapwise::Device;

use crate::{Error, Result};

/// How many losses in a row, with no progress between them, are put up with.
pub(crate) const PATIENCE: usize = 3;

pub(crate) fn is_loss(error: &Error) -> bool {
    use heapwise::Error::{DeviceLost, TensorLost};
    matches!(error, Error::Engine(DeviceLost { recoverable: true, .. } | TensorLost { .. }))
}

/// Repeats `attempt` while it ends in a loss, and tells it whether one has come before.
pub(crate) fn despite_losses<T>(mut attempt: impl FnMut(bool) -> Result<T>) -> Result<T> {
    (0..PATIENCE).fold(attempt(false), |outcome, _| match outcome {
        Err(error) if is_loss(&error) => attempt(true),
        outcome => outcome,
    })
}

pub(crate) fn recover<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Result<()> {
    Ok(devices.into_iter().try_for_each(Device::recover)?)
}
