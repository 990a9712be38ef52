//! A gradient that is being added up.

use heapwise_backend::Dims;

use super::Var;
use crate::ops::{Assemble, Cut};

/// Shares of all of a tensor, and of slices of it. Many slices cost no more than their elements.
pub(crate) struct Sum<'a> {
    shape: Dims,
    whole: Option<Var<'a>>,
    /// Slices wait until they could fill the tensor, since then they may need no zeros.
    slices: Vec<(Vec<Cut>, Var<'a>)>,
    waiting: usize,
}

impl<'a> Sum<'a> {
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.into(), whole: None, slices: Vec::new(), waiting: 0 }
    }

    pub fn add(&mut self, share: Var<'a>) {
        self.whole = Some(self.whole.map_or(share, |earlier| earlier + share));
    }

    pub fn add_to_slice(&mut self, cuts: Vec<Cut>, share: Var<'a>) {
        let is_forwards = |cut: &Cut| !matches!(cut, Cut::Range { step: ..0, .. });
        if share.shape() == self.shape && cuts.iter().all(is_forwards) {
            return self.add(share);
        }
        self.waiting += share.elements();
        self.slices.push((cuts, share));
        if self.whole.is_some() || self.waiting >= self.shape.iter().product() {
            self.whole = self.take();
        }
    }

    /// `None` if it has no share.
    pub fn take(&mut self) -> Option<Var<'a>> {
        let slices = std::mem::take(&mut self.slices);
        self.waiting = 0;
        if let Some(whole) = self.whole.take() {
            return Some(
                slices.into_iter().fold(whole, |sum, (cuts, share)| sum.add_to_slice(cuts, share)),
            );
        }
        let (slices, shares): (_, Vec<_>) = slices.into_iter().unzip();
        Some(match shares[..] {
            [] => return None,
            [first, ref others @ ..] => {
                first.with(Assemble { shape: self.shape.clone(), slices }, others)
            }
        })
    }
}
