//! Gathers packed weights into a few large allocations, which the system backs with huge pages.
//!
//! A model reads all its weights in every run, and most are too small for a huge page of their own. On
//! small pages, the processor misses its address cache, and stops prefetching, every 4 KiB.

use std::sync::Arc;

use anyhow::Result;
use doppio_graph::{Graph, ValueId};
use doppio_tensor::{DType, Tensor};

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

/// Weights move once there are so many bytes of them, so a load holds no more than this twice.
const CHUNK: usize = 8 * HUGE_PAGE;

/// The weights that have not moved yet.
#[derive(Default)]
pub(super) struct Gatherer {
    weights: Vec<ValueId>,
    bytes: usize,
}

struct Chunk(Tensor);

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes().expect("a chunk is bytes on the host")
    }
}

impl Gatherer {
    pub(super) fn add(&mut self, graph: &mut Graph, weight: ValueId) -> Result<()> {
        let bytes = graph.tensor(weight).map_or(0, Tensor::size_bytes);
        // A large tensor has huge pages already.
        if cfg!(target_os = "linux") && (1..CHUNK).contains(&bytes) {
            self.weights.push(weight);
            self.bytes += bytes.next_multiple_of(CACHE_LINE);
        }
        if self.bytes >= CHUNK { self.gather(graph) } else { Ok(()) }
    }

    /// Moves the weights so far, if they fill a huge page.
    pub(super) fn gather(&mut self, graph: &mut Graph) -> Result<()> {
        let Self { mut weights, bytes } = std::mem::take(self);
        if bytes < HUGE_PAGE {
            return Ok(());
        }
        weights.retain(|&weight| graph.tensor(weight).is_some());
        // The allocator maps a request this large afresh. What is never touched takes no memory.
        let mut chunk = Tensor::zeros(DType::U8, &[2 * CHUNK + HUGE_PAGE])?;
        let memory = chunk.data_mut::<u8>()?;
        let mut end = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let mut starts = Vec::new();
        for tensor in weights.iter().filter_map(|&weight| graph.tensor(weight)) {
            let bytes = tensor.bytes().unwrap_or_default();
            memory[end..][..bytes.len()].copy_from_slice(bytes);
            starts.push(end);
            end += bytes.len().next_multiple_of(CACHE_LINE);
        }
        let chunk = Arc::new(Chunk(chunk));
        for (weight, start) in weights.into_iter().zip(starts) {
            let tensor = graph.constant_mut(weight).expect("it has a tensor").tensor_mut();
            *tensor =
                Tensor::from_shared_bytes(tensor.dtype(), tensor.shape(), chunk.clone(), start)?;
        }
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn weights_keep_their_values_and_lie_side_by_side() {
        let mut graph = Graph::new();
        let mut gatherer = Gatherer::default();
        let originals =
            [1, 2, 3].map(|value| Tensor::from_slice(&[200_001], &vec![value; 200_001]).unwrap());
        let weights = originals.each_ref().map(|tensor| graph.add_constant("w", tensor.clone()));
        weights.iter().for_each(|&weight| gatherer.add(&mut graph, weight).unwrap());
        gatherer.gather(&mut graph).unwrap();
        let moved = weights.map(|weight| graph.tensor(weight).unwrap());
        assert!(moved == originals.each_ref());
        let starts = moved.map(|tensor| tensor.bytes().unwrap().as_ptr().addr() % HUGE_PAGE);
        assert_eq!(starts, [0, 800_064, 1_600_128]);
    }
}
