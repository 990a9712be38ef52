//! The form in which a plan takes an argument or gives a result.

use heapwise_backend::Dims;

use super::{Call, Site};
use crate::error::Fault;
use crate::graph::maps;
use crate::memory::{Sharding, Storage};
use crate::tensor::Data;
use crate::{Device, Result, Tensor};

/// Dense, and in certain shards.
#[derive(Clone)]
pub(super) struct Port {
    pub shape: Dims,
    pub sharding: Sharding,
}

impl Port {
    pub fn like(site: &Site<'_>, example: &Tensor) -> Result<Self> {
        site.require_here(example)?;
        let own = example.data.stored(site)?.sharding;
        let sharding = match example.is_view() {
            false => Ok(own),
            true => site.device.sharding(
                own.residency,
                own.dtype,
                example.shape(),
                site.device.max_buffer(),
            ),
        };
        Ok(Self { shape: example.shape().into(), sharding: sharding.map_err(|f| site.failed(f))? })
    }

    pub fn tensor(&self, device: &Device, data: Data) -> Tensor {
        Tensor::dense(device, &self.shape, data)
    }

    pub fn check(&self, site: &Site<'_>, role: &str, index: usize, tensor: &Tensor) -> Result<()> {
        site.require_here(tensor)?;
        let (dtype, shape) = (self.sharding.dtype, &self.shape[..]);
        site.require(
            tensor.dtype() == dtype && tensor.shape() == shape,
            format_args!(
                "{role} {index} is {}{:?}, but the program is compiled for {dtype}{shape:?}",
                tensor.dtype(),
                tensor.shape()
            ),
        )
    }

    pub fn takes(&self, tensor: &Tensor) -> bool {
        tensor.data.sharding() == self.sharding && !tensor.is_view() && !tensor.has_loose_bools()
    }

    pub fn allocate(&self, device: &Device) -> Result<Data, Fault> {
        Storage::new(device, self.sharding).map(Data::Stored)
    }

    /// Copies a tensor into this form.
    pub fn adapt(&self, site: &Site<'_>, tensor: &Tensor) -> Result<Tensor> {
        let data = self.allocate(site.device).map_err(|fault| site.failed(fault))?;
        self.copy_into(site, tensor, data)
    }

    /// Copies a tensor over memory of this form, which no other tensor may show.
    pub fn copy_into(&self, site: &Site<'_>, tensor: &Tensor, data: Data) -> Result<Tensor> {
        let copy = self.tensor(site.device, data);
        let mut call = Call::from(*site);
        let (from, to) = (call.input(tensor), call.input(&copy));
        call.graph.push(maps::convert(&from, &to));
        call.finish_one(to)
    }
}
