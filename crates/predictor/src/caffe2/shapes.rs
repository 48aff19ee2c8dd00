//! The types and shapes of the blobs that nets make, found without running them where rules allow.
//!
//! The nets are imported as one graph, so the rules are those that the passes go by: each function's
//! signature, and what other operators declare. An operator that has no rule can be *tried* on
//! stand-ins for its inputs. It is tried on two different fillings, so that a size which depends on
//! the elements is not mistaken for a fixed one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, Op, ValueId};
use doppio_proto::NetDef;
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Device, Tensor, with_dtype};

use crate::caffe2::evaluate::evaluate;
use crate::caffe2::import::Importer;
use crate::caffe2::operator::Operator;
use crate::caffe2::scopes;
use crate::retarget::retarget;

/// Results up to this size are computed where their inputs are known, since they may be shapes.
const SMALL: usize = 64;

/// The types that an input whose type was not given may have, the likeliest first.
const GUESSES: [DType; 3] = [DType::F32, DType::I32, DType::I64];

/// Only so many inputs of one operator have their types guessed.
const MAX_GUESSED: usize = 5;

/// How far [`Shapes::infer`] may go beyond the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// It runs no operator.
    RulesOnly,
    /// It tries the operators that have no rule, and computes small results.
    Trials,
    /// The same, and where `float32` does not suit an operator, it takes that input for integers.
    TrialsWithGuessedTypes,
    /// It also runs every operator whose inputs are known, which takes as long as one run.
    Everything,
}

/// What is known about one blob.
#[derive(Clone, Debug)]
pub struct BlobFact {
    /// Its type and shape.
    pub fact: Fact,
    /// The same for people, as in `float32[data.0, 1000]`.
    pub text: String,
}

/// Follows blobs through a sequence of nets.
pub struct Shapes {
    importer: Importer<'static>,
    known: HashMap<ValueId, Contents>,
}

/// What a value holds in this inference.
struct Contents {
    blob: Blob,
    /// Whether a run would have the same, rather than only something of its shape.
    is_real: bool,
}

impl std::fmt::Debug for Shapes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Shapes").finish_non_exhaustive()
    }
}

impl Default for Shapes {
    fn default() -> Self {
        let unknown =
            |graph: &mut Graph, name: &str| graph.add_parameter(Graph::ROOT, name, Fact::default());
        Self { importer: Importer::new(unknown), known: HashMap::new() }
    }
}

impl Shapes {
    /// Says what is known about a blob from here on, and returns the id that its symbols have.
    pub fn declare(&mut self, name: &str, fact: Fact) -> ValueId {
        self.importer.declare(name, fact)
    }

    /// Gives a blob its contents.
    pub fn feed(&mut self, name: &str, tensor: Tensor) {
        let value = self.declare(name, Fact::of(&tensor));
        self.known.insert(value, Contents { blob: tensor.into(), is_real: true });
    }

    /// Adds a net after those so far.
    pub fn append(&mut self, mut net: NetDef) {
        scopes::inline(&mut net);
        retarget(&mut net, Device::Cpu);
        self.importer.append(net);
    }

    /// What each blob that was declared or written is after the last net.
    pub fn infer(self, effort: Effort) -> BTreeMap<String, BlobFact> {
        let (graph, values) = self.importer.into_values();
        let mut inference = Inference { graph, known: self.known, effort };
        inference.graph.all_nodes().into_iter().for_each(|node| inference.visit(node));
        let graph = &inference.graph;
        let describe = |value: ValueId| BlobFact {
            fact: graph[value].fact.clone(),
            text: graph.describe(value),
        };
        values.into_iter().map(|(name, value)| (name, describe(value))).collect()
    }
}

struct Inference {
    graph: Graph,
    known: HashMap<ValueId, Contents>,
    effort: Effort,
}

fn is_complete(fact: &Fact) -> bool {
    fact.dtype.is_some() && fact.shape().is_some()
}

impl Inference {
    fn visit(&mut self, id: NodeId) {
        self.graph.infer_node(id);
        let inputs = self.graph[id].inputs.clone();
        let given = Vec::from_iter(inputs.iter().map(|&input| self.graph[input].fact.clone()));
        for types in self.typings(id) {
            for ((&input, fact), dtype) in inputs.iter().zip(&given).zip(types) {
                self.graph.set_fact(input, Fact { dtype, ..fact.clone() });
            }
            self.graph.infer_node(id);
            if self.is_worth_trying(id) {
                self.try_out(id);
            }
            if self.outputs(id).all(is_complete) {
                break;
            }
        }
        inputs.into_iter().zip(given).for_each(|(input, fact)| self.graph.set_fact(input, fact));
        self.keep_updated_shapes(id);
    }

    fn outputs(&self, id: NodeId) -> impl Iterator<Item = &Fact> {
        self.graph[id].outputs.iter().map(|&output| &self.graph[output].fact)
    }

    /// The types to try for a node's inputs, starting with those that they have.
    fn typings(&self, id: NodeId) -> impl Iterator<Item = Vec<Option<DType>>> + use<> {
        let facts =
            Vec::from_iter(self.graph[id].inputs.iter().map(|&input| &self.graph[input].fact));
        let types = Vec::from_iter(facts.iter().map(|fact| fact.dtype));
        let guesses =
            self.effort == Effort::TrialsWithGuessedTypes && facts.iter().copied().all(is_complete);
        let open = (0..types.len()).filter(|&input| guesses && types[input] == Some(GUESSES[0]));
        // Indices and lengths come last, so those inputs change first.
        let open = Vec::from_iter(open.rev().take(MAX_GUESSED));
        (0..GUESSES.len().pow(open.len() as u32)).map(move |mut digits| {
            let mut types = types.clone();
            for &input in &open {
                types[input] = Some(GUESSES[digits % GUESSES.len()]);
                digits /= GUESSES.len();
            }
            types
        })
    }

