//! What an operator sees of the node that it imports, and the ways to say what that computes.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_blob::Blob;
use doppio_function_registry::__private::Call;
use doppio_function_registry::FuncConfig;
use doppio_graph::{BlockId, Op, Routine};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Tensor};

use crate::builder::Builder;
use crate::import::Scope;
use crate::{Attribute, FromAttribute, GraphDef, NEWEST_OPSET, OperatorOptions, Value, registry};

/// By name. The first of a name counts.
pub(crate) type Attributes<'a> = Vec<(&'a str, &'a Attribute)>;

/// One node of a model, while it is imported.
///
/// An operator reads the node's inputs and attributes, adds calls of functions or other operators
/// that compute its outputs, and returns those. Nothing runs yet.
pub struct Node<'a> {
    pub(crate) builder: &'a mut Builder,
    pub(crate) scope: &'a Scope<'a>,
    pub(crate) label: &'a str,
    pub(crate) version: i64,
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) attributes: Attributes<'a>,
    pub(crate) output_count: usize,
}

impl<'a> Node<'a> {
    /// The version of the operator's domain that the model uses.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// How many outputs the model wants. An operator may return more.
    pub fn output_count(&self) -> usize {
        self.output_count
    }

    /// An input that must be given.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional_input(index).with_context(|| format!("input {index} is missing"))
    }

    /// An input, unless it is left out.
    pub fn optional_input(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    /// All inputs, of which none may be left out.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// An attribute that must be set.
    pub fn attr<T: FromAttribute>(&self, name: &str) -> Result<T> {
        self.find_attr(name)?
            .with_context(|| format!("attribute `{name}` is missing; expected {}", T::EXPECTED))
    }

    /// An attribute, or `default` if it is not set.
    pub fn attr_or<T: FromAttribute>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.find_attr(name)?.unwrap_or(default))
    }

    /// An attribute, if it is set. One that is no `T` is an error.
    pub fn find_attr<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        let convert = |attribute: &Attribute| {
            T::from_attribute(attribute).with_context(|| {
                let found = attribute.describe();
                format!("attribute `{name}`: expected {}, found {found}", T::EXPECTED)
            })
        };
        self.attribute(name).map(convert).transpose()
    }

    /// The type of a value's elements.
    pub fn dtype(&self, value: Value) -> Result<DType> {
        self.builder.dtype(value)
    }

    /// A value's number of dimensions, if that is the same in every run.
    pub fn rank(&self, value: Value) -> Option<usize> {
        self.fact(value).rank()
    }

    /// A value's tensor, if it is an initializer or a small constant.
    pub fn tensor(&self, value: Value) -> Option<&Tensor> {
        self.builder.graph.tensor(value)
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.builder.graph.add_constant(self.label, tensor)
    }

    /// Adds a constant of no dimensions, with the element type of `like`.
    pub fn number(&mut self, number: f64, like: Value) -> Result<Value> {
        let number = self.constant(Tensor::scalar(number));
        self.cast(number, self.dtype(like)?)
    }

    /// Converts a value's elements, unless they have that type already.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        self.op_with("Cast", &[value], &[("to", dtype.into())])
    }

    /// Adds a call of a registered function, and returns its result.
    pub fn call(&mut self, function: &str, config: FuncConfig, inputs: &[Value]) -> Result<Value> {
        Ok(self.call_many(function, config, inputs, 1)?[0])
    }

    /// Like [`call`](Self::call), with `count` results.
    pub fn call_many(
        &mut self,
        function: &str,
        config: FuncConfig,
        inputs: &[Value],
        count: usize,
    ) -> Result<Vec<Value>> {
        self.builder.call(self.label, Call::new(function, config)?, inputs, count)
    }

    /// Adds a node of one of the standard's operators, in its newest version, and returns its output.
    pub fn op(&mut self, name: &str, inputs: &[Value]) -> Result<Value> {
        self.op_with(name, inputs, &[])
    }

    /// Like [`op`](Self::op), with attributes.
    pub fn op_with(
        &mut self,
        name: &str,
        inputs: &[Value],
        attributes: &[(&str, Attribute)],
    ) -> Result<Value> {
        let inputs = Vec::from_iter(inputs.iter().copied().map(Some));
        Ok(self.op_many(name, &inputs, attributes, 1)?[0])
    }

    /// Like [`op_with`](Self::op_with), with inputs that may be left out, and `count` outputs.
    ///
    /// A name such as `com.microsoft.Gelu` is of that domain, in the model's version or else the first.
    pub fn op_many(
        &mut self,
        name: &str,
        inputs: &[Option<Value>],
        attributes: &[(&str, Attribute)],
        count: usize,
    ) -> Result<Vec<Value>> {
        let (domain, name) = name.rsplit_once('.').unwrap_or(("", name));
        let version = match domain {
            "" => NEWEST_OPSET,
            _ => self.scope.version(domain).unwrap_or(1),
        };
        let operator = registry::find(domain, name, version)?;
        let operator = operator.with_context(|| format!("there is no operator `{name}`"))?;
        let mut node = Node {
            builder: self.builder,
            scope: self.scope,
            label: self.label,
            version,
            inputs: inputs.to_vec(),
            attributes: attributes.iter().map(|(name, attribute)| (*name, attribute)).collect(),
            output_count: count,
        };
        let mut outputs = node.import(operator).with_context(|| format!("its {name}"))?;
        ensure!(outputs.len() >= count, "`{name}` has no {count} outputs");
        outputs.truncate(count);
        Ok(outputs)
    }

    pub(crate) fn import(&mut self, operator: &OperatorOptions) -> Result<Vec<Value>> {
        while self.inputs.last() == Some(&None) {
            self.inputs.pop();
        }
        operator.inputs.check(self.inputs.len(), "inputs")?;
        if !operator.widens_halves {
            return Ok((operator.import)(self)?.0);
        }
        let first = self.optional_input(0).and_then(|input| self.fact(input).dtype);
        for input in self.inputs.iter_mut().flatten() {
            *input = self.builder.widen(self.label, *input)?;
        }
        let mut outputs = (operator.import)(self)?.0;
        if let Some(half @ (DType::F16 | DType::BF16)) = first {
            for output in &mut outputs {
                if self.fact(*output).dtype == Some(DType::F32) {
                    *output = self.builder.narrow(self.label, *output, half)?;
                }
            }
        }
        Ok(outputs)
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.attributes.iter().find(|&&(known, _)| known == name).map(|&(_, attribute)| attribute)
    }
}

