//! Borrowed views that a function reads and writes.

use std::fmt;
use std::ops::Deref;

use anyhow::{Error, Result, anyhow};
use doppio_tensor::__private::{
    Derived, DeviceBuffer, Memory, MemoryMut, TensorInternals, check_sequence_starts,
};
use doppio_tensor::ndarray::{ArrayViewD, ArrayViewMutD};
use doppio_tensor::{DType, Device, Scalar, Tensor};

use crate::{ArgSpec, SparsePattern, Structure};

/// An input of a function. It dereferences to its [`ArgSpec`].
#[derive(Clone, Copy)]
pub struct BufferArg<'a> {
    pub(crate) spec: ArgSpec<'a>,
    pub(crate) source: Source<'a>,
    derived: Option<&'a Derived>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Absent,
    Memory(Memory<'a>),
    Output(usize),
}

/// An output of a function. It dereferences to its [`ArgSpec`].
pub struct BufferMut<'a> {
    pub(crate) spec: ArgSpec<'a>,
    pub(crate) memory: Option<MemoryMut<'a>>,
    pub(crate) mode: Mode,
}

/// What a function does with an output's old contents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Replaces them.
    #[default]
    Assign,
    /// Adds to them.
    Add,
}

/// The builders that inputs and outputs share.
macro_rules! describing_methods {
    () => {
        /// Names the argument in error messages.
        #[must_use]
        #[inline(always)]
        pub fn named(mut self, name: &'a str) -> Self {
            self.spec.name = name;
            self
        }

        /// Groups the rows into sequences: where each starts, then the number of rows.
        pub fn with_starts(mut self, starts: &'a [usize]) -> Result<Self> {
            let (Structure::Dense | Structure::Sequence(_), &[rows, ..]) =
                (self.structure, self.shape)
            else {
                return Err(self.mismatch("dense rows to group into sequences"));
            };
            check_sequence_starts(starts, rows).map_err(|error| self.error(error))?;
            self.spec.structure = Structure::Sequence(starts);
            Ok(self)
        }

        /// Makes a vector, on any device, the stored values of a sparse matrix.
        pub fn with_pattern(mut self, pattern: &'a SparsePattern<'a>) -> Result<Self> {
            self.expect_shape(&[pattern.indices().len()])?;
            self.spec.shape = ArgSpec::new(self.dtype, &pattern.shape)?.shape;
            self.spec.structure = Structure::Sparse(pattern);
            Ok(self)
        }
    };
}

impl<'a> BufferArg<'a> {
    fn new(spec: ArgSpec<'a>, source: Source<'a>) -> Self {
        Self { spec, source, derived: None }
    }

    fn on_host<T: Scalar>(spec: ArgSpec<'a>, data: &'a [T]) -> Self {
        Self::new(spec, Source::Memory(Memory::Host(bytemuck::cast_slice(data))))
    }

    /// A row-major array on the CPU.
    pub fn dense<T: Scalar>(shape: &'a [usize], data: &'a [T]) -> Result<Self> {
        Ok(Self::on_host(dense_spec(shape, data)?, data))
    }

    /// A sparse matrix on the CPU with these values, or with all values 1.
    pub fn sparse(pattern: &'a SparsePattern<'a>, values: Option<&'a [f32]>) -> Result<Self> {
        let spec = sparse_spec(pattern, values)?;
        Ok(values.map_or(Self::new(spec, Source::Absent), |values| Self::on_host(spec, values)))
    }

    /// Sequence starts without any data.
    ///
    /// Only a function that is registered as [`structured`](crate::SignatureOptions::structured) takes them.
    ///
    /// ```
    /// use doppio_function_registry::BufferArg;
    ///
    /// let two_sequences = BufferArg::sequence_starts(&[0, 2, 5])?;
    /// assert_eq!(two_sequences.starts()?, [0, 2, 5]);
    /// assert!(!two_sequences.has_data());
    /// assert!(BufferArg::sequence_starts(&[0, 5, 2]).is_err());
    /// # anyhow::Ok(())
    /// ```
    pub fn sequence_starts(starts: &'a [usize]) -> Result<Self> {
        check_sequence_starts(starts, starts.last().copied().unwrap_or(0))?;
        let spec = ArgSpec {
            structure: Structure::SequenceStarts(starts),
            ..ArgSpec::new(DType::I32, &[])?
        };
        Ok(Self::new(spec, Source::Absent))
    }

