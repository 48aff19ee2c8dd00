//! Convolution of images with a filter.

use doppio_function_registry::signatures::convolution::{ConvKeys, Window};
use doppio_net::register_operator;

use crate::FunctionOp;

register_operator! {
    /// `x, filter[, bias] → y`: slides a filter over images of one to three dimensions.
    Conv | Conv1D | Conv2D | Conv3D = |cx| FunctionOp::named(cx, "Conv"), inputs: 2..=3, pure: true,
        args: Window::KEYS, args: ConvKeys::KEYS;
    /// `Conv`, with negative results set to zero.
    ConvRelu = FunctionOp::new, inputs: 2..=3, pure: true, args: Window::KEYS, args: ConvKeys::KEYS;
}
