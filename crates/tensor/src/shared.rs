//! Memory that several tensors read, or that belongs to something else, such as a mapped file.
//!
//! Shared memory is never written. A tensor that is about to write first gets memory of its own:
//! the same allocation if no other tensor reads it any more, and otherwise a copy. A tensor that
//! never shared keeps plain ownership, so its accesses touch no reference count.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::storage::{AlignedBytes, Storage};
use crate::{DType, Tensor, element_count};

#[derive(Clone)]
pub struct SharedBytes {
    owner: Owner,
    range: Range<usize>,
}

#[derive(Clone)]
enum Owner {
    /// What a tensor allocated, which the last one to hold it may take back.
    Tensors(Arc<AlignedBytes>),
    Foreign(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl SharedBytes {
    #[inline]
    pub(crate) fn as_slice(&self) -> &[u8] {
        let all = match &self.owner {
            Owner::Tensors(bytes) => bytes.as_slice(),
            Owner::Foreign(bytes) => (**bytes).as_ref(),
        };
        &all[self.range.clone()]
    }

    /// Writable memory that starts with these bytes. `self` must not be read afterwards.
    pub(crate) fn take_or_copy(&mut self) -> Result<AlignedBytes> {
        if let Owner::Tensors(bytes) = &mut self.owner
            && let Some(bytes) = Arc::get_mut(bytes)
        {
            return Ok(std::mem::take(bytes));
        }
        AlignedBytes::copy_of(self.as_slice())
    }
}

impl Tensor {
    /// A second tensor with the same contents, which takes no memory until one of the two is
    /// written. Neither sees what the other writes.
    ///
    /// Strings, and tensors that are not on the CPU, are copied at once.
    ///
    /// ```
    /// use doppio_tensor::Tensor;
    ///
    /// let mut weights = Tensor::from_slice(&[2], &[1.0f32, 2.0])?;
    /// let snapshot = weights.share()?;
    /// assert_eq!(snapshot.data::<f32>()?.as_ptr(), weights.data::<f32>()?.as_ptr());
    /// weights.data_mut::<f32>()?[0] = 5.0;
    /// assert_eq!(snapshot.data::<f32>()?, [1.0, 2.0]);
    /// # anyhow::Ok(())
    /// ```
    pub fn share(&mut self) -> Result<Self> {
        let range = 0..self.size_bytes();
        match &mut self.storage {
            Storage::Host(bytes) => {
                let owner = Owner::Tensors(Arc::new(std::mem::take(bytes)));
                self.storage = Storage::Shared(Box::new(SharedBytes { owner, range }));
            }
            Storage::Shared(_) => {}
            Storage::Strings(_) | Storage::Device(_) => return self.to_device(self.device),
        }
        Ok(self.clone())
    }

    /// A tensor that reads its elements, in native byte order, where they lie in `bytes` from
    /// `offset` on, such as those of a mapped file. Elements that are not aligned to their size are
    /// copied, and a write never reaches `bytes`.
    ///
    /// # Errors
    /// If `bytes` ends before the last element, or `dtype` is that of strings.
    pub fn from_shared_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
        offset: usize,
    ) -> Result<Self> {
        ensure!(dtype != DType::String, "strings cannot be read from plain bytes");
        let len = element_count(shape)?;
        let size = len.saturating_mul(dtype.size());
        let available = (*bytes).as_ref().len();
        let end = offset.checked_add(size).filter(|&end| end <= available).with_context(|| {
            format!(
                "{dtype}{shape:?} needs {size} bytes from byte {offset}, but there are {available}"
            )
        })?;
        let shared = Box::new(SharedBytes { owner: Owner::Foreign(bytes), range: offset..end });
        let is_aligned = shared.as_slice().as_ptr().addr().is_multiple_of(dtype.size());
        let mut tensor = Self { dtype, len, storage: Storage::Shared(shared), ..Self::default() };
        if !is_aligned {
            tensor.storage.make_writable()?;
        }
        tensor.set_shape(shape);
        Ok(tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::__private::{MemoryMut, TensorInternals};
    use crate::bf16;

    fn start(tensor: &Tensor) -> *const u8 {
        tensor.bytes().unwrap().as_ptr()
    }

    #[test]
    fn no_way_of_writing_reaches_another_tensor() {
        let writes: [fn(&mut Tensor); 8] = [
            |tensor| tensor.data_mut::<u8>().unwrap()[0] = 9,
            |tensor| tensor.bytes_mut().unwrap()[0] = 9,
            |tensor| tensor.assign(&[2], &[9u8, 9]).unwrap(),
            |tensor| tensor.assign(&[1], &[9u8]).unwrap(),
            |tensor| tensor.resize(DType::Bool, &[2]).unwrap(),
            |tensor| tensor.copy_range(1, &Tensor::scalar(9u8), 0, 1).unwrap(),
            |tensor| tensor.append(&Tensor::from_slice(&[1], &[9u8]).unwrap()).unwrap(),
            |tensor| match tensor.parts_mut().2 {
                Some(MemoryMut::Host(bytes)) => bytes.fill(9),
                _ => panic!("it is on the host"),
            },
        ];
        let original = Tensor::from_slice(&[2], &[1u8, 2]).unwrap();
        for write in writes {
            let mut expected = original.clone();
            write(&mut expected);

            let mut written = original.clone();
            let untouched = written.share().unwrap();
            write(&mut written);
            assert_eq!(written, expected);
            assert_eq!(untouched, original);
        }
    }

    #[test]
    fn the_last_holder_writes_without_a_copy() {
        let mut tensor = Tensor::from_slice(&[2, 2], &[bf16::ONE; 4]).unwrap();
        let memory = start(&tensor);
        let revision = tensor.revision();
        let mut view = tensor.share().unwrap().clone();
        view.reshape(&[4]).unwrap();
        assert_eq!(start(&view), memory);
        assert_eq!(tensor.revision(), revision);

        drop(view);
        tensor.data_mut().unwrap()[0] = bf16::ZERO;
        assert_eq!(start(&tensor), memory);
        assert_ne!(tensor.revision(), revision);
    }

    #[test]
    fn borrowed_bytes_are_read_at_any_offset_and_within_their_end() {
        let bytes = Arc::new(Vec::from_iter(0..16u8));
        for offset in 0..=12 {
            let tensor = Tensor::from_shared_bytes(DType::U32, &[], bytes.clone(), offset).unwrap();
            assert_eq!(tensor.item::<u32>().unwrap().to_ne_bytes(), bytes[offset..][..4]);
            let source = bytes[offset..].as_ptr();
            assert_eq!(start(&tensor) == source, source.addr().is_multiple_of(4));
        }
        for offset in [13, usize::MAX] {
            let error = Tensor::from_shared_bytes(DType::U32, &[], bytes.clone(), offset);
            assert!(error.unwrap_err().to_string().contains("but there are 16"));
        }
    }
}
