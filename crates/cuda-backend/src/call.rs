//! One call of a function: its arguments as arrays, its scratch memory and its checks of values.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::{Deref, Range};

use anyhow::{Result, anyhow, bail};
use doppio_function_registry::{ArgSpec, BufferArg, BufferMut, Structure};
use doppio_tensor::__private::DeviceBuffer;
use doppio_tensor::{Device, element_count};
use smallvec::SmallVec;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::driver::Gpu;
use crate::generated::kernels;
use crate::parameters::Indices;
use crate::stream::Work;

/// Work that may read a function's inputs and write its outputs.
pub(crate) struct Call {
    /// An input that is on the host, or has no elements, is empty.
    pub(crate) inputs: SmallVec<[Array; 16]>,
    pub(crate) outputs: SmallVec<[Array; 8]>,
    scratch: RefCell<SmallVec<[Buffer; 2]>>,
    work: Work,
}

impl Deref for Call {
    type Target = Work;

    fn deref(&self) -> &Work {
        &self.work
    }
}

impl Call {
    pub(crate) fn new(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<Self> {
        let Device::Cuda(number) = outputs[0].device() else {
            bail!("expected an output on a GPU")
        };
        let work = Work::begin(Gpu::open(number.into())?)?;
        let written = outputs.iter_mut().map(|output| {
            let bytes = stored_bytes(output);
            Ok(Buffer::of(output.device_buffer_mut()?)?.written_by(&work)?.part(0, bytes))
        });
        let outputs = written.collect::<Result<SmallVec<_>>>()?;
        let read = inputs.iter().map(|input| match input.held_by() {
            Some(output) => Ok(outputs[output]),
            None if input.device().is_host() || !input.has_data() => Ok(Array::NONE),
            None => {
                Ok(Buffer::of(input.device_buffer()?)?.read_by(&work)?.part(0, stored_bytes(input)))
            }
        });
        Ok(Self {
            inputs: read.collect::<Result<_>>()?,
            outputs,
            scratch: RefCell::default(),
            work,
        })
    }

    /// The first `N` inputs and `M` outputs. Those that the call lacks are empty.
    pub(crate) fn arrays<const N: usize, const M: usize>(&self) -> ([Array; N], [Array; M]) {
        fn first<const N: usize>(arrays: &[Array]) -> [Array; N] {
            std::array::from_fn(|index| arrays.get(index).copied().unwrap_or_default())
        }
        (first(&self.inputs), first(&self.outputs))
    }

    /// Makes an output that updates `input` start with its values, unless it holds that input.
    pub(crate) fn start_from(&self, input: Array, output: Array) -> Result<()> {
        if input.address() == output.address() { Ok(()) } else { self.copy(input, output) }
    }

    /// Device memory until the end of the call, of as many bytes as the product of `sizes`.
    pub(crate) fn scratch(&self, sizes: &[usize]) -> Result<Array> {
        let bytes = element_count(sizes)?;
        self.keep(Buffer::on_device(self.stream.gpu, bytes)?, bytes)
    }

    pub(crate) fn scratch_floats(&self, len: usize) -> Result<Array> {
        self.scratch(&[len, size_of::<f32>()])
    }

    /// A table that the host worked out, on the device until the end of the call.
    pub(crate) fn upload(&self, table: impl IntoIterator<Item = i64>) -> Result<Array> {
        let bytes: Vec<u8> = table.into_iter().flat_map(i64::to_ne_bytes).collect();
        let mut buffer = Buffer::on_device(self.stream.gpu, bytes.len())?;
        buffer.upload(0, &bytes)?;
        self.keep(buffer, bytes.len())
    }

    fn keep(&self, buffer: Buffer, bytes: usize) -> Result<Array> {
        let array = buffer.written_by(self)?.part(0, bytes);
        self.scratch.borrow_mut().push(buffer);
        Ok(array)
    }

    /// Has `queue` launch a kernel that may write one number, and waits for it. It starts as zero.
    ///
    /// Waiting here lets an error name its operator, and come before any weight is changed.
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

fn stored_bytes(argument: &ArgSpec) -> usize {
    let len = match argument.structure() {
        Structure::Sparse(pattern) => pattern.indices().len(),
        _ => argument.len(),
    };
    len * argument.dtype().size()
}
