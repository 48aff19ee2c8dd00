//! Runs, once, the operators whose inputs are all constant.

use anyhow::Result;
use doppio_net::WorkspaceExt;

use crate::graph::{Graph, is_pure};

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    let mut reads = graph.read_counts();
    for mut op in std::mem::take(&mut graph.ops) {
        if !is_pure(&op) || !op.input.iter().all(|name| graph.constants.contains(name)) {
            graph.ops.push(op);
            continue;
        }
        // Constants stay on the host until the passes are done with them.
        op.device_option = None;
        graph.weights.run_operator_once(&op)?;
        graph.constants.extend(op.output);
        // Freed at once, or packing would hold every filter twice.
        op.input.iter().for_each(|name| graph.release(name, &mut reads));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn work_on_weights_is_done_at_load() {
        let mut model = Model::new(&[2, 3]);
        let (weight, bias) = (model.weight(&[3, 5]), model.weight(&[5]));
        model.op("Transpose", [&*weight], "transposed");
        model.op("Tanh", ["transposed"], "transposed");
        model.op("FC", ["x", "transposed", &bias], "y");
        assert_eq!(model.optimized_types(&["y"]), ["FC"]);
    }
}