    /// A type and a shape, which is all that checking and counting operations need.
    pub fn shape_only(dtype: DType, shape: &'a [usize]) -> Result<Self> {
        Ok(Self::new(ArgSpec::new(dtype, shape)?, Source::Absent))
    }

    /// An input that is held, before the call, by the output with this index.
    pub fn in_output(
        output: usize,
        device: Device,
        dtype: DType,
        shape: &'a [usize],
    ) -> Result<Self> {
        Ok(Self::new(ArgSpec { device, ..ArgSpec::new(dtype, shape)? }, Source::Output(output)))
    }

    describing_methods!();

    /// The elements, if they are of type `T` and on the host.
    #[inline(always)]
    pub fn data<T: Scalar>(&self) -> Result<&'a [T]> {
        self.expect_dtype(&[T::DTYPE])?;
        bytemuck::checked::try_cast_slice(self.bytes()?)
            .map_err(|cause| self.error(anyhow!("{cause}")))
    }

    /// Like [`data`](Self::data), as an array of the argument's shape. It must not be sparse.
    pub fn view<T: Scalar>(&self) -> Result<ArrayViewD<'a, T>> {
        Ok(ArrayViewD::from_shape(self.dense_shape()?, self.data()?)?)
    }

    /// The bytes of the elements, if they are on the host.
    #[inline(always)]
    pub fn bytes(&self) -> Result<&'a [u8]> {
        match self.source {
            Source::Memory(Memory::Host(bytes)) => Ok(bytes),
            _ => Err(no_elements(self, "the host")),
        }
    }

    /// The buffer that holds the elements, if they are off the host.
    #[doc(hidden)]
    pub fn device_buffer(&self) -> Result<&'a dyn DeviceBuffer> {
        match self.source {
            Source::Memory(Memory::Device(buffer)) => Ok(buffer),
            _ => Err(no_elements(self, "a device")),
        }
    }

    /// Whether it has elements of its own. A sparse matrix without them is all 1.
    #[inline]
    pub fn has_data(&self) -> bool {
        matches!(self.source, Source::Memory(_))
    }

    /// The output that holds this input's elements. Only functions registered as
    /// [`in_place`](crate::FunctionOptions::in_place) meet such inputs.
    #[inline]
    pub fn held_by(&self) -> Option<usize> {
        if let Source::Output(output) = self.source { Some(output) } else { None }
    }

    /// Where a function may keep a packed form of this input, if it is a whole tensor.
    #[inline]
    #[doc(hidden)]
    pub fn derived(&self) -> Option<&'a Derived> {
        self.derived
    }
}

impl<'a> BufferMut<'a> {
    fn on_host<T: Scalar + bytemuck::Pod>(spec: ArgSpec<'a>, data: &'a mut [T]) -> Self {
        Self {
            spec,
            memory: Some(MemoryMut::Host(bytemuck::cast_slice_mut(data))),
            mode: Mode::Assign,
        }
    }

    /// A row-major array of numbers on the CPU.
    pub fn dense<T: Scalar + bytemuck::Pod>(shape: &'a [usize], data: &'a mut [T]) -> Result<Self> {
        Ok(Self::on_host(dense_spec(shape, data)?, data))
    }

    /// A sparse matrix on the CPU, of which only the values change.
    pub fn sparse(pattern: &'a SparsePattern<'a>, values: &'a mut [f32]) -> Result<Self> {
        Ok(Self::on_host(sparse_spec(pattern, Some(values))?, values))
    }

    /// A type and a shape, which is all that checking and counting operations need.
    pub fn shape_only(dtype: DType, shape: &'a [usize]) -> Result<Self> {
        Ok(Self { spec: ArgSpec::new(dtype, shape)?, memory: None, mode: Mode::Assign })
    }

    describing_methods!();

    /// Chooses between assigning, the default, and adding.
    #[must_use]
    #[inline]
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Whether to assign or add. Only functions registered with
    /// [`adds`](crate::FunctionOptions::adds) are asked to add.
    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The elements, if they are of type `T` and on the host.
    #[inline(always)]
    pub fn data_mut<T: Scalar>(&mut self) -> Result<&mut [T]> {
        self.expect_dtype(&[T::DTYPE])?;
        let spec = self.spec;
        let bytes = self.bytes_mut()?;
        bytemuck::checked::try_cast_slice_mut(bytes).map_err(|cause| spec.error(anyhow!("{cause}")))
    }

