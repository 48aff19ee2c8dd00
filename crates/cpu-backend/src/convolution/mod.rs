//! Convolutions. Those of every rank and spelling run on the same two-dimensional kernels.

mod backward;
mod blocks;
mod filters;
mod folding;
mod forward;
mod packed;
mod paddle;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod reference;

use doppio_function_registry::signatures::convolution::Order;
use doppio_kernels::conv::Layout;

pub(crate) fn layout(order: Order) -> Layout {
    match order {
        Order::Nchw => Layout::Nchw,
        Order::Nhwc => Layout::Nhwc,
    }
}
