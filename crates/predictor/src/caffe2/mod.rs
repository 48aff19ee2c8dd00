//! Caffe2's models: from definitions, in which a name may be written many times, to the graph, and
//! back to a net that runs them.

mod check;
mod compile;
mod control;
mod dataflow;
mod evaluate;
mod export;
mod import;
pub(crate) mod instance;
mod load;
mod operator;
mod parent;
mod ports;
mod program;
mod roles;
mod scopes;
pub(crate) mod shapes;
pub(crate) mod summary;

use doppio_ops as _;
