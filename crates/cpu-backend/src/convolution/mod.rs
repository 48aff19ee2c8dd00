//! Convolutions. Those of every rank and spelling run on the same two-dimensional kernels.

mod backward;
mod blocks;
mod filters;
pub(crate) mod folding;
mod forward;
mod packed;
mod paddle;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod reference;

use doppio_kernels::conv::Layout;
use doppio_signatures::convolution::Order;

pub(crate) fn layout(order: Order) -> Layout {
    match order {
        Order::Nchw => Layout::Nchw,
        Order::Nhwc => Layout::Nhwc,
    }
}
