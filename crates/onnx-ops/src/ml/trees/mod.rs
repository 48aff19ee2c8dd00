//! Ensembles of decision trees, in both of the forms that the standard has had.
//!
//! Each form is a set of parallel lists. `TreeEnsemble` numbers branches and leaves by position. The
//! older regressor and classifier name each node by a tree and an id.

mod forest;

use std::collections::{HashMap, HashSet};

use self::forest::outcome::{EQUAL, GREATER, LESS, MISSING};
use self::forest::{Aggregate, Branch, Child, Forest, Vote};
use super::scores::{SingleScore, Transform, classify};
use super::{DOMAIN, numbers_attr};
use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::lists::strings_or_integers;
use crate::support::numbers::{floats, integers};

register_operator! {
    TreeEnsemble = ensemble, domain: DOMAIN, widens_halves: true;
    TreeEnsembleRegressor = regressor, domain: DOMAIN;
    TreeEnsembleClassifier = classifier, domain: DOMAIN;
}

/// The outcomes that each comparison accepts, in the order of their codes.
const COMPARISONS: [(&str, u8); 6] = [
    ("BRANCH_LEQ", LESS | EQUAL),
    ("BRANCH_LT", LESS),
    ("BRANCH_GTE", GREATER | EQUAL),
    ("BRANCH_GT", GREATER),
    ("BRANCH_EQ", EQUAL),
    ("BRANCH_NEQ", LESS | GREATER | MISSING),
];
/// The code of a test for membership of a set.
const MEMBER: i128 = 6;

fn ensemble(node: &mut Node) -> Result<Value> {
    let modes = integers(&node.attr("nodes_modes")?)?;
    let count = modes.len();
    let list = |name: &str| one_each(name, node.attr::<Vec<usize>>(name)?, count);
    let children = |ids: &str, leaves: &str| -> Result<Vec<Child>> {
        let pairs = list(ids)?.into_iter().zip(list(leaves)?);
        pairs.map(|(index, is_leaf)| child(index, is_leaf != 0)).collect()
    };
    let features = list("nodes_featureids")?;
    let thresholds = one_each("nodes_splits", floats(&node.attr("nodes_splits")?)?, count)?;
    let on_false = children("nodes_falsenodeids", "nodes_falseleafs")?;
    let on_true = children("nodes_truenodeids", "nodes_trueleafs")?;
    let missing = missing_outcomes(node, count)?;
    let members = node.find_attr("membership_values")?.map(|all| floats(&all)).transpose()?;
    let mut sets = members.as_deref().unwrap_or_default().split(|member| member.is_nan());

    let mut branches = Vec::new();
    for (at, mode) in modes.into_iter().enumerate() {
        let (threshold, members, accepted) = if mode == MEMBER {
            (f64::NAN, sets.next().context("too few sets in `membership_values`")?, EQUAL)
        } else {
            (thresholds[at], &[][..], by_code("nodes_modes", mode, &COMPARISONS)?)
        };
        branches.push(Branch {
            feature: features[at],
            threshold,
            members: members.into(),
            accepted: accepted | missing[at],
            children: [on_false[at], on_true[at]],
        });
    }

    let weights = floats(&node.attr("leaf_weights")?)?;
    let targets: Vec<usize> =
        one_each("leaf_targetids", node.attr("leaf_targetids")?, weights.len())?;
    let votes = targets.iter().zip(weights).map(|(&target, weight)| Vote { target, weight });
    let roots = node.attr::<Vec<usize>>("tree_roots")?.into_iter().map(|root| child(root, false));
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let aggregate = node.attr_or("aggregate_function", 1i64)?.into();
    let forest = Forest {
        roots: roots.collect::<Result<_>>()?,
        branches,
        leaves: (0..targets.len()).map(|leaf| leaf..leaf + 1).collect(),
        votes: votes.collect(),
        targets: node.attr("n_targets")?,
        aggregate: by_code("aggregate_function", aggregate, &aggregates.map(|one| ("", one)))?,
        base: Vec::new(),
        dtype: node.dtype(node.input(0)?)?,
    };
    let transform = node.attr_or("post_transform", 0i64)?.into();
    let transform = by_code("post_transform", transform, &Transform::ALL)?;
    let scores = forest.add_to(node)?;
    Ok(transform.after(node, scores))
}

fn regressor(node: &mut Node) -> Result<Value> {
    use Aggregate::*;
    let aggregates = [("SUM", Sum), ("AVERAGE", Average), ("MIN", Min), ("MAX", Max)];
    let mut forest = named_nodes(node, "target", node.attr_or("n_targets", 1)?)?;
    forest.aggregate = choice(node, "aggregate_function", &aggregates)?;
    let scores = forest.add_to(node)?;
    Ok(Transform::of(node)?.after(node, scores))
}

