//! Launching kernels. The parameter types mirror those in kernels/common.cuh.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use cust::sys;
use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::DType;

use crate::driver::{Handle, MAX_DEVICES, checked};
use crate::stream::Work;

const BLOCK_THREADS: usize = 256;
/// Enough to fill any device. Kernels loop over what is left.
const MAX_BLOCKS: usize = 8192;

/// Queues a kernel with a thread for each of its `items`, or a warp for each of its `rows`.
macro_rules! launch {
    (@threads items) => { 1 };
    (@threads rows) => { 32 };
    ($work:expr, $name:ident, $unit:ident: $count:expr $(, $parameter:expr)* $(,)?) => {{
        static KERNEL: $crate::launch::Kernel = $crate::launch::Kernel::new(concat!(stringify!($name), "\0"));
        KERNEL.launch(&$work, $count, launch!(@threads $unit), &[$(&$parameter),*])
    }};
}
pub(crate) use launch;

pub(crate) struct Kernel {
    name: &'static str,
    functions: [OnceLock<Handle<sys::CUfunc_st>>; MAX_DEVICES],
}

impl Kernel {
    pub(crate) const fn new(name_with_nul: &'static str) -> Self {
        Self { name: name_with_nul, functions: [const { OnceLock::new() }; MAX_DEVICES] }
    }

    pub(crate) fn launch(
        &self,
        work: &Work,
        count: usize,
        threads_each: usize,
        parameters: &[&dyn Parameter],
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let gpu = work.stream.gpu;
        let function = match self.functions[gpu.number].get() {
            Some(function) => function,
            None => {
                let found = gpu.find_kernel(CStr::from_bytes_with_nul(self.name.as_bytes())?)?;
                self.functions[gpu.number].get_or_init(|| found)
            }
        };
        let mut packed = Packed { bytes: [0; _], len: 0 };
        count.pack(&mut packed);
        parameters.iter().for_each(|parameter| parameter.pack(&mut packed));
        // CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END, which the bindings lack.
        let [buffer, size, end] = [1, 2, 0].map(ptr::without_provenance_mut::<c_void>);
        let mut extra =
            [buffer, (&raw mut packed.bytes).cast(), size, (&raw mut packed.len).cast(), end];
        let blocks =
            count.saturating_mul(threads_each).div_ceil(BLOCK_THREADS).min(MAX_BLOCKS) as u32;
        let (threads, stream) = (BLOCK_THREADS as u32, work.stream.bound()?);
        // SAFETY: the driver copies the parameters. Kernels reach memory only through arrays, which
        // lie in blocks that `work` may use, and whose bounds they check. The tests hold each list
        // of parameters against its kernel.
        unsafe {
            checked!(cuLaunchKernel(
                function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                ptr::null_mut(),
                extra.as_mut_ptr()
            ))
        }
        .with_context(|| format!("kernel `{}`", self.name.trim_end_matches('\0')))
    }
}

/// Parameters as C lays them out. The kernels' structures start with 8-byte fields and have no
/// padding at the end, so they can be packed field by field.
#[repr(C, align(8))]
pub(crate) struct Packed {
    bytes: [u8; 512],
    len: usize,
}

impl Packed {
    fn push<const N: usize>(&mut self, value: [u8; N]) {
        let start = self.len.next_multiple_of(N);
        self.len = start + N;
        self.bytes[start..self.len].copy_from_slice(&value);
    }
}

pub(crate) trait Parameter {
    fn pack(&self, into: &mut Packed);
}

macro_rules! scalars {
    ($($type:ty as $passed:ty),+) => {$(
        impl Parameter for $type {
            fn pack(&self, into: &mut Packed) {
                into.push((*self as $passed).to_ne_bytes());
            }
        }
    )+};
}

scalars!(f32 as f32, f64 as f64, i64 as i64, usize as i64, bool as i64);

impl<T: Parameter, const N: usize> Parameter for [T; N] {
    fn pack(&self, into: &mut Packed) {
        self.iter().for_each(|element| element.pack(into));
    }
}

