//! Reverse-mode differentiation of nets, and training.
//!
//! An operator registers a gradient maker: a function that adds backward operators to a
//! [`Backward`]. Most need only [`calls`] or one of its shorthands. A [`BackwardPass`] chains the
//! makers of a whole net, and an [`Optimizer`] adds the updates.
//!
//! ```
//! use doppio_net::gradient::{self, BackwardPass, Gradient};
//! use doppio_net::{Io, register_operator};
//! use doppio_proto::OperatorDef;
//!
//! fn double(io: &mut Io) -> anyhow::Result<()> {
//!     io.update(0, 0)?.data_mut::<f32>()?.iter_mut().for_each(|x| *x *= 2.0);
//!     Ok(())
//! }
//!
//! register_operator! {
//!     /// `x → 2x`, which is its own gradient.
//!     Double = |_| Ok(double), in_place: [(0, 0)], gradient: |backward| {
//!         backward.call_by_roles("Double", &[gradient::Role::OutputGrad(0)], &[0])
//!     };
//! }
//!
//! let forward = [OperatorDef::new("Double", ["x"], ["y"])];
//! let pass = BackwardPass::new(&forward, &[("y", Some(Gradient::Dense("dy".into())))])?;
//! assert_eq!(pass.ops()[0].input, ["dy"]);
//! assert_eq!(pass.gradient("x")?, &Gradient::Dense("x_grad".into()));
//! # anyhow::Ok(())
//! ```

pub(crate) mod maker;
mod names;
mod optimizer;
mod pass;
mod shorthands;
mod sweep;
mod tape;
#[cfg(test)]
mod tests;
mod versions;

#[doc(inline)]
pub use doppio_arity::Role;
pub use maker::{Backward, Gradient};
pub use optimizer::Optimizer;
pub use pass::BackwardPass;
pub use shorthands::{calls, from_input, from_output, identity, none};
