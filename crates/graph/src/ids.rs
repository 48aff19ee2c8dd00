//! The ids by which the parts of a graph refer to each other.

use doppio_symbolic::TensorId;

/// A [`Value`](crate::Value) of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub(crate) usize);

/// A [`Node`](crate::Node) of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

/// A sequence of nodes: the whole graph, or one subgraph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub(crate) usize);

#[doc(hidden)]
impl From<ValueId> for TensorId {
    fn from(value: ValueId) -> Self {
        Self(value.0)
    }
}
