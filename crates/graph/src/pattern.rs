//! Patterns, which are written as the formulas that they match.
//!
//! A pattern is a tree of calls over variables. It is matched from its root towards its leaves,
//! trying both orders of the operands of a function that declares itself commutative. A part that
//! occurs twice must match the same value both times.
//!
//! The calls of a match all lie in one block, and only the root's result may be read from outside
//! the match. Replacing it therefore repeats no work, and moves none into a loop or a branch.

use std::ops::{Add, BitOr, Div, Index, Mul, Sub};
use std::rc::Rc;

use doppio_function_registry::__private::Properties;

use crate::{Graph, Node, NodeId, Op, ValueId};

/// Describes a value by how it is computed. A clone is the same part of a pattern.
///
/// `+`, `-`, `*` and `/` are calls of `Add`, `Sub`, `Mul` and `Div`, and `a | b` is either. A number
/// is a `float32` constant with one element of that value, to within rounding.
#[derive(Clone, Debug)]
pub struct Pattern(Rc<Kind>);

#[derive(Debug)]
enum Kind {
    Any,
    Constant,
    Number(f32),
    Either([Pattern; 2]),
    Call { function: Function, inputs: Vec<Pattern>, takes_more: bool },
}

/// Which functions a call accepts: one by name, or all that declare some property.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    /// The function with this name.
    Named(&'static str),
    /// The [`Routine`](crate::Routine) with this name.
    Routine(&'static str),
    /// Any function whose properties pass this test.
    With(fn(&Properties) -> bool),
}

impl From<&'static str> for Function {
    fn from(name: &'static str) -> Self {
        Self::Named(name)
    }
}

/// Matches any value.
pub fn any() -> Pattern {
    Pattern(Rc::new(Kind::Any))
}

/// Matches any constant.
pub fn constant() -> Pattern {
    Pattern(Rc::new(Kind::Constant))
}

/// Matches the first output of a call with exactly these inputs.
pub fn call(
    function: impl Into<Function>,
    inputs: impl IntoIterator<Item: Into<Pattern>>,
) -> Pattern {
    new_call(function.into(), inputs, false)
}

/// Like [`call`], but further inputs may follow.
pub fn call_with_more(
    function: impl Into<Function>,
    inputs: impl IntoIterator<Item: Into<Pattern>>,
) -> Pattern {
    new_call(function.into(), inputs, true)
}

fn new_call(
    function: Function,
    inputs: impl IntoIterator<Item: Into<Pattern>>,
    takes_more: bool,
) -> Pattern {
    let inputs = inputs.into_iter().map(Into::into).collect();
    Pattern(Rc::new(Kind::Call { function, inputs, takes_more }))
}

/// The values that the parts of a pattern matched. It is indexed by those parts.
#[derive(Clone, Debug, Default)]
pub struct Match {
    values: Vec<(Pattern, ValueId)>,
    /// The matched calls, each before those that it reads. The first is the root.
    pub(crate) nodes: Vec<NodeId>,
}

impl Match {
    /// The value of a part, unless that lies in an alternative which was not taken.
    pub fn get(&self, part: &Pattern) -> Option<&ValueId> {
        self.values.iter().find(|(known, _)| Rc::ptr_eq(&known.0, &part.0)).map(|(_, value)| value)
    }

    /// The node that a call of the pattern matched.
    pub fn node<'a>(&self, graph: &'a Graph, call: &Pattern) -> &'a Node {
        &graph[graph.producer(self[call]).expect("the part is a call")]
    }

    /// All the matched calls, each before those that it reads.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// The node that the whole pattern matched.
    pub fn root(&self) -> NodeId {
        self.nodes[0]
    }

    fn is_self_contained(&self, graph: &Graph) -> bool {
        let is_private = |&node: &NodeId| {
            let mut uses = graph[node].outputs.iter().flat_map(|&output| &graph[output].uses);
            let stays_inside = uses.all(|usage| self.nodes.contains(&usage.node));
            stays_inside && graph[node].block == graph[self.root()].block
        };
        graph.only_first_output_is_used(self.root()) && self.nodes[1..].iter().all(is_private)
    }
}

impl Index<&Pattern> for Match {
    type Output = ValueId;

    fn index(&self, part: &Pattern) -> &ValueId {
        self.get(part).expect("the part belongs to the pattern")
    }
}

impl Pattern {
    /// Every way in which it matches the first output of `node`.
    pub fn matches(&self, graph: &Graph, node: NodeId) -> Vec<Match> {
        let Some(&output) = graph[node].outputs.first() else { return Vec::new() };
        let mut matches = self.extend(graph, output, Match::default());
        matches.retain(|found| !found.nodes.is_empty() && found.is_self_contained(graph));
        matches
    }

    /// Every way to add a match of `value` to `partial`.
    fn extend(&self, graph: &Graph, value: ValueId, mut partial: Match) -> Vec<Match> {
        if let Some(&bound) = partial.get(self) {
            return Vec::from_iter((bound == value).then_some(partial));
        }
        partial.values.push((self.clone(), value));
        let fits = match &*self.0 {
            Kind::Any => true,
            Kind::Constant => graph.is_constant(value),
            Kind::Number(expected) => {
                let found = graph.tensor(value).and_then(|tensor| tensor.item::<f32>().ok());
                found.is_some_and(|found| (found - expected).abs() <= f32::EPSILON * expected.abs())
            }
            Kind::Either(choices) => {
                let extend = |choice: &Self| choice.extend(graph, value, partial.clone());
                return choices.iter().flat_map(extend).collect();
            }
            Kind::Call { function, inputs, takes_more } => {
                let Some(node) = function.producer(graph, value) else { return Vec::new() };
                let count = graph[node].inputs.len();
                if count == inputs.len() || (*takes_more && count > inputs.len()) {
                    partial.nodes.push(node);
                    return extend_inputs(graph, &graph[node], inputs, &partial);
                }
                false
            }
        };
        Vec::from_iter(fits.then_some(partial))
    }
}

