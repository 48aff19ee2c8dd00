//! Runs a graph directly, with no net, names or locks.
//!
//! [`lower`] turns the optimised graph into a [`Plan`]: a tree of steps, each of which reads
//! constants and numbered slots and writes slots. Values share slots as [`memory`](crate::memory)
//! decides. Each caller has a [`Frame`](frame::Frame), which holds the slots and the bound functions.
//! Nothing in a plan depends on the inputs' sizes, so a new shape costs only the growth of slots.
//! On a GPU, a [`DeviceFrame`](device::DeviceFrame) runs the same steps.

mod caches;
mod device;
mod frame;
mod instance;
mod listing;
mod load;
mod lower;
mod slots;
mod steps;

use std::sync::{Arc, OnceLock};

use doppio_blob::Blob;
use doppio_function_registry::FuncConfig;
use doppio_graph::Routine;
use doppio_net::__private::StepLabel;
use doppio_proto::NetDef;
use doppio_tensor::Device;
pub use load::{GraphModel, Overrides, load_graph};

struct Plan {
    device: Device,
    constants: Vec<Blob>,
    /// The copy of each constant on a GPU, once a step there has read it.
    uploaded: Vec<OnceLock<Blob>>,
    slot_count: usize,
    /// The name and keys of each function that a frame binds.
    functions: Vec<(&'static str, FuncConfig)>,
    /// The slot of each input, which no step writes.
    inputs: Vec<usize>,
    /// Whether each input may be a key-value cache.
    takes_cache: Vec<bool>,
    steps: Vec<Step>,
    /// The slot that each output ends in. All differ, and none is an input's.
    outputs: Vec<usize>,
    listing: NetDef,
}

/// Where a step finds an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Constant(usize),
    Slot(usize),
}

enum Step {
    Compute(Box<Computation>),
    Copy { from: Place, to: usize },
    If { condition: Place, then: Vec<Step>, otherwise: Vec<Step> },
    While { test: Vec<Step>, condition: Place, body: Vec<Step> },
}

/// One call. An input may be in the slot of the first output, which then works in place.
struct Computation {
    callee: Callee,
    inputs: Vec<Place>,
    outputs: Vec<usize>,
    label: StepLabel,
    /// What an error calls it.
    description: String,
}

enum Callee {
    /// An index into the plan's functions.
    Function(usize),
    Routine(Arc<dyn Routine>),
}
