//! Moves a constant that is added to each column of a fully connected layer into its bias.

use anyhow::Result;
use doppio_graph::pattern::{any, call, constant};
use doppio_graph::{Graph, NewNode, rewrite};
use doppio_tensor::Tensor;

use super::parts::{add_vector, broadcasts_as_numpy, vector};

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    let operands = [any(), any(), constant()];
    let [x, weight, bias] = &operands;
    let layer = &(call("FC", &operands) | call("FCTransposed", &operands));
    let shift = &constant();
    rewrite(graph, &(layer + shift), |graph, found| {
        let rank = graph[found[layer]].fact.rank().unwrap_or(1);
        let is_row = |row: &&Tensor| row.rank() <= rank && row.shape().last() == Some(&row.len());
        let row = graph.tensor(found[shift]).filter(is_row).and_then(|row| row.data::<f32>().ok());
        let terms = vector(graph, found[bias]).zip(row);
        let terms = terms.filter(|(a, b)| a.len() == b.len() && broadcasts_as_numpy(graph, found));
        let Some((first, second)) = terms else { return Ok(None) };
        let sum = Vec::from_iter(first.iter().zip(second).map(|(a, b)| a + b));
        let op = found.node(graph, layer).op.clone();
        let bias = add_vector(graph, found[shift], "bias", &sum)?;
        Ok(Some(NewNode::new(op, [found[x], found[weight], bias])))
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn only_a_value_for_each_column_joins_the_bias() {
        let cases: [(&[usize], Option<i64>, bool); 6] = [
            (&[4], None, true),
            (&[1, 4], None, true),
            (&[1, 1, 4], None, false),
            (&[1], None, false),
            (&[4, 1], None, false),
            (&[4], Some(0), false),
        ];
        for (shape, legacy_axis, joins) in cases {
            let mut model = Model::new(&[4, 3]);
            model.dense("x", "y", [4, 3]);
            let shift = model.constant(shape);
            let add = model.op("Add", ["y", &shift], "z");
            if let Some(axis) = legacy_axis {
                add.set_arg("broadcast", 1);
                add.set_arg("axis", axis);
            }
            assert_eq!(model.optimized_types(&["z"]) == ["FC"], joins, "{shape:?}");
        }
    }
}