fn classifier(node: &mut Node) -> Result<[Value; 2]> {
    let labels = strings_or_integers(node, "classlabels_strings", "classlabels_int64s")?;
    let mut forest = named_nodes(node, "class", labels.len())?;
    forest.dtype = DType::F64;
    // Of two classes, exporters score only the second, but may call it either.
    let votes = &mut forest.votes;
    if labels.len() == 2 && votes.iter().all(|vote| vote.target == votes[0].target) {
        votes.iter_mut().for_each(|vote| vote.target = 0);
        forest.targets = 1;
        forest.base = Vec::from_iter(forest.base.pop());
    }
    let is_probability = Transform::of(node)? == Transform::None
        && forest.votes.iter().all(|vote| vote.weight >= 0.0);
    let single = if is_probability { SingleScore::Probability } else { SingleScore::Margin };
    let scores = forest.add_to(node)?;
    classify(node, scores, labels, single)
}

/// Reads the older form, whose lists of votes start with `prefix`.
fn named_nodes(node: &Node, prefix: &str, targets: usize) -> Result<Forest> {
    let modes: Vec<String> = node.attr("nodes_modes")?;
    let count = modes.len();
    let list = |name: &str| one_each(name, node.attr::<Vec<i64>>(name)?, count);
    let trees = list("nodes_treeids")?;
    let ids = list("nodes_nodeids")?;

    let mut named = HashMap::new();
    let mut seen_trees = HashSet::new();
    let mut roots = Vec::new();
    let mut counts = [0; 2];
    for (at, mode) in modes.iter().enumerate() {
        let is_leaf = mode == "LEAF";
        let numbered = child(counts[usize::from(is_leaf)], is_leaf)?;
        counts[usize::from(is_leaf)] += 1;
        let is_new = named.insert((trees[at], ids[at]), numbered).is_none();
        ensure!(is_new, "tree {} has node {} twice", trees[at], ids[at]);
        roots.extend(seen_trees.insert(trees[at]).then_some(numbered));
    }
    let find = |tree: i64, id: i64| {
        named.get(&(tree, id)).copied().with_context(|| format!("tree {tree} has no node {id}"))
    };

    let features = list("nodes_featureids")?;
    let thresholds = one_each("nodes_values", numbers_attr(node, "nodes_values")?, count)?;
    let on_false = list("nodes_falsenodeids")?;
    let on_true = list("nodes_truenodeids")?;
    let missing = missing_outcomes(node, count)?;
    let mut branches = Vec::new();
    for (at, mode) in modes.iter().enumerate().filter(|(_, mode)| *mode != "LEAF") {
        let comparison = COMPARISONS.iter().find(|(name, _)| name == mode);
        let (_, accepted) = comparison.with_context(|| format!("unknown node mode {mode:?}"))?;
        branches.push(Branch {
            feature: features[at].try_into().context("a feature's index is negative")?,
            threshold: thresholds[at],
            members: Box::default(),
            accepted: accepted | missing[at],
            children: [find(trees[at], on_false[at])?, find(trees[at], on_true[at])?],
        });
    }

    let weights = numbers_attr(node, &format!("{prefix}_weights"))?;
    let [vote_trees, vote_nodes, vote_targets] = ["treeids", "nodeids", "ids"].map(|suffix| {
        let name = format!("{prefix}_{suffix}");
        one_each(&name, node.attr::<Vec<i64>>(&name)?, weights.len())
    });
    let mut by_leaf = vec![Vec::new(); counts[1]];
    let places = vote_trees?.into_iter().zip(vote_nodes?);
    for (((tree, id), target), &weight) in places.zip(vote_targets?).zip(&weights) {
        // Some exporters give branches votes too, which never count.
        if let Child::Leaf(leaf) = find(tree, id)? {
            let target = target.try_into().context("a leaf's target is negative")?;
            by_leaf[leaf as usize].push(Vote { target, weight });
        }
    }
    let mut votes = Vec::new();
    let mut append = |leaf: Vec<Vote>| {
        let start = votes.len();
        votes.extend(leaf);
        start..votes.len()
    };
    let leaves = by_leaf.into_iter().map(&mut append).collect();
    let base = numbers_attr(node, "base_values")?;
    let aggregate = Aggregate::Sum;
    Ok(Forest { roots, branches, leaves, votes, targets, aggregate, base, dtype: DType::F32 })
}

/// For each node, the outcome of a missing feature if that makes it true.
fn missing_outcomes(node: &Node, count: usize) -> Result<Vec<u8>> {
    let name = "nodes_missing_value_tracks_true";
    let flags = node.find_attr::<Vec<i64>>(name)?.filter(|flags| !flags.is_empty());
    let flags = one_each(name, flags.unwrap_or_else(|| vec![0; count]), count)?;
    Ok(flags.into_iter().map(|flag| if flag == 0 { 0 } else { MISSING }).collect())
}

fn child(index: usize, is_leaf: bool) -> Result<Child> {
    let index = index.try_into().context("a tree leads to a node that does not exist")?;
    Ok(if is_leaf { Child::Leaf(index) } else { Child::Branch(index) })
}

fn one_each<T>(name: &str, list: Vec<T>, count: usize) -> Result<Vec<T>> {
    ensure!(
        list.len() == count,
        "attribute `{name}`: expected {count} values, found {}",
        list.len()
    );
    Ok(list)
}

fn by_code<T: Copy>(name: &str, code: i128, choices: &[(&str, T)]) -> Result<T> {
    let chosen = usize::try_from(code).ok().and_then(|code| choices.get(code));
    Ok(chosen.with_context(|| format!("attribute `{name}`: unknown code {code}"))?.1)
}
