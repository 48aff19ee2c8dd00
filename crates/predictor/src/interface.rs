//! What a model takes and gives.

use doppio_graph::Port;

/// The roles of the values that a model finds already there, and of those that it leaves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interface {
    /// The true inputs in order: those with no value, and those with only a placeholder.
    pub(crate) inputs: Vec<String>,
    /// The inputs that have no value at all, and that the net does not write itself.
    pub(crate) required: Vec<String>,
    /// Blobs with a real value that a caller may replace, such as Detectron's `im_info`.
    pub(crate) optional: Vec<String>,
    /// Blobs that serve only as layers' weights.
    pub(crate) weights: Vec<String>,
    /// Declared inputs whose values are never read.
    pub(crate) ignored: Vec<String>,
    /// The inputs that may be key-value caches.
    pub(crate) caches: Vec<String>,
    pub(crate) outputs: Vec<String>,
    /// What is known about each of `inputs`, and then of `optional`.
    pub(crate) input_ports: Vec<Port>,
    pub(crate) output_ports: Vec<Port>,
}
