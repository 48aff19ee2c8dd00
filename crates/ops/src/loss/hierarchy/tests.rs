use doppio_function_registry::testing::uniform;
use doppio_tensor::{ByteString, Tensor};
use prost::Message;

use super::messages::{Choice, Hierarchy, Node, Path, Tree};
use crate::testing::{Run, floats, matrix, vector};

/// The root chooses between a node of words 0 and 1, at 3 to 1, and word 2.
fn layer() -> [Tensor; 3] {
    [matrix([[1.0f32]]), matrix([[0.0f32], [0.0], [3f32.ln()], [0.0]]), floats([0.0; 4])]
}

fn hierarchy() -> ByteString {
    let choice = |offset, taken| Choice { offset, branches: 2, taken };
    let paths =
        [vec![choice(0, 0), choice(2, 0)], vec![choice(0, 0), choice(2, 1)], vec![choice(0, 1)]];
    let paths = paths.into_iter().zip(0..).map(|(choices, word)| Path { word, choices });
    Hierarchy { paths: paths.collect() }.encode_to_vec()
}

fn loss(layer: [Tensor; 3], labels: Tensor) -> Run {
    let inputs = [&layer[..], &[labels]].concat();
    Run::new("HSoftmax", inputs).arg("hierarchy", hierarchy()).with_outputs(2)
}

fn assert_costs(costs: &Tensor, probabilities: &[f32]) {
    let mut pairs = costs.data::<f32>().unwrap().iter().zip(probabilities);
    assert!(pairs.all(|(cost, p)| (cost + p.ln()).abs() < 1e-5), "{costs:?}");
}

#[test]
fn the_loss_adds_up_along_a_path() {
    assert_costs(&loss(layer(), vector([1])).output(), &[0.125]);
    loss(layer(), vector([3])).fails_with("the hierarchy has no word 3");
    loss([&[3, 2][..], &[4, 2], &[4]].map(uniform), vector([0, 2, 1])).check_gradient(&[0, 1, 2]);
    let short = loss([&[1, 2][..], &[3, 2], &[3]].map(uniform), vector([0]));
    short.fails_with("a node needs 2 rows from 2 on, but there are 3");
}

#[test]
fn a_search_leaves_out_costly_branches() {
    let name = Some(b"pair".to_vec());
    let pair = Node { words: vec![0, 1], offset: Some(2), name, ..Node::default() };
    let root = Some(Node { children: vec![pair], words: vec![2], ..Node::default() });
    let search = Run::new("HSoftmaxSearch", layer()).arg("tree", Tree { root }.encode_to_vec());
    let found = search.arg("beam", 1.0).arg("topN", 4).with_outputs(2).outputs();
    assert_eq!(found[0], matrix([["pair", "2", "0", ""].map(ByteString::from)]));
    assert_costs(&found[1], &[0.5, 0.5, 0.375, 1.0]);
}

#[test]
fn frequent_words_are_near_the_root() {
    let run = Run::new("HuffmanTreeHierarchy", [vector([1i64, 1, 1, 1, 2, 2, 0])]);
    let bytes = run.arg("num_classes", 3).output().item::<ByteString>().unwrap();
    let root = Tree::decode(&bytes[..]).unwrap().root.unwrap();
    assert_eq!((root.offset, &root.words[..]), (Some(0), &[1][..]));
    assert_eq!((root.children[0].offset, &root.children[0].words[..]), (Some(2), &[0, 2][..]));
}