    /// Like [`data_mut`](Self::data_mut), as an array of the argument's shape. It must not be sparse.
    pub fn view_mut<T: Scalar>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        Ok(ArrayViewMutD::from_shape(self.dense_shape()?, self.data_mut()?)?)
    }

    /// The bytes of the elements, if they are on the host.
    #[inline(always)]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match &mut self.memory {
            Some(MemoryMut::Host(bytes)) => Ok(bytes),
            _ => Err(no_elements(&self.spec, "the host")),
        }
    }

    /// The buffer that holds the elements, if they are off the host.
    #[doc(hidden)]
    pub fn device_buffer_mut(&mut self) -> Result<&mut dyn DeviceBuffer> {
        match &mut self.memory {
            Some(MemoryMut::Device(buffer)) => Ok(*buffer),
            _ => Err(no_elements(&self.spec, "a device")),
        }
    }

    pub(crate) fn reborrow(&mut self) -> BufferMut<'_> {
        let memory = self.memory.as_mut().map(|memory| match memory {
            MemoryMut::Host(bytes) => MemoryMut::Host(bytes),
            MemoryMut::Device(buffer) => MemoryMut::Device(*buffer),
        });
        BufferMut { spec: self.spec, memory, mode: self.mode }
    }
}

fn dense_spec<'a, T: Scalar>(shape: &'a [usize], data: &[T]) -> Result<ArgSpec<'a>> {
    let spec = ArgSpec::new(T::DTYPE, shape)?;
    anyhow::ensure!(
        spec.len() == data.len(),
        "shape {shape:?} needs {} elements, found {}",
        spec.len(),
        data.len()
    );
    Ok(spec)
}

fn sparse_spec<'a>(pattern: &'a SparsePattern<'a>, values: Option<&[f32]>) -> Result<ArgSpec<'a>> {
    let indices = pattern.indices().len();
    let values = values.map_or(indices, <[f32]>::len);
    anyhow::ensure!(values == indices, "a sparse matrix has {indices} indices but {values} values");
    Ok(ArgSpec {
        structure: Structure::Sparse(pattern),
        ..ArgSpec::new(DType::F32, &pattern.shape)?
    })
}

#[inline(always)]
fn tensor_spec<'a>(
    dtype: DType,
    device: Device,
    shape: &'a [usize],
    offsets: &'a [Vec<usize>],
) -> ArgSpec<'a> {
    // `map_or` would pass the enum through memory, which is a tenth of a small call's time.
    let structure = match offsets.last() {
        Some(starts) => Structure::Sequence(starts),
        None => Structure::Dense,
    };
    ArgSpec { name: "", dtype, device, shape, structure }
}

#[cold]
fn no_elements(spec: &ArgSpec, place: &str) -> Error {
    spec.mismatch(format_args!("numbers in the memory of {place}"))
}

/// A tensor with sequence offsets becomes a sequence, by its innermost level.
impl<'a> From<&'a Tensor> for BufferArg<'a> {
    #[inline(always)]
    fn from(tensor: &'a Tensor) -> Self {
        Self {
            spec: tensor_spec(tensor.dtype(), tensor.device(), tensor.shape(), tensor.offsets()),
            source: match tensor.memory() {
                Some(Memory::Host(bytes)) => Source::Memory(Memory::Host(bytes)),
                Some(Memory::Device(buffer)) => Source::Memory(Memory::Device(buffer)),
                None => Source::Absent,
            },
            derived: Some(tensor.derived()),
        }
    }
}

impl<'a> From<&'a mut Tensor> for BufferMut<'a> {
    #[inline(always)]
    fn from(tensor: &'a mut Tensor) -> Self {
        let dtype = tensor.dtype();
        let device = tensor.device();
        let (shape, offsets, memory) = tensor.parts_mut();
        Self { spec: tensor_spec(dtype, device, shape, offsets), memory, mode: Mode::Assign }
    }
}

impl<'a> Deref for BufferArg<'a> {
    type Target = ArgSpec<'a>;

    #[inline]
    fn deref(&self) -> &ArgSpec<'a> {
        &self.spec
    }
}

impl<'a> Deref for BufferMut<'a> {
    type Target = ArgSpec<'a>;

    #[inline]
    fn deref(&self) -> &ArgSpec<'a> {
        &self.spec
    }
}

impl fmt::Debug for BufferArg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferArg")
            .field("spec", &self.spec)
            .field("held_by", &self.held_by())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for BufferMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferMut")
            .field("spec", &self.spec)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
