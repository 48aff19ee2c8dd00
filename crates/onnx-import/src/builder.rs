//! Appends operations to the graph.
//!
//! Exporters spell out small constants, such as axes and shapes, as chains of nodes. Those are
//! computed as they are added, so that the operators which read them see constants, and the facts
//! of all later values are as exact as they can be. Work on weights is left to the passes.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use doppio_blob::Blob;
use doppio_function_registry::__private::Call;
use doppio_function_registry::FuncConfig;
use doppio_graph::{BlockId, Graph, NewNode, Op, Source};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, element_count};

use crate::Value;

/// Operations on constants of up to so many elements are computed at once.
const SMALL: usize = 64;

pub(crate) struct Builder {
    pub(crate) graph: Graph,
    /// The block that is being filled.
    pub(crate) block: BlockId,
    /// The `float32` form of values of 16-bit floats, by the block that can read it.
    wide: HashMap<(BlockId, Value), Value>,
}

impl Default for Builder {
    fn default() -> Self {
        Self { graph: Graph::new(), block: Graph::ROOT, wide: HashMap::new() }
    }
}

impl Builder {
    /// Adds an operation with `count` outputs, and returns those.
    pub(crate) fn add(
        &mut self,
        label: &str,
        op: Op,
        inputs: &[Value],
        count: usize,
    ) -> Vec<Value> {
        if let Some(results) = self.precompute(&op, inputs, count) {
            let add = |(blob, fact): (Blob, Fact)| {
                let is_tensor = blob.tensor().is_ok();
                let constant = self.graph.add_constant(label, blob);
                if !is_tensor {
                    self.graph.set_fact(constant, fact);
                }
                constant
            };
            return results.into_iter().map(add).collect();
        }
        let node = NewNode { label: label.to_owned(), ..NewNode::new(op, inputs) };
        let node = self.graph.insert(self.graph.end(self.block), node, &vec![label; count]);
        self.graph[node].outputs.clone()
    }

    /// Adds a call of a function. Where that says nothing, a result has the first input's type.
    pub(crate) fn call(
        &mut self,
        label: &str,
        call: Call,
        inputs: &[Value],
        count: usize,
    ) -> Result<Vec<Value>> {
        ensure!(
            call.accepts(inputs.len(), count),
            "function `{}` cannot have {} inputs and {count} outputs",
            call.name(),
            inputs.len()
        );
        let facts = self.facts(inputs);
        let declared = call.symbolic_fact(&facts).and_then(|fact| fact.dtype);
        let dtype = declared.or_else(|| facts.first()?.dtype);
        let outputs = self.add(label, Op::Function(call), inputs, count);
        for &output in &outputs {
            let fact = &self.graph[output].fact;
            if fact.dtype.is_none() {
                self.graph.set_fact(output, fact.retyped(dtype));
            }
        }
        Ok(outputs)
    }

    pub(crate) fn dtype(&self, value: Value) -> Result<DType> {
        let value = &self.graph[value];
        value.fact.dtype.with_context(|| format!("the element type of `{}` is unknown", value.name))
    }

    /// `float32` for a value of 16-bit floats, and otherwise the value itself.
    pub(crate) fn widen(&mut self, label: &str, value: Value) -> Result<Value> {
        if !matches!(self.graph[value].fact.dtype, Some(DType::F16 | DType::BF16)) {
            return Ok(value);
        }
        let blocks = [self.graph.block_of(value), self.block];
        if let Some(&wide) = blocks.iter().find_map(|&block| self.wide.get(&(block, value))) {
            return Ok(wide);
        }
        let wide = self.cast(label, value, DType::F32)?;
        self.wide.insert((self.block, value), wide);
        Ok(wide)
    }

    /// Rounds a `float32` value to 16 bits. An operator that widens it again gets the original.
    pub(crate) fn narrow(&mut self, label: &str, value: Value, dtype: DType) -> Result<Value> {
        let narrow = self.cast(label, value, dtype)?;
        self.wide.insert((self.block, narrow), value);
        Ok(narrow)
    }

    fn cast(&mut self, label: &str, value: Value, dtype: DType) -> Result<Value> {
        let call = Call::new("Cast", FuncConfig::new().with("to", dtype.name())?)?;
        Ok(self.call(label, call, &[value], 1)?[0])
    }

    fn facts(&self, values: &[Value]) -> Vec<&Fact> {
        values.iter().map(|&value| &self.graph[value].fact).collect()
    }

    /// The results of an operation, if they are small and fixed. An error is left for a run to
    /// report, since none may get here.
    fn precompute(&self, op: &Op, inputs: &[Value], count: usize) -> Option<Vec<(Blob, Fact)>> {
        let facts = op.facts(&self.facts(inputs), count);
        if !op.is_pure() || facts.len() < count {
            return None;
        }
        let known = facts.iter().map(|fact| fact.to_tensor().map(Blob::from));
        let results = known.collect::<Option<Vec<_>>>().or_else(|| {
            let is_small = |fact: &Fact| {
                let len = fact.shape().and_then(|shape| element_count(&shape).ok());
                len.is_some_and(|len| len <= SMALL)
            };
            let contents = |&input: &Value| match &self.graph[input].source {
                Source::Constant(blob) if blob.is_empty() || is_small(&self.graph[input].fact) => {
                    Some(blob)
                }
                _ => None,
            };
            let inputs = inputs.iter().map(contents).collect::<Option<Vec<_>>>()?;
            facts.iter().all(is_small).then(|| op.evaluate(&inputs, count).ok())?
        })?;
        Some(results.into_iter().zip(facts).take(count).collect())
    }
}
