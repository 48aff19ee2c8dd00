//! Lets a decoder take its past as a [`KvCache`], which grows in place.
//!
//! That needs an input which one node appends to, and whose longer form is an output. Besides that,
//! only attention may read the two, or a node that wants their shape. The nodes are replaced by ones that
//! take a cache or a tensor, so it is the caller who chooses.

use std::sync::Arc;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_graph::{Graph, Inputs, KvCache, NewNode, NodeId, Op, Routine, Use, ValueId};
use doppio_signatures::attention::Attention;
use doppio_signatures::movement::Concat;
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Device, Tensor};
use smallvec::SmallVec;

/// The axis of the tokens.
const TOKENS: usize = 2;

/// Attention's keys and values.
const CACHED: [usize; 2] = [1, 2];

/// Returns the inputs that may now be caches.
pub(super) fn grow_in_place(graph: &mut Graph) -> Vec<ValueId> {
    let mut pasts = Vec::new();
    for past in graph.parameters(Graph::ROOT).to_vec() {
        let Some(append) = appender(graph, past) else { continue };
        let present = graph[append].outputs[0];
        let Some(attentions) = attentions(graph, present) else { continue };
        for attention in attentions {
            replace(graph, attention, CachedAttention);
        }
        replace(graph, append, AppendTokens);
        pasts.push(past);
    }
    pasts
}

/// Wraps the call of a function in a routine. A routine is left as it is.
fn replace<R: Routine>(graph: &mut Graph, id: NodeId, wrap: fn(Wrapped) -> R) {
    let node = &graph[id];
    let Some(call) = node.call() else { return };
    let wrapped = Wrapped { name: call.name(), config: call.config().clone() };
    graph.replace(id, NewNode::new(Op::Routine(Arc::new(wrap(wrapped))), node.inputs.clone()));
}

fn wants_shape(graph: &Graph, reader: &Use) -> bool {
    matches!(&graph[reader.node].op, Op::Routine(routine) if routine.name() == "Shape")
}

/// The node that appends to `past`, if no other reads its elements.
fn appender(graph: &Graph, past: ValueId) -> Option<NodeId> {
    let fact = &graph[past].fact;
    let mut readers = graph[past].uses.iter().filter(|reader| !wants_shape(graph, reader));
    let reader = readers.next().filter(|_| readers.next().is_none())?;
    let node = &graph[reader.node];
    let appends = match &node.op {
        Op::Routine(routine) => routine.appends_to() == Some(reader.input),
        op => {
            let axis = op.signature::<Concat>()?.0.existing_axis(4);
            axis == Some(TOKENS) && reader.input == 0 && node.inputs.len() == 2
        }
    };
    let is_plain = node.block == Graph::ROOT && node.outputs.len() == 1;
    let has_heads = fact.dtype == Some(DType::F32) && fact.rank() == Some(4);
    (appends && is_plain && has_heads).then_some(reader.node)
}

/// The nodes that attend to `present`, if it is one output and no other node reads its elements.
fn attentions(graph: &Graph, present: ValueId) -> Option<Vec<NodeId>> {
    let readers = graph[present].uses.iter().filter(|reader| !wants_shape(graph, reader));
    let (results, readers): (Vec<&Use>, Vec<_>) =
        readers.partition(|reader| reader.node == graph.end(Graph::ROOT));
    let attends = |reader: &&Use| {
        let node = &graph[reader.node];
        let reads_heads = |keys: &Attention| CACHED.iter().all(|&input| !keys.length_first[input]);
        CACHED.contains(&reader.input)
            && node.outputs.len() == 1
            && (node.op.routine::<CachedAttention>().is_some()
                || node.op.signature().is_some_and(reads_heads))
            && node.inputs[CACHED[0]] != node.inputs[CACHED[1]]
    };
    let fits = results.len() == 1 && !readers.is_empty() && readers.iter().all(attends);
    fits.then(|| readers.iter().map(|reader| reader.node).collect())
}

