//! A convolution's sizes, as cuDNN takes them.

use std::ffi::c_int;
use std::ptr;

use doppio_signatures::convolution::{Axis, Geometry, Order};
use doppio_signatures::movement;
use doppio_tensor::Shape;

use super::CUDNN;
use super::sys::*;
use crate::library::checked;
use crate::settings::ALLOWS_TF32;

pub(super) struct Descriptors {
    pub(super) x: Object,
    pub(super) filter: Object,
    pub(super) y: Object,
    pub(super) convolution: Object,
}

// SAFETY: descriptors are plain data on the host, which any thread may use.
unsafe impl Send for Descriptors {}

impl Descriptors {
    /// Gives `None` for a convolution that cuDNN cannot describe.
    pub(super) fn new(geometry: &Geometry) -> Option<Self> {
        let Geometry { order, batch, in_channels, out_channels, groups, rank, .. } = *geometry;
        // It takes at least two spatial axes.
        let axes = &geometry.axes[3 - rank.max(2)..];
        if !axes.iter().all(is_evenly_padded) {
            return None;
        }
        let along = |size: fn(&Axis) -> usize| axes.iter().map(size);
        let x = Layout::new(order, batch, in_channels, along(|axis| axis.input))?;
        let y = Layout::new(order, batch, out_channels, along(|axis| axis.output))?;
        let filter =
            Layout::new(order, out_channels, in_channels / groups, along(|axis| axis.kernel))?;
        let pads = integers(along(|axis| axis.pads[0]))?;
        let strides = integers(along(|axis| axis.stride))?;
        let dilations = integers(along(|axis| axis.dilation))?;
        let groups = c_int::try_from(groups).ok()?;
        let spatial = axes.len() as c_int;
        let format = if order == Order::Nhwc { TENSOR_NHWC } else { TENSOR_NCHW };
        let math = if *ALLOWS_TF32 { DEFAULT_MATH } else { FMA_MATH };

        let null = ptr::null_mut();
        let mut made = Self { x: null, filter: null, y: null, convolution: null };
        // SAFETY: each descriptor is created before it is set, and each list has the stated length.
        unsafe {
            for (tensor, Layout { sizes, strides }) in [(&mut made.x, &x), (&mut made.y, &y)] {
                checked!(CUDNN, cudnnCreateTensorDescriptor(tensor)).ok()?;
                let [sizes, strides] = [sizes, strides].map(|list| list.as_ptr());
                checked!(
                    CUDNN,
                    cudnnSetTensorNdDescriptor(*tensor, DATA_FLOAT, spatial + 2, sizes, strides)
                )
                .ok()?;
            }
            let sizes = filter.sizes.as_ptr();
            checked!(CUDNN, cudnnCreateFilterDescriptor(&mut made.filter)).ok()?;
            checked!(
                CUDNN,
                cudnnSetFilterNdDescriptor(made.filter, DATA_FLOAT, format, spatial + 2, sizes)
            )
            .ok()?;
            checked!(CUDNN, cudnnCreateConvolutionDescriptor(&mut made.convolution)).ok()?;
            checked!(
                CUDNN,
                cudnnSetConvolutionNdDescriptor(
                    made.convolution,
                    spatial,
                    pads.as_ptr(),
                    strides.as_ptr(),
                    dilations.as_ptr(),
                    CROSS_CORRELATION,
                    DATA_FLOAT
                )
            )
            .ok()?;
            checked!(CUDNN, cudnnSetConvolutionGroupCount(made.convolution, groups)).ok()?;
            checked!(CUDNN, cudnnSetConvolutionMathType(made.convolution, math)).ok()?;
        }
        Some(made)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let made = |descriptor: Object| (!descriptor.is_null()).then_some(descriptor);
        // SAFETY: each was created by the matching call, and queued work does not need it.
        unsafe {
            for tensor in [self.x, self.y].into_iter().filter_map(made) {
                _ = checked!(CUDNN, cudnnDestroyTensorDescriptor(tensor));
            }
            if let Some(filter) = made(self.filter) {
                _ = checked!(CUDNN, cudnnDestroyFilterDescriptor(filter));
            }
            if let Some(convolution) = made(self.convolution) {
                _ = checked!(CUDNN, cudnnDestroyConvolutionDescriptor(convolution));
            }
        }
    }
}

/// Whether as much padding after the input as before it gives the same windows.
fn is_evenly_padded(axis: &Axis) -> bool {
    let padded = axis.input.saturating_add(axis.pads[0].saturating_mul(2));
    let outputs = padded.checked_sub(axis.span()).map(|room| room / axis.stride + 1);
    axis.skip == 0 && outputs == Some(axis.output)
}

/// The samples, the channels and then the spatial axes, whatever their order in memory.
struct Layout {
    sizes: Vec<c_int>,
    strides: Vec<c_int>,
}

impl Layout {
    fn new(
        order: Order,
        first: usize,
        channels: usize,
        spatial: impl Iterator<Item = usize>,
    ) -> Option<Self> {
        let shape: Shape = order.join(first, channels, spatial);
        c_int::try_from(shape.iter().product::<usize>()).ok()?;
        let mut axes = movement::Axis::of(&shape);
        if order == Order::Nhwc {
            axes[1..].rotate_right(1);
        }
        Some(Self {
            sizes: integers(axes.iter().map(|axis| axis.len))?,
            strides: integers(axes.iter().map(|axis| axis.stride))?,
        })
    }
}

fn integers(sizes: impl Iterator<Item = usize>) -> Option<Vec<c_int>> {
    sizes.map(|size| size.try_into().ok()).collect()
}
