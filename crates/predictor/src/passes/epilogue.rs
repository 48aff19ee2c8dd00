//! Moves a residual addition and a clamp into the layer before them, which applies both while its
//! results are still in registers.

use anyhow::Result;
use doppio_proto::OperatorDef;

use super::extent::Extents;
use crate::graph::{Graph, arg};

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let extents = Extents::of(graph);
    graph.merge_pairs(|_, layer, next, input| {
        let clamped = layer.find_arg("min").is_some() || layer.find_arg("max").is_some();
        if clamped || !matches!(layer.r#type(), "PackedConv" | "FC") {
            return Ok(false);
        }
        if let Some((min, max)) = clamp_range(next) {
            if layer.r#type() == "FC" {
                layer.r#type = Some("FusedFC".into());
            }
            layer.set_arg("min", min);
            layer.set_arg("max", max);
            return Ok(true);
        }
        let fuses = layer.r#type() == "PackedConv"
            && layer.input.len() == 3
            && adds_equal_shapes(next, &extents);
        if fuses {
            layer.input.push(next.input[1 - input].clone());
        }
        Ok(fuses)
    })
}

fn clamp_range(op: &OperatorDef) -> Option<(f32, f32)> {
    let (min, max) = match op.r#type() {
        "Relu" => (0.0, f32::INFINITY),
        "ReluN" => (0.0, arg(op, "n").unwrap_or(6.0)),
        "Clip" if op.input.len() == 1 => {
            (arg(op, "min").unwrap_or(f32::MIN), arg(op, "max").unwrap_or(f32::MAX))
        }
        _ => return None,
    };
    (min <= max).then_some((min, max))
}

/// `Sum` demands equal shapes, but `Add` would broadcast.
fn adds_equal_shapes(op: &OperatorDef, extents: &Extents) -> bool {
    match (op.r#type(), &op.input[..]) {
        ("Sum", [_, _]) => true,
        ("Add", [a, b]) => extents.same_shape(a, b),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn a_residual_block_is_only_its_convolutions() {
        for add in ["Sum", "Add"] {
            let mut model = Model::new(&[2, 3, 7, 6]);
            model.conv("x", "a", [8, 3, 3]);
            model.op("Clip", ["a"], "a").set_arg("max", 0.5);
            model.conv("a", "b", [8, 8, 3]);
            model.op(add, ["a", "b"], "b");
            model.op("Relu", ["b"], "b");
            assert_eq!(model.optimized_layers(&["b"]), ["PackedConv"; 2]);
        }
    }

    #[test]
    fn an_addition_after_a_clamp_or_one_that_broadcasts_stays() {
        let mut model = Model::new(&[1, 3, 5, 5]);
        model.conv("x", "a", [3, 3, 1]);
        model.op("Relu", ["a"], "a");
        model.op("Sum", ["a", "x"], "a");
        model.op("AveragePool", ["a"], "pooled").set_arg("global_pooling", 1);
        model.conv("a", "b", [3, 3, 1]);
        model.op("Add", ["b", "pooled"], "b");
        assert_eq!(
            model.optimized_layers(&["b"]),
            ["PackedConv", "Sum", "AveragePool", "PackedConv", "Add"]
        );
    }

    #[test]
    fn a_fully_connected_layer_takes_its_activation() {
        let mut model = Model::new(&[3, 4]);
        let (weight, bias) = (model.weight(&[5, 4]), model.weight(&[5]));
        model.op("FC", ["x", &weight, &bias], "y");
        model.op("Relu", ["y"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["FusedFC"]);
    }
}