/// The function that a routine stands for.
#[derive(Debug)]
struct Wrapped {
    name: &'static str,
    config: FuncConfig,
}

impl Wrapped {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let call = NewNode::call(self.name, self.config.clone(), []);
        call.map_or_else(|_| vec![Fact::default()], |call| call.op.facts(inputs, 1))
    }

    fn call(&self, inputs: &[BufferArg], output: &mut Blob) -> Result<()> {
        let mut function = BoundFunction::new(self.name, Device::Cpu, &self.config)?;
        function.calc_into(inputs, &mut [output.tensor_mut()])
    }
}

/// `past, new → present`: a concatenation, which is a cache if the past is one.
#[derive(Debug)]
struct AppendTokens(Wrapped);

impl Routine for AppendTokens {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        self.0.facts(inputs)
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let new = inputs.tensor(1)?;
        let Some(past) = inputs.0[0].downcast_ref::<KvCache>() else {
            return self.0.call(&[inputs.tensor(0)?.into(), new.into()], &mut outputs[0]);
        };
        let shape @ [_, heads, tokens, width] = BufferArg::from(new).dims()?;
        let vectors = new.data()?;
        outputs[0].set(past.append(shape, |sample, head, position| {
            &vectors[((sample * heads + head) * tokens + position) * width..][..width]
        })?);
        Ok(())
    }
}

/// Attention whose keys and values may be caches.
#[derive(Debug)]
struct CachedAttention(Wrapped);

impl Routine for CachedAttention {
    fn name(&self) -> &'static str {
        "Attention"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        self.0.facts(inputs)
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let caches = CACHED.map(|input| inputs.0[input].downcast_ref::<KvCache>());
        let output = &mut outputs[0];
        match caches {
            [Some(keys), Some(values)] if keys.shape()[TOKENS] == values.shape()[TOKENS] => {
                let tokens = Some(keys.shape()[TOKENS]);
                keys.with_buffer(|keys| {
                    values.with_buffer(|values| self.attend(inputs, [keys, values], tokens, output))
                })
            }
            _ => {
                let [keys, values] = caches.map(|cache| cache.map(KvCache::to_tensor).transpose());
                let [keys, values] = [keys?, values?];
                let keys = keys.as_ref().map_or_else(|| inputs.tensor(CACHED[0]), Ok)?;
                let values = values.as_ref().map_or_else(|| inputs.tensor(CACHED[1]), Ok)?;
                self.attend(inputs, [keys, values], None, output)
            }
        }
    }
}

impl CachedAttention {
    /// If `tokens` is given, the keys from there on are spare room.
    fn attend(
        &self,
        inputs: Inputs,
        [keys, values]: [&Tensor; 2],
        tokens: Option<usize>,
        output: &mut Blob,
    ) -> Result<()> {
        let mut lengths = SmallVec::<[i64; 8]>::new();
        if let Some(tokens) = tokens.map(|tokens| tokens as i64) {
            let given = inputs.optional(Attention::LENGTHS)?.filter(|given| !given.is_empty());
            lengths.extend_from_slice(given.map_or(Ok(&[i64::MAX][..]), Tensor::data)?);
            lengths.iter_mut().for_each(|length| *length = tokens.min(*length));
        }
        let lengths_shape = [lengths.len()];

        let mut arguments = SmallVec::<[BufferArg; 7]>::new();
        arguments.extend([inputs.tensor(0)?, keys, values].map(BufferArg::from));
        for optional in arguments.len()..=Attention::SINKS {
            arguments.push(match inputs.optional(optional)? {
                _ if optional == Attention::LENGTHS && tokens.is_some() => {
                    BufferArg::dense(&lengths_shape, &lengths)?
                }
                Some(given) => given.into(),
                None => BufferArg::dense::<i64>(&[0], &[])?,
            });
        }
        self.0.call(&arguments, output)
    }
}
