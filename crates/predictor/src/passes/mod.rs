//! The optimiser: a fixed list of passes over the graph.
//!
//! Each pass works on every block, and none needs the inputs' shapes. A model that runs as it is
//! written gives the same results afterwards, up to rounding.

mod activations;
mod affine;
mod attention;
mod bias;
mod concat;
mod constants;
mod dead;
mod epilogue;
mod huge_pages;
mod identities;
mod layout;
mod norms;
mod pack_filters;
pub(crate) mod pack_matrices;
mod parts;
mod permutations;
mod rotary;
mod sizes;

use std::collections::HashMap;

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, ValueId};
use doppio_symbolic::Fact;
use doppio_tensor::Device;

/// The inputs that a caller may replace but seldom does, each with the fact of its usual value.
pub(crate) type Defaults = HashMap<ValueId, Fact>;

/// Runs a node on the CPU ahead of time, given the contents of each value that it reads, once.
pub(crate) type Evaluate = fn(&Graph, NodeId, &mut [(ValueId, Blob)]) -> Result<Vec<Blob>>;

pub(crate) fn optimize(
    graph: &mut Graph,
    defaults: &Defaults,
    device: Device,
    evaluate: Evaluate,
) -> Result<()> {
    let mut run = |name: &str, pass: &dyn Fn(&mut Graph) -> Result<()>| {
        pass(graph)?;
        if cfg!(debug_assertions) {
            graph.check().with_context(|| format!("the pass `{name}` damaged the graph"))?;
        }
        anyhow::Ok(())
    };
    run("identities", &identities::remove)?;
    run("transposed weights", &pack_matrices::skip_transpositions)?;
    run("dead nodes", &dead::remove)?;
    run("constants", &|graph| constants::fold(graph, evaluate))?;
    run("permutations", &permutations::simplify)?;
    run("dead nodes", &dead::remove)?;
    run("activations", &activations::fuse)?;
    run("affine", &affine::fold)?;
    run("biases", &bias::fold)?;
    run("norms", &norms::fuse)?;
    run("gates", &activations::fuse_gates)?;
    run("rotary embeddings", &rotary::fuse)?;
    run("attention", &attention::fuse)?;
    run("permutations", &permutations::simplify)?;
    run("dead nodes", &dead::remove)?;
    run("heads", &attention::heads::read_in_place)?;
    // The rest suit the CPU's kernels.
    if device.is_host() {
        run("layout", &layout::prefer_channels_last)?;
        run("permutations", &permutations::simplify)?;
        run("filters", &pack_filters::pack)?;
        run("matrices", &|graph| pack_matrices::pack(graph, defaults))?;
        run("sizes", &sizes::share)?;
        run("dead nodes", &dead::remove)?;
        run("constants", &|graph| constants::fold(graph, evaluate))?;
        run("epilogues", &epilogue::fuse)?;
        run("concatenation", &concat::write_in_place)?;
    }
    run("dead nodes", &dead::remove)?;
    graph.infer_facts();
    Ok(())
}
