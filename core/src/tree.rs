//! Tensors in containers.

use std::collections::BTreeMap;

use crate::{Result, Tensor};

/// Any nesting of tensors, such as a model's parameters: a tensor, or a `Vec`, an array, a tuple, an
/// `Option` or a `BTreeMap` of trees. A struct of yours becomes one with a single method.
pub trait Tree: Sized {
    /// The same containers around other tensors. It must visit them in the same order each time.
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self>;

    /// Its tensors, in that order.
    fn leaves(&self) -> Result<Vec<Tensor>> {
        let mut leaves = Vec::new();
        self.try_map(&mut |leaf| Ok(leaves.push_mut(leaf.clone()).clone()))?;
        Ok(leaves)
    }

    /// The same containers around these tensors. Where they run out, it keeps its own.
    fn with_leaves(&self, leaves: impl IntoIterator<Item = Tensor>) -> Result<Self> {
        let mut leaves = leaves.into_iter();
        self.try_map(&mut |own| Ok(leaves.next().unwrap_or_else(|| own.clone())))
    }
}

impl Tree for Tensor {
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        change(self)
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.iter().map(|own| own.try_map(change)).collect()
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let changed = self.iter().map(|own| own.try_map(change)).collect::<Result<Vec<_>>>()?;
        Ok(changed.try_into().ok().expect("there is one for each"))
    }
}

impl<T: Tree> Tree for Option<T> {
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.as_ref().map(|own| own.try_map(change)).transpose()
    }
}

impl<Key: Ord + Clone, T: Tree> Tree for BTreeMap<Key, T> {
    fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.iter().map(|(key, own)| Ok((key.clone(), own.try_map(change)?))).collect()
    }
}

macro_rules! tuples {
    ($(($($part:ident $place:tt),+))*) => {$(
        impl<$($part: Tree),+> Tree for ($($part,)+) {
            fn try_map(&self, change: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
                Ok(($(self.$place.try_map(change)?,)+))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
