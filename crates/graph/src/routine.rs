//! Operations that no function can be.
//!
//! A function fills buffers of numbers whose shapes follow from its inputs' shapes. A routine gets
//! whole values and sizes its outputs itself, so it suits strings, sequences and shapes that depend
//! on elements. It runs on the CPU, though one that only moves elements may have a device do that.

use std::any::{Any, type_name};
use std::fmt;

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_function_registry::__private::Properties;
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Tensor};

/// An operation on whole values. All the threads that run a model share one.
pub trait Routine: Any + fmt::Debug + Send + Sync {
    /// What listings, errors and patterns call it. The default is the name of its type.
    fn name(&self) -> &'static str {
        type_name::<Self>().rsplit("::").next().unwrap_or_default()
    }

    /// What is known about its outputs, which is at least the types of their elements.
    ///
    /// This need hold only for runs that succeed, but must not panic for any facts.
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact>;

    /// Checks the inputs, and sets every output. Those hold leftovers, whose memory it may reuse.
    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()>;

    /// What passes may rely on.
    ///
    /// An input that it [`overwrites`](Properties::overwrites) is absent from the inputs of
    /// [`run`](Self::run), and is in the first output instead. It gets there without a copy
    /// unless something else still needs it.
    fn properties(&self) -> Properties {
        Properties::default()
    }

    /// The input that may be a [`KvCache`](crate::KvCache), which its one output then continues.
    fn appends_to(&self) -> Option<usize> {
        None
    }

    /// What it needs of an input.
    fn access(&self, input: usize) -> Access {
        let is_viewed = self.properties().view && input == 0;
        if is_viewed { Access::Moves } else { Access::Reads }
    }

    /// Whether it gives the same outputs for the same inputs each time.
    fn is_pure(&self) -> bool {
        true
    }
}

/// What a [`Routine`] does with an input, which decides where that may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It reads the elements, on the host.
    Reads,
    /// It only moves them. All such inputs may be on one device, and then the outputs start there.
    Moves,
    /// It looks only at the type and the shape, so the input may be anywhere.
    Measures,
}

impl Access {
    /// For a routine that moves the elements of its first input, as its others direct.
    pub fn moves_first(input: usize) -> Self {
        if input == 0 { Self::Moves } else { Self::Reads }
    }
}

/// The inputs of one run of a [`Routine`].
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a>(pub &'a [&'a Blob]);

impl<'a> Inputs<'a> {
    /// How many there are, with any that are left out before the last.
    pub fn count(self) -> usize {
        self.0.len()
    }

    /// An input of any kind, unless it is left out.
    pub fn blob(self, index: usize) -> Option<&'a Blob> {
        self.0.get(index).copied().filter(|blob| !blob.is_empty())
    }

    /// An input that must be a `T`, such as a sequence.
    pub fn get<T: Any>(self, index: usize) -> Result<&'a T> {
        let blob = self.blob(index).with_context(|| format!("input {index} is missing"))?;
        blob.get().with_context(|| format!("input {index}"))
    }

    /// An input that must be a tensor.
    pub fn tensor(self, index: usize) -> Result<&'a Tensor> {
        self.get(index)
    }

    /// An input that is a tensor, unless it is left out.
    pub fn optional(self, index: usize) -> Result<Option<&'a Tensor>> {
        self.blob(index).map(|_| self.tensor(index)).transpose()
    }

    /// The elements of an input of 32-bit or 64-bit integers.
    pub fn integers(self, index: usize) -> Result<impl ExactSizeIterator<Item = i64> + Clone + 'a> {
        let tensor = self.tensor(index)?;
        let types = [DType::I64, DType::I32];
        tensor.dtype().check_one_of(&types).with_context(|| format!("input {index}"))?;
        let wide = (tensor.dtype() == DType::I64).then(|| tensor.data::<i64>()).transpose()?;
        let narrow = if wide.is_some() { &[] } else { tensor.data::<i32>()? };
        Ok((0..tensor.len()).map(move |at| wide.map_or_else(|| narrow[at].into(), |wide| wide[at])))
    }

    /// The only element of such an input, unless the input is left out.
    pub fn integer(self, index: usize) -> Result<Option<i64>> {
        let Some(tensor) = self.optional(index)? else { return Ok(None) };
        anyhow::ensure!(tensor.len() == 1, "input {index}: expected one integer, found {tensor}");
        Ok(self.integers(index)?.next())
    }
}
