//! Collective operators and data-parallel training on MPI.
//!
//! A process joins its `Job`, makes its nets `DataParallel`, runs them, and finishes the job.
//! Without the `mpi` feature this crate is empty.
//!
//! Operators never call MPI. Each common world has a thread that does, in the order that it is
//! asked. So traffic overlaps arithmetic, and a cancelled operator can stop waiting while MPI still
//! owns the buffers.
#![cfg(feature = "mpi")]
#![deny(unsafe_code)]

mod checkpoint;
mod claim;
mod data_parallel;
mod job;
mod launcher;
mod link;
mod operators;
mod place;
mod world;

pub use checkpoint::Checkpoint;
pub use data_parallel::DataParallel;
pub use job::Job;
