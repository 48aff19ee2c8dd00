//! The binary tree in which frequent words have short paths.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Tensor};
use prost::Message;

use super::messages::{Node, Tree};
use crate::rows::positions;

register_operator! {
    /// `labels → tree`: the Huffman tree of the labels' frequencies, as a serialized `TreeProto`.
    HuffmanTreeHierarchy = huffman, pure: true, gradient: none,
        args: [("num_classes", "The number of words.")];
}

/// Bounds the memory of the tree, which is no tensor.
const MAX_WORDS: usize = 1 << 24;

enum Branch {
    Word(i32),
    Pair(Box<[Branch; 2]>),
}

fn huffman(cx: &OpContext) -> Result<impl Operator + use<>> {
    let words: usize = cx.required_arg("num_classes")?;
    ensure!((1..=MAX_WORDS).contains(&words), "`num_classes` must be from 1 to {MAX_WORDS}");
    Ok(move |io: &mut Io| {
        let labels = io.input(0)?;
        labels.dims::<1>()?;
        let mut counts = Tensor::zeros(DType::U64, &[words])?;
        let counts = counts.data_mut::<u64>()?;
        positions(labels, words)?.for_each(|word| counts[word] += 1);
        let root = match join(counts) {
            Branch::Word(word) => Node { words: vec![word], offset: Some(0), ..Node::default() },
            Branch::Pair(pair) => number(*pair, &mut 0),
        };
        io.output(0).assign(&[1], &[Tree { root: Some(root) }.encode_to_vec()])
    })
}

/// Joins the two rarest branches until one is left. Of equals the older goes first, which keeps
/// the words that never occur in a balanced tree.
fn join(counts: &[u64]) -> Branch {
    let leaves = counts.iter().zip(0..).map(|(&count, word)| ((count, word), Branch::Word(word)));
    let mut queue = BTreeMap::from_iter(leaves);
    let mut age = counts.len() as i32;
    loop {
        let ((first_count, _), first) = queue.pop_first().expect("there is a word");
        let Some(((second_count, _), second)) = queue.pop_first() else { return first };
        queue.insert((first_count + second_count, age), Branch::Pair(Box::new([first, second])));
        age += 1;
    }
}

/// Gives each node its two rows of the weights. As in Caffe2, whose trained weights must fit, a
/// row is skipped after each word that is a second branch.
fn number(pair: [Branch; 2], next_row: &mut i32) -> Node {
    let mut node = Node { offset: Some(*next_row), ..Node::default() };
    *next_row += 2;
    for (branch, skipped) in pair.into_iter().zip([0, 1]) {
        match branch {
            Branch::Pair(pair) => node.children.push(number(*pair, next_row)),
            Branch::Word(word) => {
                node.words.push(word);
                *next_row += skipped;
            }
        }
    }
    node
}
