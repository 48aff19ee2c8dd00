//! Working on a blob's value without holding its lock.

use std::any::Any;

use crate::BlobHandle;

impl BlobHandle {
    /// Takes the `T` out of the blob during `work`, which may therefore wait, or lock other blobs.
    ///
    /// The blob holds the default `T` meanwhile. If it held no `T`, `work` starts from the default.
    #[doc(hidden)]
    pub fn with_taken<T, R>(&self, work: impl FnOnce(&mut T) -> R) -> R
    where
        T: Any + Default + Send + Sync,
    {
        let mut value = std::mem::take(self.write().get_or_default::<T>());
        let outcome = work(&mut value);
        *self.write().get_or_default() = value;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blob_is_free_while_its_value_is_out() {
        let blob = BlobHandle::default();
        for _ in 0..2 {
            blob.with_taken(|count: &mut u32| *count += 1 + *blob.write().get_or_default::<u32>());
        }
        assert_eq!(blob.read().downcast_ref::<u32>(), Some(&2));
    }
}
