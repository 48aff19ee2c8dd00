//! One call of a function: its arguments as arrays, and its scratch memory.

use std::cell::RefCell;
use std::ops::Deref;

use anyhow::{Result, bail};
use doppio_function_registry::{ArgSpec, BufferArg, BufferMut, Structure};
use doppio_tensor::__private::DeviceBuffer;
use doppio_tensor::{Device, element_count};
use smallvec::SmallVec;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::driver::Gpu;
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
}

fn stored_bytes(argument: &ArgSpec) -> usize {
    let len = match argument.structure() {
        Structure::Sparse(pattern) => pattern.indices().len(),
        _ => argument.len(),
    };
    len * argument.dtype().size()
}
