//! Links what a file states outright: initializers, Constant nodes and attributes.

use super::link::{Linker, Site};
use super::{ABSENT, Attribute, Attributes, Slot};
use crate::file::proto::TensorProto;
use crate::file::{DataType, Stored};
use crate::{Error, Result};

/// The attributes that name the type of a result.
const TYPE_ATTRIBUTES: [&str; 4] = ["to", "dtype", "output_datatype", "output_dtype"];

impl<'m> Linker<'m> {
    pub fn constant(&mut self, stored: Stored) -> Slot {
        let slot = self.slot();
        self.linked.constants.push((slot, stored));
        slot
    }

    fn stored(&mut self, tensor: &TensorProto) -> Result<Stored> {
        let data_type = DataType(tensor.data_type);
        if data_type.0 == 0 {
            return Err(Error::invalid(format_args!("the tensor `{}` has no type", tensor.name)));
        }
        if !data_type.has_4_bits() {
            self.need_type(data_type);
        }
        // A model with a type that is missing never runs.
        Ok(Stored::read(tensor, self.source)?.unwrap_or_else(|| Stored::of_floats(&[0], &[])))
    }

    pub fn tensor(&mut self, tensor: &TensorProto) -> Result<Slot> {
        if let Some(&slot) = self.tensors.get(&std::ptr::from_ref(tensor)) {
            return Ok(slot);
        }
        let stored = self.stored(tensor)?;
        let (data_type, slot) = (stored.data_type, self.constant(stored));
        self.tensors.insert(tensor, slot);
        self.narrow.extend(data_type.has_4_bits().then_some((slot, data_type)));
        Ok(slot)
    }

    pub fn attributes(&mut self, site: &Site<'m>) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        for (&name, proto) in &site.attributes {
            self.spend(Attribute::size_of(proto))?;
            if TYPE_ATTRIBUTES.contains(&name) {
                self.need_type(DataType::of_attribute(proto.i));
            }
            let attribute = match &proto.t {
                Some(tensor) => {
                    // It is read in each run, when the file may have changed.
                    let stored = self.stored(tensor)?;
                    self.spend(stored.bytes.len() / 8)?;
                    Attribute::Tensor(Stored { bytes: stored.bytes.to_vec().into(), ..stored })
                }
                None => Attribute::read(proto),
            };
            attributes.push((name.into(), attribute));
        }
        Ok(attributes)
    }

    pub fn constant_node(&mut self, site: &Site<'m>) -> Result<Slot> {
        let Some((&name, value)) = site.attributes.iter().min_by_key(|(name, _)| **name) else {
            return Err(Error::invalid(format_args!("the constant `{}` has no value", site.name)));
        };
        self.spend(Attribute::size_of(value))?;
        let stored = match (&value.t, name) {
            (Some(tensor), _) => return self.tensor(tensor),
            (_, "value_int") => Stored::of_integers(&[], &[value.i]),
            (_, "value_ints") => Stored::of_integers(&[value.ints.len()], &value.ints),
            (_, "value_float") => Stored::of_floats(&[], &[value.f]),
            (_, "value_floats") => Stored::of_floats(&[value.floats.len()], &value.floats),
            _ => {
                self.lack(format!("Constant with `{name}`"));
                return Ok(ABSENT);
            }
        };
        Ok(self.constant(stored))
    }
}
