//! Whole jobs. Each test starts this program again under `mpirun`, to run itself on every rank.
#![cfg(feature = "mpi")]

mod faults;
mod launch;
mod model;
mod operators;
mod training;

use doppio_cpu_backend as _;
