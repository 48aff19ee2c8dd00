//! The declarations of cuDNN 9 that convolution needs, as in its `cudnn_ops.h` and `cudnn_cnn.h`.

use std::ffi::{c_int, c_void};

use cust::sys::CUstream;

/// The context or a descriptor.
pub(super) type Object = *mut c_void;

pub(super) const DATA_FLOAT: c_int = 0;
pub(super) const TENSOR_NCHW: c_int = 0;
pub(super) const TENSOR_NHWC: c_int = 1;
pub(super) const CROSS_CORRELATION: c_int = 1;
/// This allows TF32.
pub(super) const DEFAULT_MATH: c_int = 0;
pub(super) const FMA_MATH: c_int = 3;
pub(super) const DETERMINISTIC: c_int = 1;

/// An algorithm that the heuristics suggest. The structures of the three passes have one layout.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Suggestion {
    pub(super) algorithm: c_int,
    pub(super) status: c_int,
    time: f32,
    memory: usize,
    pub(super) determinism: c_int,
    math: c_int,
    reserved: [c_int; 3],
}

/// The calls of each pass take the descriptors of its operands `a` and `b`, of the convolution and
/// of its result `c`.
macro_rules! passes {
    ($($suggest:ident, $measure:ident, $compute:ident;)+) => {$(
        unsafe extern "C" {
            pub(super) fn $suggest(
                context: Object, a: Object, b: Object, convolution: Object, c: Object,
                room: c_int, count: *mut c_int, suggestions: *mut Suggestion,
            ) -> c_int;
            pub(super) fn $measure(
                context: Object, a: Object, b: Object, convolution: Object, c: Object,
                algorithm: c_int, bytes: *mut usize,
            ) -> c_int;
            pub(super) fn $compute(
                context: Object, alpha: *const f32,
                a: Object, a_data: *const f32, b: Object, b_data: *const f32,
                convolution: Object, algorithm: c_int, workspace: *mut c_void, bytes: usize,
                beta: *const f32, c: Object, c_data: *mut f32,
            ) -> c_int;
        }
    )+};
}

passes! {
    cudnnGetConvolutionForwardAlgorithm_v7,
        cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward;
    cudnnGetConvolutionBackwardDataAlgorithm_v7,
        cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData;
    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter;
}

unsafe extern "C" {
    pub(super) fn cudnnCreate(context: *mut Object) -> c_int;
    pub(super) fn cudnnSetStream(context: Object, stream: CUstream) -> c_int;

    pub(super) fn cudnnCreateTensorDescriptor(tensor: *mut Object) -> c_int;
    pub(super) fn cudnnDestroyTensorDescriptor(tensor: Object) -> c_int;
    pub(super) fn cudnnSetTensorNdDescriptor(
        tensor: Object,
        data_type: c_int,
        rank: c_int,
        sizes: *const c_int,
        strides: *const c_int,
    ) -> c_int;

    pub(super) fn cudnnCreateFilterDescriptor(filter: *mut Object) -> c_int;
    pub(super) fn cudnnDestroyFilterDescriptor(filter: Object) -> c_int;
    pub(super) fn cudnnSetFilterNdDescriptor(
        filter: Object,
        data_type: c_int,
        format: c_int,
        rank: c_int,
        sizes: *const c_int,
    ) -> c_int;

    pub(super) fn cudnnCreateConvolutionDescriptor(convolution: *mut Object) -> c_int;
    pub(super) fn cudnnDestroyConvolutionDescriptor(convolution: Object) -> c_int;
    pub(super) fn cudnnSetConvolutionNdDescriptor(
        convolution: Object,
        rank: c_int,
        pads: *const c_int,
        strides: *const c_int,
        dilations: *const c_int,
        mode: c_int,
        compute_type: c_int,
    ) -> c_int;
    pub(super) fn cudnnSetConvolutionGroupCount(convolution: Object, groups: c_int) -> c_int;
    pub(super) fn cudnnSetConvolutionMathType(convolution: Object, math: c_int) -> c_int;
}
