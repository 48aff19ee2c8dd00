//! The likeliest nodes and words of a tree.

use anyhow::Result;
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{ByteString, DType};

use super::messages::{Node, Tree};
use super::{Layer, message_arg, softmax, surprise};
use crate::rows::clear;

register_operator! {
    /// `x, weights, bias → names, costs`: for each row, the nodes and words with the least negative
    /// log-probability under `HSoftmax`. A word's name is its id. Unused places are empty, at cost 0.
    HSoftmaxSearch = search, inputs: 3, outputs: 2, pure: true, gradient: none, args: [
        ("tree", "A serialized `TreeProto`."),
        ("beam", "A branch that adds this much to the cost is left out. Default: 0.01."),
        ("topN", "How many to give. Default: 5."),
    ];
}

struct Search<'a> {
    layer: &'a Layer<'a>,
    example: usize,
    beam: f32,
    found: Vec<(f32, ByteString)>,
}

impl Search<'_> {
    /// The decoder limits the depth of a tree, and so of this recursion.
    fn descend(&mut self, node: &Node, cost: f32) -> Result<()> {
        let children = node.children.len();
        let branches = self.layer.branches(node.offset(), children + node.words.len())?;
        let mut probabilities = Vec::from_iter(self.layer.logits(self.example, branches));
        softmax(&mut probabilities);
        let beam = self.beam;
        let steps = probabilities.into_iter().map(surprise).enumerate();
        for (branch, step) in steps.filter(|&(_, step)| step < beam) {
            if let Some(child) = node.children.get(branch) {
                self.found.push((cost + step, child.name().to_vec()));
                self.descend(child, cost + step)?;
            } else {
                self.found.push((cost + step, node.words[branch - children].to_string().into()));
            }
        }
        Ok(())
    }
}

fn search(cx: &OpContext) -> Result<impl Operator + use<>> {
    let root = message_arg::<Tree>(cx, "tree")?.root.unwrap_or_default();
    let beam = cx.arg_or("beam", 0.01)?;
    let count: usize = cx.arg_or("topN", 5)?;
    Ok(move |io: &mut Io| {
        let layer = Layer::of(io)?;
        let [names, costs] = io.outputs();
        clear(names, DType::String, &[layer.examples], &[count])?;
        clear(costs, DType::F32, &[layer.examples], &[count])?;
        let names = names.data_mut::<ByteString>()?;
        let costs = costs.data_mut::<f32>()?;
        for example in 0..layer.examples {
            let mut search = Search { layer: &layer, example, beam, found: Vec::new() };
            search.descend(&root, 0.0)?;
            search.found.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (at, found) in (example * count..(example + 1) * count).zip(search.found) {
                (costs[at], names[at]) = found;
            }
        }
        Ok(())
    })
}
