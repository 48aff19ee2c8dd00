//! Between Caffe2's definitions, in which a name may be written many times, and the graph.

pub(crate) mod control;
pub(crate) mod dataflow;
pub(crate) mod evaluate;
pub(crate) mod export;
pub(crate) mod import;
pub(crate) mod operator;
pub(crate) mod scopes;
