//! Runs one op at once, by a cached plan.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Site;
use super::prepared::Prepared;
use crate::error::Fault;
use crate::graph::Graph;
use crate::memory::Storage;
use crate::tensor::Data;
use crate::{Device, Result};

/// How many plans each generation of the cache holds.
const GENERATION: usize = 1024;

/// The plans of recent ops. One that goes unused for a whole generation is dropped.
#[derive(Default)]
pub(crate) struct PlanCache(Mutex<[HashMap<Graph, Arc<Prepared>>; 2]>);

impl PlanCache {
    pub fn clear(&self) {
        let plans = std::mem::take(&mut *self.0.lock());
        drop(plans);
    }

    fn get(&self, device: &Device, graph: &Graph, max_buffer: u64) -> Result<Arc<Prepared>, Fault> {
        let is_current = |prepared: &Arc<Prepared>| prepared.max_buffer == max_buffer;
        let older = {
            let [young, old] = &mut *self.0.lock();
            if let Some(prepared) = young.get(graph).cloned().filter(is_current) {
                return Ok(prepared);
            }
            old.remove(graph).filter(is_current)
        };
        // Compiling is slow, so other threads go on meanwhile.
        let prepared = match older {
            Some(prepared) => prepared,
            None => Arc::new(Prepared::new(device, graph, max_buffer)?),
        };
        let [young, old] = &mut *self.0.lock();
        if young.len() == GENERATION {
            *old = std::mem::take(young);
        }
        young.insert(graph.clone(), prepared.clone());
        Ok(prepared)
    }
}

/// Queues a graph, and gives the memory of each value that it makes and keeps.
pub(super) fn run(
    site: &Site<'_>,
    graph: &Graph,
    given: &[(usize, &Data)],
) -> Result<Vec<(usize, Data)>> {
    let device = site.device;
    let mut storages = vec![None; graph.values.len()];
    for &(value, data) in given {
        storages[value] = Some(data.stored(site)?.clone());
    }
    let attempt = |max_buffer| {
        let prepared = device.0.plans.get(device, graph, max_buffer)?;
        let (mut storages, mut made) = (storages.clone(), Vec::new());
        for &(value, sharding) in &prepared.results {
            let storage = storages[value].insert(Storage::new(device, sharding)?);
            made.push((value, Data::Stored(storage.clone())));
        }
        let workspace = prepared.lease_workspace(device)?;
        let bound = prepared.bound.iter();
        let bound =
            bound.filter_map(|shard| Some(storages[shard.value].as_ref()?.buffer(shard.index)));
        let buffers = bound.chain(workspace.iter().map(|lease| &lease.buffer));
        prepared.run(device, &buffers.cloned().collect::<Vec<_>>(), None)?;
        Ok(made)
    };
    device.retry_smaller(attempt).map_err(|fault| site.failed(fault))
}