/// Declares an enum whose variants are in the order of the kernels' enum of that name.
macro_rules! kernel_enum {
    ($visibility:vis $name:ident: $($variant:ident),+ $(,)?) => {
        #[derive(Clone, Copy, PartialEq)]
        $visibility enum $name { $($variant),+ }

        impl $crate::launch::Parameter for $name {
            fn pack(&self, into: &mut $crate::launch::Packed) {
                $crate::launch::Parameter::pack(&(*self as i64), into);
            }
        }
    };
}
pub(crate) use kernel_enum;

kernel_enum!(pub(crate) Number: F32, F64, I32, I64);

impl Number {
    pub(crate) fn of(dtype: DType) -> Result<Self> {
        match dtype {
            DType::F32 => Ok(Self::F32),
            DType::F64 => Ok(Self::F64),
            DType::I32 => Ok(Self::I32),
            DType::I64 => Ok(Self::I64),
            _ => Err(NeedsHost::because(format_args!("CUDA does no arithmetic on {dtype}"))),
        }
    }
}

/// Part of a block, for the work that it was made for. An empty one stands for an absent argument.
#[derive(Clone, Copy, Default)]
pub(crate) struct Array {
    address: u64,
    bytes: usize,
}

impl Array {
    pub(crate) const NONE: Self = Self::new(0, 0);

    pub(crate) const fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    pub(crate) fn address(self) -> u64 {
        self.address
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    /// How many floats it holds.
    pub(crate) fn len(self) -> usize {
        self.bytes / size_of::<f32>()
    }

    pub(crate) fn part(self, start: usize, bytes: usize) -> Self {
        assert!(start.saturating_add(bytes) <= self.bytes, "a range lies outside its array");
        Self { address: self.address + start as u64, bytes }
    }

    pub(crate) fn floats(self, start: usize, len: usize) -> Self {
        self.part(start.saturating_mul(size_of::<f32>()), len.saturating_mul(size_of::<f32>()))
    }
}

impl Parameter for Array {
    fn pack(&self, into: &mut Packed) {
        [self.address as i64, self.bytes as i64].pack(into);
    }
}

/// Integers of `size` bytes each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Indices {
    pub(crate) array: Array,
    pub(crate) size: usize,
}

impl Parameter for Indices {
    fn pack(&self, into: &mut Packed) {
        self.array.pack(into);
        self.size.pack(into);
    }
}

/// Nested loops over an array, innermost first.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    start: usize,
    rank: usize,
    axes: [Axis; Self::MAX_RANK],
}

impl Walk {
    const MAX_RANK: usize = 6;
    /// Each element in turn.
    pub(crate) const DENSE: Self = Self::every(1);

    /// Elements that lie `stride` apart. A kernel needs no length for the outermost loop.
    pub(crate) const fn every(stride: usize) -> Self {
        Self { start: 0, rank: 1, axes: [Axis { len: 1, stride }; _] }
    }

    pub(crate) fn new(loops: &Strided) -> Result<Self> {
        let rank = loops.axes.len();
        if rank > Self::MAX_RANK {
            return Err(NeedsHost::because(format_args!(
                "CUDA walks at most {} axes, not {rank}",
                Self::MAX_RANK
            )));
        }
        let mut walk = Self { start: loops.start, rank: rank.max(1), ..Self::DENSE };
        walk.axes.iter_mut().zip(loops.axes.iter().rev()).for_each(|(own, axis)| *own = *axis);
        Ok(walk)
    }

    /// From (length, stride) pairs, outermost first.
    pub(crate) fn over(
        start: usize,
        axes: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let axes = axes.into_iter().map(|(len, stride)| Axis { len, stride });
        Self::new(&Strided { start, ..axes.collect() })
    }
}

impl Parameter for Walk {
    fn pack(&self, into: &mut Packed) {
        [self.start, self.rank].pack(into);
        [self.axes.map(|axis| axis.len), self.axes.map(|axis| axis.stride)].pack(into);
    }
}