/// For doppio's own operators.
#[doc(hidden)]
impl<'a> Node<'a> {
    /// What holds for a value in every run.
    pub fn fact(&self, value: Value) -> &Fact {
        &self.builder.graph[value].fact
    }

    /// `float32` for a value of 16-bit floats, and otherwise the value itself.
    ///
    /// With [`narrow`](Self::narrow), it is `widens_halves` for an operator whose outputs differ in type.
    pub fn widen(&mut self, value: Value) -> Result<Value> {
        self.builder.widen(self.label, value)
    }

    /// Like [`cast`](Self::cast), but an operator that widens the result gets the original.
    pub fn narrow(&mut self, value: Value, dtype: DType) -> Result<Value> {
        match (self.dtype(value)?, dtype) {
            (DType::F32, DType::F16 | DType::BF16) => self.builder.narrow(self.label, value, dtype),
            _ => self.cast(value, dtype),
        }
    }

    /// Adds a constant vector of 64-bit integers.
    pub fn integers(&mut self, integers: &[i64]) -> Result<Value> {
        Ok(self.constant(Tensor::from_slice(&[integers.len()], integers)?))
    }

    /// Adds a constant that is no tensor, such as a sequence of tensors of this type.
    pub fn constant_blob(&mut self, blob: Blob, dtype: Option<DType>) -> Value {
        let constant = self.builder.graph.add_constant(self.label, blob);
        self.builder.graph.set_fact(constant, Fact::of_type(dtype));
        constant
    }

    /// All inputs as a routine takes them, with an empty constant for each that is left out.
    pub fn operands(&mut self) -> Vec<Value> {
        let inputs = self.inputs.clone().into_iter();
        inputs.map(|input| input.unwrap_or_else(|| self.absent())).collect()
    }

    /// What a routine takes for an input that is left out.
    pub fn absent(&mut self) -> Value {
        self.constant_blob(Blob::default(), None)
    }

    /// Adds a run of a routine, and returns its result.
    pub fn run(&mut self, routine: impl Routine, inputs: &[Value]) -> Value {
        self.run_many(routine, inputs, 1)[0]
    }

    /// Like [`run`](Self::run), with `count` results.
    pub fn run_many(
        &mut self,
        routine: impl Routine,
        inputs: &[Value],
        count: usize,
    ) -> Vec<Value> {
        self.add(Op::Routine(Arc::new(routine)), inputs, count)
    }

    /// Adds a run of a routine on the node's own inputs, and returns its result.
    pub fn apply(&mut self, routine: impl Routine) -> Result<Value> {
        let inputs = self.operands();
        Ok(self.run(routine, &inputs))
    }

    /// Adds any operation, such as one that runs [blocks](Self::block).
    pub fn add(&mut self, op: Op, inputs: &[Value], count: usize) -> Vec<Value> {
        self.builder.add(self.label, op, inputs, count)
    }

    /// The graph in an attribute.
    pub fn subgraph(&self, name: &str) -> Result<&'a GraphDef> {
        let graph = self.attribute(name).and_then(Attribute::graph);
        graph.with_context(|| format!("attribute `{name}` is missing; expected a graph"))
    }

    /// Adds the nodes of a subgraph, and returns its outputs.
    pub fn inline(&mut self, graph: &GraphDef, inputs: &[Value]) -> Result<Vec<Value>> {
        self.scope.subgraph(self.builder, graph, inputs)
    }

    /// A block with parameters like these. `fill` adds its nodes, and returns its results.
    pub fn block(
        &mut self,
        parameters: &[Fact],
        fill: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<BlockId> {
        let graph = &mut self.builder.graph;
        let block = graph.add_block();
        let add = |fact: &Fact| graph.add_parameter(block, self.label, fact.clone());
        let parameters = Vec::from_iter(parameters.iter().map(add));
        let outer = std::mem::replace(&mut self.builder.block, block);
        let results = fill(self, &parameters)?;
        self.builder.block = outer;
        self.builder.graph.set_results(block, results);
        Ok(block)
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("label", &self.label).finish_non_exhaustive()
    }
}
