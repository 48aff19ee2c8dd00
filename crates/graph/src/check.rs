//! The rules that every graph keeps, checked in one walk through it.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::{BlockId, Graph, NodeId, Op, Source, Use, ValueId};

impl Graph {
    /// Fails, naming the node, unless each value is made once and before it is read, each list of
    /// users is exact, and each node has the inputs and outputs that its operation needs.
    pub fn check(&self) -> Result<()> {
        let constants = self.all_values().filter(|&value| self.is_constant(value));
        let mut walk = Walk { graph: self, in_scope: constants.collect(), reads: 0 };
        walk.block(Self::ROOT)?;
        let listed: usize = self.values.iter().map(|value| value.uses.len()).sum();
        ensure!(listed == walk.reads, "{listed} uses are listed, but {} exist", walk.reads);
        Ok(())
    }
}

struct Walk<'a> {
    graph: &'a Graph,
    in_scope: HashSet<ValueId>,
    reads: usize,
}

impl Walk<'_> {
    fn block(&mut self, block: BlockId) -> Result<()> {
        let graph = self.graph;
        let mut made = graph.parameters(block).to_vec();
        for &parameter in &made {
            let is_own = matches!(graph[parameter].source, Source::Parameter(of) if of == block);
            self.define(parameter, is_own)?;
        }
        for node in graph.nodes(block).chain([graph.end(block)]) {
            ensure!(graph[node].block == block, "{node:?} is listed in another's block");
            self.node(node).with_context(|| format!("{node:?} ({})", graph[node].op.name()))?;
            made.extend(&graph[node].outputs);
        }
        for value in made {
            self.in_scope.remove(&value);
        }
        Ok(())
    }

    fn node(&mut self, id: NodeId) -> Result<()> {
        let graph = self.graph;
        let node = &graph[id];
        for (input, &value) in node.inputs.iter().enumerate() {
            let name = &graph[value].name;
            ensure!(self.in_scope.contains(&value), "it reads `{name}`, which is not made before");
            let is_listed = graph[value].uses.contains(&Use { node: id, input });
            ensure!(is_listed, "it is not listed among the users of `{name}`");
        }
        self.reads += node.inputs.len();
        if node.writes_into_last_input {
            let target = *node.inputs.last().context("it has no input to write into")?;
            let is_local = graph.producer(target).is_some() && graph.block_of(target) == node.block;
            let is_private = is_local && graph[target].uses.len() == 1;
            ensure!(is_private, "it writes into `{}`, which others read", graph[target].name);
        }
        self.counts(id)?;
        node.op.blocks().try_for_each(|block| self.block(block))?;
        let define = |&output| self.define(output, graph.producer(output) == Some(id));
        node.outputs.iter().try_for_each(define)
    }

    fn counts(&self, id: NodeId) -> Result<()> {
        let graph = self.graph;
        let inputs = graph[id].operands().len();
        let outputs = graph[id].outputs.len();
        let has = |block, parameters, results| {
            graph.parameters(block).len() == parameters && graph.results(block).len() == results
        };
        let agrees = match graph[id].op {
            Op::Function(ref call) => call.accepts(inputs, outputs),
            Op::Routine(_) | Op::Opaque(_) => true,
            Op::If { then, otherwise } => {
                inputs == 1 && has(then, 0, outputs) && has(otherwise, 0, outputs)
            }
            Op::While { test, body } => {
                inputs == outputs && has(test, inputs, inputs + 1) && has(body, inputs, inputs)
            }
            Op::Yield => id == graph.end(graph[id].block),
        };
        ensure!(agrees, "it cannot have {inputs} inputs and {outputs} outputs");
        Ok(())
    }

    fn define(&mut self, value: ValueId, knows_its_source: bool) -> Result<()> {
        let name = &self.graph[value].name;
        ensure!(knows_its_source, "`{name}` names another source");
        ensure!(self.in_scope.insert(value), "`{name}` is made twice");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use doppio_function_registry::FuncConfig;
    use doppio_signatures as _;
    use doppio_symbolic::Fact;

    use super::*;
    use crate::NewNode;

    fn append(graph: &mut Graph, block: BlockId, function: &str, inputs: &[ValueId]) -> ValueId {
        let node = NewNode::call(function, FuncConfig::new(), inputs).unwrap();
        graph.insert_one(graph.end(block), node, function)
    }

    /// `if x { exp(x) } else { x }`, and the values `x`, `exp(x)` and the result.
    fn branching() -> (Graph, [ValueId; 3]) {
        let mut graph = Graph::new();
        let x = graph.add_parameter(Graph::ROOT, "x", Fact::default());
        let [then, otherwise] = [(); 2].map(|()| graph.add_block());
        let inner = append(&mut graph, then, "Exp", &[x]);
        graph.set_results(then, vec![inner]);
        graph.set_results(otherwise, vec![x]);
        let choice = NewNode::new(Op::If { then, otherwise }, [x]);
        let y = graph.insert_one(graph.end(Graph::ROOT), choice, "y");
        graph.set_results(Graph::ROOT, vec![y]);
        (graph, [x, inner, y])
    }

    #[test]
    fn a_branch_names_what_it_captures_and_passes_on_what_both_sides_share() {
        let (graph, [x, _, y]) = branching();
        graph.check().unwrap();
        assert_eq!(graph.captures(graph.producer(y).unwrap()), [x].into());
        assert!(graph[y].fact.has_shape_of(&graph[x].fact));
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        type Damage = fn(&mut Graph, [ValueId; 3]);
        let cases: [(Damage, &str); 6] = [
            (|graph, [_, inner, y]| graph.replace_uses(y, inner), "reads `Exp`, which is not made"),
            (|graph, [x, _, y]| graph.replace_uses(x, y), "reads `y`, which is not made"),
            (|graph, [.., y]| graph.remove(graph.producer(y).unwrap()), "reads `y`, which is not"),
            (|graph, [x, ..]| _ = append(graph, Graph::ROOT, "Add", &[x]), "cannot have 1 inputs"),
            (
                |graph, [_, inner, _]| graph.set_results(graph.block_of(inner), Vec::new()),
                "(If): it cannot have",
            ),
            (
                |graph, [x, _, y]| {
                    let node = NewNode::call("Exp", FuncConfig::new(), [x, y]).unwrap();
                    let node = NewNode { writes_into_last_input: true, ..node };
                    graph.insert_one(graph.end(Graph::ROOT), node, "z");
                },
                "writes into `y`, which others read",
            ),
        ];
        for (damage, expected) in cases {
            let (mut graph, values) = branching();
            damage(&mut graph, values);
            let error = format!("{:#}", graph.check().unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
