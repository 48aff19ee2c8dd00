//! Values computed from a tensor's contents, such as packed weights.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use doppio_process::sync::Mutex;

use crate::budget;

/// A cache that belongs to one tensor and goes stale whenever that tensor may have changed.
///
/// Because it lives with the tensor, all threads that read one weight share one packed copy.
#[derive(Default)]
pub struct Derived {
    version: u64,
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    key: u64,
    value: Arc<dyn Any + Send + Sync>,
    filled_at: Option<u64>,
    asked_at: u64,
}

impl Derived {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub(crate) fn invalidate(&mut self) {
        self.version += 1;
    }

    /// The value of type `T` under `key`, which must encode all else that the value depends on.
    ///
    /// If it is missing or stale, `fill` overwrites the default or the old value, whose memory it
    /// may reuse. All runs share the value, so it is charged to no run's budget.
    pub fn get<T>(&self, key: u64, fill: impl FnOnce(&mut T)) -> Arc<T>
    where
        T: Default + Send + Sync + 'static,
    {
        self.refresh(self.entry::<T>(&mut self.entries.lock_or(Vec::new), key), fill)
    }

    /// Like [`get`](Self::get), but gives `None` for the first request after each change.
    ///
    /// A weight that an optimizer rewrites between uses is then never packed in vain.
    pub fn get_if_stable<T>(&self, key: u64, fill: impl FnOnce(&mut T)) -> Option<Arc<T>>
    where
        T: Default + Send + Sync + 'static,
    {
        let mut entries = self.entries.lock_or(Vec::new);
        let entry = self.entry::<T>(&mut entries, key);
        let stable = std::mem::replace(&mut entry.asked_at, self.version) == self.version;
        stable.then(|| self.refresh(entry, fill))
    }

    fn entry<'a, T>(&self, entries: &'a mut Vec<Entry>, key: u64) -> &'a mut Entry
    where
        T: Default + Send + Sync + 'static,
    {
        match entries.iter().position(|entry| entry.key == key && entry.value.is::<T>()) {
            Some(index) => &mut entries[index],
            None => entries.push_mut(Entry {
                key,
                value: Arc::new(T::default()),
                filled_at: None,
                asked_at: self.version,
            }),
        }
    }

    fn refresh<T>(&self, entry: &mut Entry, fill: impl FnOnce(&mut T)) -> Arc<T>
    where
        T: Default + Send + Sync + 'static,
    {
        if entry.filled_at != Some(self.version) {
            if let Some(old) =
                Arc::get_mut(&mut entry.value).and_then(<dyn Any + Send + Sync>::downcast_mut)
            {
                budget::exempt(|| fill(old));
            } else {
                let mut value = T::default();
                budget::exempt(|| fill(&mut value));
                entry.value = Arc::new(value);
            }
            entry.filled_at = Some(self.version);
        }
        Arc::clone(&entry.value).downcast().expect("entries are found by type")
    }
}

impl fmt::Debug for Derived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derived").field("version", &self.version).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use crate::Tensor;

    #[test]
    fn a_value_is_recomputed_only_after_a_change() {
        let mut tensor = Tensor::scalar(1.0f32);
        let fills = |tensor: &Tensor| *tensor.derived().get(0, |count: &mut u32| *count += 1);
        assert_eq!([fills(&tensor), fills(&tensor)], [1, 1]);
        tensor.data_mut::<f32>().unwrap()[0] = 2.0;
        assert_eq!([fills(&tensor), fills(&tensor)], [2, 2]);
    }

    #[test]
    fn a_tensor_that_changes_between_uses_is_not_stable() {
        let mut tensor = Tensor::scalar(1.0f32);
        let stable =
            |tensor: &Tensor| tensor.derived().get_if_stable(0, |_: &mut u32| {}).is_some();
        assert!(stable(&tensor));
        tensor.data_mut::<f32>().unwrap()[0] = 2.0;
        assert_eq!([stable(&tensor), stable(&tensor)], [false, true]);
    }
}
