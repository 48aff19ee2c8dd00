//! Operators that rescale a tensor by its own statistics.

mod channels;
mod fused;
mod layer;
