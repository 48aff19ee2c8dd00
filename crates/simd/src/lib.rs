//! Vectors for each instruction set, and the choice of one at run time. Internal: it may change in
//! any release.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`], and `dispatch!`
//! compiles it once for each instruction set and runs the best one:
//!
//! ```
//! use doppio_simd::{Floats, Simd, dispatch};
//!
//! pub fn halve(values: &mut [f32]) {
//!     dispatch!(|s| halve_with(s, values));
//! }
//!
//! #[inline(always)]
//! fn halve_with<S: Simd>(s: S, values: &mut [f32]) {
//!     for chunk in values.chunks_mut(S::LANES) {
//!         (s.load_partial(chunk) * s.splat(0.5)).store_partial(chunk);
//!     }
//! }
//! ```
//!
//! Code uses vector instructions only where it is inlined into `dispatch!`. So every function and
//! closure in between needs `#[inline(always)]`, and `dispatch!` goes inside a parallel task, not
//! around it.

pub mod cache;
mod dispatch;
mod dot;
mod features;
mod maker;
mod once;
mod peak;
mod prefetch;
mod sets;
mod span;
#[cfg(test)]
mod tests;
mod vector;

pub use dispatch::{Isa, instruction_set};
pub use dot::{MultiplyThenAdd, PairDot, QuadDot};
pub use features::{Features, check_environment};
pub use maker::is_xeon;
pub use peak::peak_loop;
pub use prefetch::{prefetch, prefetch_floats, prefetch_rows};
pub use span::Span;
pub use vector::{Floats, InstructionSet, Ints, MAX_LANES, Simd};
