//! Checks of indices, lengths and labels.
//!
//! They come before the work that relies on them, so that an error names its operator and no weight
//! has changed. Integers that were fed have a mirror on the host, and pass there at no cost to the
//! device. Any others are checked by a kernel, for which the host waits. So is a mirror that fails,
//! which keeps the messages in one place.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Result, anyhow};
use doppio_function_registry::BufferArg;
use doppio_tensor::__private::DeviceBuffer;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::call::Call;
use crate::generated::kernels;
use crate::parameters::Indices;
use crate::recording;

/// What a list of integers must satisfy.
#[derive(Clone)]
pub(crate) enum Requirement {
    Within(Range<i64>),
    NoZero,
    /// Lengths: none is negative.
    AddsUpTo(usize),
}

impl Requirement {
    fn holds(&self, mut values: impl Iterator<Item = i64>) -> bool {
        match self {
            Self::Within(range) => values.all(|value| range.contains(&value)),
            Self::NoZero => values.all(|value| value != 0),
            Self::AddsUpTo(total) => {
                let add = |sum: usize, length| sum.checked_add(usize::try_from(length).ok()?);
                values.try_fold(0, add) == Some(*total)
            }
        }
    }

    /// Whether the host can tell that an input of a [`Call`] satisfies it.
    pub(crate) fn known_to_hold_for(self, input: &BufferArg) -> bool {
        let size = input.dtype().size();
        let len = input.len() * size;
        let buffer = input.device_buffer().and_then(Buffer::of);
        let Some(mirror) = buffer.ok().and_then(|buffer| buffer.mirror(len)) else { return false };
        let passes = move |bytes: &[u8]| match bytes.get(..len) {
            Some(bytes) if size == size_of::<i64>() => {
                self.holds(bytes.as_chunks().0.iter().map(|&value| i64::from_ne_bytes(value)))
            }
            Some(bytes) => self
                .holds(bytes.as_chunks().0.iter().map(|&value| i32::from_ne_bytes(value).into())),
            None => false,
        };
        let has_passed = passes(&mirror);
        if has_passed {
            recording::repeat_check(&mirror, passes);
        }
        has_passed
    }
}

impl Call {
    /// Has `queue` launch a kernel that may write one number, and waits for it. It starts as zero.
    pub(crate) fn report(&self, queue: impl FnOnce(Array) -> Result<()>) -> Result<i64> {
        let mut word = Buffer::pinned(self.stream.gpu, size_of::<i64>())?;
        let mut number = [0; 8];
        word.upload(0, &number)?;
        queue(word.written_by(self)?.part(0, number.len()))?;
        word.download(0, &mut number)?;
        Ok(i64::from_ne_bytes(number))
    }

    /// The integers of the input at `index`, unchecked.
    pub(crate) fn integers(&self, inputs: &[BufferArg], index: usize) -> Indices {
        Indices { array: self.inputs[index], size: inputs[index].dtype().size() }
    }

    /// Like [`integers`](Self::integers), but they must lie in `range`, which `what` describes.
    pub(crate) fn indices(
        &self,
        inputs: &[BufferArg],
        index: usize,
        range: Range<i64>,
        what: impl Display,
    ) -> Result<Indices> {
        let input = &inputs[index];
        let indices = self.integers(inputs, index);
        if input.is_empty() || Requirement::Within(range.clone()).known_to_hold_for(input) {
            return Ok(indices);
        }
        let find = |report| {
            kernels::find_outside(self, input.len(), indices, range.start, range.end, report)
        };
        let Some(position) = (self.report(find)? as usize).checked_sub(1) else {
            return Ok(indices);
        };
        let mut bytes = [0; 8];
        input.device_buffer()?.download(position * indices.size, &mut bytes[..indices.size])?;
        let unused = 64 - 8 * indices.size;
        let value = i64::from_le_bytes(bytes) << unused >> unused;
        Err(input.error(anyhow!("element {position} is {value}, which is out of range for {what}")))
    }

    /// Indices that must all be below the number of `things`.
    pub(crate) fn indices_below(
        &self,
        inputs: &[BufferArg],
        index: usize,
        end: usize,
        things: &str,
    ) -> Result<Indices> {
        self.indices(inputs, index, 0..end as i64, format_args!("{end} {things}"))
    }
}