    fn has_real_inputs(&self, id: NodeId) -> bool {
        self.graph[id]
            .inputs
            .iter()
            .all(|input| self.known.get(input).is_some_and(|known| known.is_real))
    }

    fn is_worth_trying(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        let is_small = |fact: &Fact| {
            fact.shape().is_some_and(|shape| {
                doppio_tensor::element_count(&shape).is_ok_and(|len| len <= SMALL)
            })
        };
        let lacks_rule = !matches!(node.op, Op::Function(_)) && !self.outputs(id).all(is_complete);
        let wants_contents = self.effort == Effort::Everything || self.outputs(id).all(is_small);
        let is_harmless =
            node.op.is_pure() || Operator::of(&node.op).is_some_and(Operator::only_computes);
        self.effort != Effort::RulesOnly
            && is_harmless
            && (lacks_rule || (wants_contents && self.has_real_inputs(id)))
    }

    /// Runs a node, and learns what it can from the results.
    fn try_out(&mut self, id: NodeId) {
        let has_real_inputs = self.has_real_inputs(id);
        let first = self.run(id, Filling::Zeros);
        let second = if has_real_inputs { None } else { self.run(id, Filling::Alternating) };
        let (results, others) = match (first, second) {
            (Some(results), others) => (results, others),
            (None, Some(results)) => (results, None),
            (None, None) => return,
        };
        let fact_of = |blob: &Blob| blob.tensor().map(Fact::of).unwrap_or_default();
        for (position, blob) in results.into_iter().enumerate() {
            let output = self.graph[id].outputs[position];
            let seen = fact_of(&blob);
            let fact = match &others {
                Some(others) => seen.either(&fact_of(&others[position])),
                None if has_real_inputs && self.graph[id].op.is_pure() => seen,
                None => seen.like(),
            };
            // A stand-in can be made again for a tensor, but not for anything else.
            if has_real_inputs || blob.tensor().is_err() {
                self.known.insert(output, Contents { blob, is_real: has_real_inputs });
            }
            if has_real_inputs || !is_complete(&self.graph[output].fact) {
                self.graph.set_fact(output, fact);
            }
        }
    }

    fn run(&mut self, id: NodeId, filling: Filling) -> Option<Vec<Blob>> {
        let distinct = BTreeSet::from_iter(self.graph[id].inputs.iter().copied());
        let (known, unknown): (Vec<_>, Vec<_>) =
            distinct.into_iter().partition(|value| self.known.contains_key(value));
        let stand_in =
            |value: ValueId| Some((value, filling.stand_in(&self.graph[value].fact)?.into()));
        let mut inputs = unknown.into_iter().map(stand_in).collect::<Option<Vec<_>>>()?;
        let stand_ins = inputs.len();
        inputs.extend(known.into_iter().map(|value| (value, Blob::default())));

        let mut exchange = |inputs: &mut [(ValueId, Blob)]| {
            for (value, blob) in &mut inputs[stand_ins..] {
                self.known.entry(*value).and_modify(|known| std::mem::swap(&mut known.blob, blob));
            }
        };
        exchange(&mut inputs);
        let results = evaluate(&self.graph, id, &mut inputs);
        exchange(&mut inputs);
        results.ok()
    }

    /// An operator that updates a blob in place, as an optimizer does a weight, leaves it its shape
    /// even if nothing is known about its other inputs.
    fn keep_updated_shapes(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let schema = Operator::of(&node.op).and_then(|operator| operator.schema);
        let updates = |input, output| match node.call() {
            Some(call) => call.works_in_place(input, output),
            None => schema.is_some_and(|schema| schema.keeps_shape(input, output)),
        };
        let mut kept = Vec::new();
        for (position, &output) in node.outputs.iter().enumerate() {
            if !is_complete(&self.graph[output].fact) {
                let is_source = |&(at, input): &(usize, &ValueId)| {
                    self.graph[*input].name == self.graph[output].name && updates(at, position)
                };
                let source = node.inputs.iter().enumerate().find(is_source);
                kept.extend(source.map(|(_, &input)| (output, self.graph[input].fact.like())));
            }
        }
        kept.into_iter().for_each(|(output, fact)| self.graph.set_fact(output, fact));
    }
}

/// The elements of a tensor that stands in for an unknown one.
#[derive(Clone, Copy)]
enum Filling {
    Zeros,
    /// 1, 0, 1 and so on.
    Alternating,
}

impl Filling {
    fn stand_in(self, fact: &Fact) -> Option<Tensor> {
        let mut tensor = Tensor::zeros(fact.dtype?, &fact.shape()?).ok()?;
        if let Self::Alternating = self {
            let one = match tensor.dtype() {
                DType::Bool => Ok(Tensor::scalar(true)),
                other => with_dtype!(other, T in [f32, f64, i16, i32, i64, u8, u16] => {
                    anyhow::Ok(Tensor::scalar(T::from(true)))
                }),
            };
            // Any other type keeps its zeros.
            if let Ok(one) = one {
                let elements = tensor.bytes_mut()?.chunks_exact_mut(one.size_bytes());
                let one = one.bytes()?;
                elements.step_by(2).for_each(|element| element.copy_from_slice(one));
            }
        }
        Some(tensor)
    }
}
