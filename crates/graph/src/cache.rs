//! A decoder's key-value cache, which grows in place.
//!
//! Each head has room for more tokens than it holds, so a step writes only the new ones. A [`KvCache`] is
//! a prefix of such a buffer. Only the longest prefix may grow into the spare room: any other is copied
//! first, so that one past can be continued in several ways.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_blob::Blob;
use doppio_process::sync::Mutex;
use doppio_tensor::{DType, Tensor};

/// The fewest tokens that a buffer has room for.
const MIN_CAPACITY: usize = 64;

/// The keys or the values of one layer of a decoder, as `float32[batch, heads, tokens, width]`.
///
/// Give one to a model in place of the tensor of its past, and the matching output is one too, to
/// feed to the next step. The step then copies no token but its own. A clone shares the memory.
#[derive(Clone)]
pub struct KvCache {
    buffer: Arc<Mutex<Buffer>>,
    shape: [usize; 4],
}

struct Buffer {
    /// `[batch, heads, capacity, width]`.
    room: Tensor,
    /// The tokens of the longest prefix.
    filled: usize,
}

impl KvCache {
    /// A copy of `past`, which may have no tokens.
    ///
    /// # Errors
    /// Unless it is `float32` with four dimensions.
    pub fn new(past: &Tensor) -> Result<Self> {
        let shape = past.shape().try_into();
        let shape: [usize; 4] =
            shape.with_context(|| format!("a cache has four dimensions, unlike {past}"))?;
        Self::with_room_for(shape[2], shape, past)
    }

    /// `[batch, heads, tokens, width]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A copy of its tokens.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(DType::F32, &self.shape)?;
        copy_prefix(self.shape, &self.buffer.lock().room, &mut tensor)?;
        Ok(tensor)
    }

    /// A new cache with the first tokens of `source`, which `shape` counts.
    fn with_room_for(tokens: usize, shape: [usize; 4], source: &Tensor) -> Result<Self> {
        let [batch, heads, filled, width] = shape;
        let mut room = Tensor::zeros(DType::F32, &[batch, heads, capacity(tokens), width])?;
        copy_prefix(shape, source, &mut room)?;
        Ok(Self { buffer: Arc::new(Mutex::new(Buffer { room, filled })), shape })
    }
}

#[doc(hidden)]
impl KvCache {
    /// This cache followed by the tokens of a tensor of shape `new`, which `vector` gives by sample,
    /// head and position. No other cache that can still grow shares the result's buffer.
    pub fn append<'a>(
        &self,
        new: [usize; 4],
        vector: impl Fn(usize, usize, usize) -> &'a [f32],
    ) -> Result<Self> {
        let [batch, heads, held, width] = self.shape;
        let added = new[2];
        ensure!(new == [batch, heads, added, width], "cannot append {new:?} to {self}");
        let tokens = held.saturating_add(added);
        let mut grown = {
            let mut buffer = self.buffer.lock();
            if added > 0 && buffer.filled == held && capacity(held) == capacity(tokens) {
                buffer.filled = tokens;
                self.clone()
            } else {
                Self::with_room_for(tokens, self.shape, &buffer.room)?
            }
        };
        grown.shape[2] = tokens;

        let mut buffer = grown.buffer.lock();
        buffer.filled = tokens;
        let head_len = capacity(tokens).saturating_mul(width).max(1);
        for (index, head) in buffer.room.data_mut()?.chunks_exact_mut(head_len).enumerate() {
            let places = head[held * width..tokens * width].chunks_exact_mut(width);
            for (position, place) in places.enumerate() {
                place.copy_from_slice(vector(index / heads, index % heads, position));
            }
        }
        drop(buffer);
        Ok(grown)
    }

    /// Lends the whole buffer, whose memory stays where it is for as long as the cache exists.
    /// Caches with as many tokens have buffers with as much room.
    pub fn with_buffer<R>(&self, lend: impl FnOnce(&mut Tensor) -> R) -> R {
        lend(&mut self.buffer.lock().room)
    }
}

/// Doubling keeps the copies of a long generation to about one for each token.
fn capacity(tokens: usize) -> usize {
    match tokens {
        0 => 0,
        _ => tokens.checked_next_power_of_two().unwrap_or(tokens).max(MIN_CAPACITY),
    }
}

/// Copies the first tokens of each head, which `shape` counts.
fn copy_prefix(shape: [usize; 4], source: &Tensor, target: &mut Tensor) -> Result<()> {
    let [.., tokens, width] = shape;
    let head_len = |tensor: &Tensor| tensor.shape()[2].saturating_mul(width).max(1);
    let sources = source.data::<f32>()?.chunks_exact(head_len(source));
    let target_len = head_len(target);
    for (from, to) in sources.zip(target.data_mut()?.chunks_exact_mut(target_len)) {
        to[..tokens * width].copy_from_slice(&from[..tokens * width]);
    }
    Ok(())
}

/// The shape of a tensor or a cache.
pub fn shape_of(value: &Blob) -> Result<&[usize]> {
    match value.downcast_ref::<KvCache>() {
        Some(cache) => Ok(cache.shape()),
        None => Ok(value.tensor()?.shape()),
    }
}

impl fmt::Display for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a cache of float32{:?}", self.shape)
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KvCache").field(&self.shape).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two heads of width one, which hold these tokens and their negatives.
    fn tensor(tokens: &[f32]) -> Tensor {
        let both = Vec::from_iter(tokens.iter().copied().chain(tokens.iter().map(|x| -x)));
        Tensor::from_slice(&[1, 2, tokens.len(), 1], &both).unwrap()
    }

    fn push(cache: &KvCache, token: f32) -> KvCache {
        let heads = [token, -token];
        cache.append([1, 2, 1, 1], |_, head, _| &heads[head..=head]).unwrap()
    }

    #[test]
    fn a_long_generation_moves_only_when_its_room_doubles() {
        let mut cache = KvCache::new(&tensor(&[])).unwrap();
        let mut moves = 0;
        let tokens = Vec::from_iter((0..300u16).map(f32::from));
        for &token in &tokens {
            let grown = push(&cache, token);
            moves += usize::from(!Arc::ptr_eq(&grown.buffer, &cache.buffer));
            cache = grown;
        }
        assert_eq!(cache.to_tensor().unwrap(), tensor(&tokens));
        assert_eq!(moves, [64, 128, 256, 512].len());
    }

    #[test]
    fn two_continuations_of_one_past_do_not_disturb_each_other() {
        let past = KvCache::new(&tensor(&[1.0])).unwrap();
        let first = push(&past, 2.0);
        let second = push(&past, 3.0);
        let longer = push(&first, 4.0);
        assert_eq!(past.to_tensor().unwrap(), tensor(&[1.0]));
        assert_eq!(first.to_tensor().unwrap(), tensor(&[1.0, 2.0]));
        assert_eq!(second.to_tensor().unwrap(), tensor(&[1.0, 3.0]));
        assert_eq!(longer.to_tensor().unwrap(), tensor(&[1.0, 2.0, 4.0]));
    }

    #[test]
    fn tokens_of_another_shape_are_refused() {
        let past = KvCache::new(&tensor(&[1.0])).unwrap();
        let error = past.append([1, 3, 1, 1], |_, _, _| &[0.0]).unwrap_err().to_string();
        assert_eq!(error, "cannot append [1, 3, 1, 1] to a cache of float32[1, 2, 1, 1]");
    }
}