fn extend_inputs(graph: &Graph, node: &Node, patterns: &[Pattern], partial: &Match) -> Vec<Match> {
    let in_order = |inputs: &[ValueId]| {
        patterns.iter().zip(inputs).fold(vec![partial.clone()], |partials, (pattern, &input)| {
            partials.into_iter().flat_map(|partial| pattern.extend(graph, input, partial)).collect()
        })
    };
    let mut matches = in_order(&node.inputs);
    if let [left, right] = node.inputs[..]
        && node.op.properties().commutative
    {
        matches.extend(in_order(&[right, left]));
    }
    matches
}

impl Function {
    /// The call of such a function whose first output is `value`.
    fn producer(self, graph: &Graph, value: ValueId) -> Option<NodeId> {
        let id = graph.producer(value)?;
        let node = &graph[id];
        let is_accepted = match (self, &node.op) {
            (Self::Named(name), Op::Function(call)) => call.name() == name,
            (Self::Routine(name), Op::Routine(routine)) => routine.name() == name,
            (Self::With(test), Op::Function(call)) => test(&call.properties()),
            _ => false,
        };
        (is_accepted && node.outputs[0] == value && !node.writes_into_last_input).then_some(id)
    }
}

impl From<&Pattern> for Pattern {
    fn from(part: &Pattern) -> Self {
        part.clone()
    }
}

impl From<f32> for Pattern {
    fn from(number: f32) -> Self {
        Self(Rc::new(Kind::Number(number)))
    }
}

/// Implements operators for patterns and for references to them.
macro_rules! operators {
    ($($operator:ident::$method:ident = $combine:expr;)+) => {$(
        operators!(Pattern, $operator::$method = $combine);
        operators!(&Pattern, $operator::$method = $combine);
    )+};
    ($left:ty, $operator:ident::$method:ident = $combine:expr) => {
        impl<Right: Into<Pattern>> $operator<Right> for $left {
            type Output = Pattern;

            fn $method(self, right: Right) -> Pattern {
                let combine: fn([Pattern; 2]) -> Pattern = $combine;
                combine([self.into(), right.into()])
            }
        }
    };
}

operators! {
    Add::add = |operands| call("Add", operands);
    Sub::sub = |operands| call("Sub", operands);
    Mul::mul = |operands| call("Mul", operands);
    Div::div = |operands| call("Div", operands);
    BitOr::bitor = |choices| Pattern(Rc::new(Kind::Either(choices)));
}

#[cfg(test)]
mod tests {
    use doppio_function_registry::FuncConfig;
    use doppio_signatures as _;
    use doppio_symbolic::Fact;
    use doppio_tensor::Tensor;

    use super::*;
    use crate::NewNode;

    /// Builds a formula in postfix notation over `x` and `y`, and counts the matches at its end.
    /// `keep` makes the latest value a result of the graph.
    fn count_matches(pattern: &Pattern, formula: &str) -> usize {
        let mut graph = Graph::new();
        let [x, y] = ["x", "y"].map(|name| graph.add_parameter(Graph::ROOT, name, Fact::default()));
        let mut stack = Vec::new();
        for word in formula.split(' ') {
            let value = match (word, word.parse::<f32>()) {
                ("x", _) => x,
                ("y", _) => y,
                ("keep", _) => {
                    graph.set_results(Graph::ROOT, Vec::from_iter(stack.last().copied()));
                    continue;
                }
                (_, Ok(number)) => graph.add_constant(word, Tensor::scalar(number)),
                (function, _) => {
                    let inputs = stack.split_off(stack.len() - if word == "Exp" { 1 } else { 2 });
                    let node = NewNode::call(function, FuncConfig::new(), inputs).unwrap();
                    graph.insert_one(graph.end(Graph::ROOT), node, function)
                }
            };
            stack.push(value);
        }
        pattern.matches(&graph, graph.producer(stack[0]).unwrap()).len()
    }

    #[test]
    fn a_formula_matches_what_computes_it_and_nothing_else() {
        let x = any();
        let gated = &x * call("Exp", [&x]);
        let shifted = (&x - 2.0) | (&x + constant());
        let cases = [
            (&gated, "x x Exp Mul", 1),
            (&gated, "x Exp x Mul", 1),
            (&gated, "x y Exp Mul", 0),
            (&gated, "x x Exp keep Mul", 0),
            (&gated, "x x Exp Mul keep", 1),
            (&shifted, "y 2 Sub", 1),
            (&shifted, "2 y Sub", 0),
            (&shifted, "y 2.001 Sub", 0),
            (&shifted, "7 y Add", 1),
            (&shifted, "7 8 Add", 2),
            (&shifted, "x y Add", 0),
        ];
        for (pattern, formula, expected) in cases {
            assert_eq!(count_matches(pattern, formula), expected, "{formula}");
        }
    }
}
