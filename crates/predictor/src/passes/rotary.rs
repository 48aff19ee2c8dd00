//! Replaces a rotary position embedding that is spelled out with its one function.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{Function, any, call, call_with_more};
use doppio_graph::{Graph, NewNode, Node, rewrite};
use doppio_signatures::movement::Concat;
use doppio_tensor::DType;

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let [x, cosines, sines] = &[any(), any(), any()];
    let [first, second] = &[(); 2].map(|()| call_with_more(Function::Routine("Slice"), [x]));
    let turned = &call("Concat", [&call("Negative", [second]), first]);
    rewrite(graph, &(x * cosines + turned * sines), |graph, found| {
        let inputs = [x, cosines, sines].map(|part| found[part]);
        let [x, cosines, sines] = inputs.map(|input| &graph[input].fact);
        let Some(dims @ [.., width]) = x.ranked() else { return Ok(None) };
        let rank = dims.len();
        let is_rotation = |width: i64| {
            let joint = found.node(graph, turned).op.signature().map(|Concat(joint)| joint);
            width > 0
                && width % 2 == 0
                && joint.and_then(|joint| joint.existing_axis(rank)) == Some(rank - 1)
                && columns(graph, found.node(graph, first), rank, width) == Some([0, width / 2])
                && columns(graph, found.node(graph, second), rank, width)
                    == Some([width / 2, width])
        };
        let fuses = x.dtype == Some(DType::F32)
            && width.number().is_some_and(is_rotation)
            && cosines.has_shape_of(sines)
            && cosines.ranked().and_then(<[_]>::last) == Some(width);
        fuses.then(|| NewNode::call("RotateHalves", FuncConfig::new(), inputs)).transpose()
    })
}

/// Where a slice starts and ends, if it takes one run of the last axis, which has this width.
fn columns(graph: &Graph, slice: &Node, rank: usize, width: i64) -> Option<[i64; 2]> {
    let number = |index: usize| match graph[*slice.inputs.get(index)?].fact.numbers()?[..] {
        [number] => Some(number),
        _ => None,
    };
    let is_last = [-1, rank as i64 - 1].contains(&number(3)?);
    let is_run = slice.inputs.len() < 5 || number(4)? == 1;
    let place = |at: i64| if at < 0 { at + width } else { at }.clamp(0, width);
    (is_last && is_run).then_some([number(1)?, number(2)?].map(place))
}
