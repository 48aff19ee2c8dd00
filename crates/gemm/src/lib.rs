//! Matrix products. Internal: it may change in any release.
//!
//! A product is `C = A B`, where `A` is M by K and `B` is K by N. The method and its words are those
//! of Goto and van de Geijn's "Anatomy of High-Performance Matrix Multiplication", and of BLIS:
//!
//! | word | meaning | module |
//! | --- | --- | --- |
//! | tile | MR by NR elements of `C`, which stay in registers along K | `microkernel` |
//! | panel | NR columns of `B`, packed so that they are read in order | `pack` |
//! | strip | MR rows of `A`, which are read where they lie | `operands` |
//! | block | KC by NC elements of `B` that fit the cache, and the strips that meet them | `block` |
//! | driver | the loops that cut a product into blocks | `driver` |
//! | epilogue | what happens to a tile on its way to memory | `epilogue` |
//!
//! The driver is generic over the microkernel, of which there is one for `f32` and one for the
//! integers of [`int8`] and [`rescaled`].
//! Every safe function panics if shapes and slices disagree.

mod block;
mod dot;
mod driver;
mod epilogue;
mod finiteness;
mod float;
pub mod int8;
mod matrix;
mod microkernel;
pub mod narrow;
mod operands;
mod pack;
mod product;
pub mod rescaled;
mod schedule;
pub mod skipping;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod transpose;
mod unpacked;
mod words;

pub use epilogue::{Bias, Epilogue, Steps, Target, hard_swish};
pub use finiteness::Finiteness;
pub use float::{multiply_packed, tile_shape};
pub use matrix::{Matrix, extent};
pub use microkernel::TileShape;
pub use operands::Lhs;
pub use pack::{pack, packed_len};
pub use product::{gemm, gemm_batched, gemm_packed, store_zeros};
pub use schedule::{MIN_TASK_PRODUCTS, Packing, for_parts};
pub use unpacked::gemm_in_place;
