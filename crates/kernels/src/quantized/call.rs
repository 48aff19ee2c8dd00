//! What the three methods of convolution share.

use super::encoding::Bytes;
use super::scaling::Scaling;
use crate::conv::Conv2d;

/// Products that are worth handing to another thread.
const MIN_TASK_PRODUCTS: usize = 1 << 18;

/// What the tasks of one call share.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) conv: &'a Conv2d,
    /// The output size of `conv`.
    pub(super) output: [usize; 2],
    pub(super) x: Bytes<'a>,
    pub(super) packed: &'a [i32],
    pub(super) scaling: Scaling<'a>,
}

/// How many rows of `products` each make a task.
pub(super) fn min_rows(products: usize) -> usize {
    MIN_TASK_PRODUCTS.div_ceil(products.max(1))
}
