//! Filters in the forms that kernels read, kept for as long as they stay the same.

use std::any::TypeId;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use doppio_function_registry::BufferArg;
use doppio_kernels::conv::FilterShape;
use doppio_kernels::gemm::Finiteness;
use doppio_kernels::with_scratch;
use doppio_tensor::__private::Derived;
use doppio_tensor::Tensor;

use crate::arguments::finiteness;

/// A filter's elements, and where the forms made from them are kept.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub(super) data: &'a [f32],
    pub(super) derived: Option<&'a Derived>,
}

/// A type of this family's own, so that its keys meet no other's.
#[derive(Default)]
struct Form(Tensor);

impl<'a> Weights<'a> {
    pub(super) fn of(filter: &BufferArg<'a>) -> Result<Self> {
        Ok(Self { data: filter.data()?, derived: filter.derived() })
    }

    pub(super) fn finiteness(self) -> Finiteness {
        finiteness(self.data, self.derived)
    }

    /// Calls `work` with the `len` elements that `fill` makes of the filter. Together with `shape`,
    /// the type and value of `kind` must tell this form from all others.
    ///
    /// A filter that has changed since its last use, as in training, is prepared in scratch memory.
    pub(super) fn with_form<Kind: Hash + 'static>(
        self,
        shape: &FilterShape,
        kind: Kind,
        len: usize,
        fill: impl Fn(&mut [f32]),
        work: impl FnOnce(&[f32]),
    ) -> Result<()> {
        let mut key = DefaultHasher::new();
        TypeId::of::<Kind>().hash(&mut key);
        (kind, shape.out_channels, shape.in_channels, shape.groups, shape.kernel).hash(&mut key);
        let kept = self.derived.and_then(|derived| {
            derived.get_if_stable(key.finish(), |Form(form)| match form.resized(&[len]) {
                Ok(elements) => fill(elements),
                Err(_) => *form = Tensor::default(),
            })
        });
        if let Some(form) = kept {
            ensure!(form.0.len() == len, "out of memory for a packed filter of {len} elements");
            work(form.0.data()?);
        } else {
            with_scratch(len, |form| {
                fill(form);
                work(form);
            });
        }
        Ok(())
    }
}
