//! From a predict net to an optimised program: import, passes, memory plan and export.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, ValueId};
use doppio_net::WorkspaceExt;
use doppio_ops::__private::can_copy;
use doppio_proto::NetDef;
use doppio_symbolic::Fact;
use doppio_tensor::__private::TensorInternals;
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use crate::caffe2::control::{Control, needs_its_names, plain_ops, updates_a_blob};
use crate::caffe2::dataflow::Dataflow;
use crate::caffe2::evaluate::evaluate;
use crate::caffe2::export::Exporter;
use crate::caffe2::import::Importer;
use crate::caffe2::parent::{Fallback, LentWeight};
use crate::caffe2::program::{Preparation, Program};
use crate::interface::Interface;
use crate::memory::{Homes, share_buffers, take_constants};
use crate::passes::pack_matrices::preparations;
use crate::passes::{self, Defaults};

/// Whether a graph can stand for the net. It has no place for state that outlives a run, nor for
/// operators that go by the names of their blobs.
pub(crate) fn can_optimize(net: &NetDef, interface: &Interface, weights: &Workspace) -> bool {
    let flow = Dataflow::of(net, &interface.outputs);
    // A net may overwrite its input. But where it has branches and loops, a blob that merely looks
    // like an input's placeholder is as likely to be a counter.
    let is_straight = net.op.iter().all(|op| Control::of(op).is_none());
    let inputs: HashSet<_> = interface.inputs.iter().map(String::as_str).collect();
    let is_state = |name| weights.has_blob(name) && !(is_straight && inputs.contains(name));
    let is_stuck =
        |name: &&str| weights.find_blob(name).is_some_and(|blob| !can_copy(&blob.read()));
    !flow.updated().any(is_state)
        && !flow.maybe_unwritten.iter().any(is_stuck)
        && !plain_ops(net).into_iter().any(|op| needs_its_names(op) || updates_a_blob(op))
}

/// Optimises `net`, whose init net has filled `weights`.
pub(crate) fn compile(
    net: NetDef,
    interface: &Interface,
    weights: &Workspace,
    device: Device,
) -> Result<(Program, Option<Fallback>)> {
    let own: HashSet<_> = weights.local_blob_names().into_iter().collect();
    // A GPU has its own copies of the weights, which no change of the parent's reaches.
    let borrows = device.is_host() && interface.weights.iter().any(|name| !own.contains(name));
    let as_written = borrows.then(|| Program::as_written(net.clone(), &interface.outputs, weights));
    let (mut constants, lent) =
        take_weights(interface, weights, |name| !borrows && own.contains(name))?;

    let given: HashSet<_> = interface.inputs.iter().map(String::as_str).collect();
    let mut importer = Importer::new(|graph, name| match constants.remove(name) {
        Some(blob) => graph.add_constant(name, blob),
        None if given.contains(name) || weights.has_blob(name) => {
            graph.add_parameter(Graph::ROOT, name, Fact::default())
        }
        None => graph.add_constant(name, Blob::default()),
    });
    let mut defaults = Defaults::new();
    for name in interface.optional.iter().filter(|&name| own.contains(name)) {
        let fact = weights.blob(name)?.read().tensor().map(Fact::of).unwrap_or_default();
        defaults.insert(importer.value_of(name), fact);
    }
    let mut shell = NetDef::new(net.name());
    shell.device_option.clone_from(&net.device_option);
    importer.append(net);
    let mut graph = importer.finish(&interface.outputs);
    passes::optimize(&mut graph, &defaults, device, evaluate)?;

    let weights = if borrows { weights.child() } else { weights.clone() };
    interface.ignored.iter().for_each(|name| _ = weights.remove_blob(name));
    let program = export(graph, &defaults, interface, shell, weights, device);
    Ok((program, as_written.map(|program| Fallback { program, lent })))
}

/// The contents of the weights, by name. Those that `can_move` leave the workspace, and tensors that
/// must stay are shared with it. Any other stays a blob that the graph reads at run time.
fn take_weights(
    interface: &Interface,
    weights: &Workspace,
    can_move: impl Fn(&String) -> bool,
) -> Result<(HashMap<String, Blob>, Vec<LentWeight>)> {
    let mut constants = HashMap::new();
    let mut lent = Vec::new();
    for name in &interface.weights {
        let blob = weights.blob(name)?;
        let mut contents = blob.write();
        if can_move(name) {
            constants.insert(name.clone(), std::mem::take(&mut *contents));
            weights.remove_blob(name);
        } else if let Some(tensor) = contents.downcast_mut::<Tensor>()
            && tensor.device().is_host()
        {
            let shared = tensor.share().with_context(|| format!("weight `{name}`"))?;
            constants.insert(name.clone(), shared.into());
            lent.push(LentWeight { blob: blob.clone(), revision: tensor.revision() });
        }
    }
    Ok((constants, lent))
}

/// Fills `net` with the graph's operators, and `weights` with its constants.
fn export(
    mut graph: Graph,
    defaults: &Defaults,
    interface: &Interface,
    mut net: NetDef,
    weights: Workspace,
    device: Device,
) -> Program {
    let (constants, contents) = take_constants(&mut graph);

    let graph = &graph;
    let homes = &Homes::new(graph);
    let visible = weights.blob_names();
    let reserved = visible.iter().chain(&interface.inputs).chain(&interface.optional);
    let mut exporter = Exporter::new(graph, homes, reserved);
    for (name, blob) in exporter.blobs(&constants).iter().zip(contents) {
        *weights.create_local_blob(name).write() = blob;
    }

    let steps = preparations(graph, defaults);
    let early: HashSet<_> = steps.values().flatten().copied().collect();
    net.op = exporter.ops(graph.nodes(Graph::ROOT).filter(|node| !early.contains(node)));
    let shared = match device.is_host() {
        true => share_buffers(graph, homes, |node| early.contains(&node)),
        false => Vec::new(),
    };
    let name_buffer =
        |(value, buffer): (ValueId, usize)| (exporter.blob(value), buffer.to_string());
    let buffers = Vec::from_iter(shared.into_iter().map(name_buffer));

    let planned: HashSet<_> = buffers.iter().map(|(name, _)| name).collect();
    let written = net.all_ops().flat_map(|op| &op.output);
    let private = written.filter(|name| !planned.contains(name)).cloned().collect();
    let prepare =
        |(&input, nodes): (_, &Vec<_>)| prepare(graph, &mut exporter, input, nodes, &weights);
    let preparations = steps.iter().map(prepare).collect();
    let outputs = exporter.blobs(graph.results(Graph::ROOT));
    Program { net, weights, outputs, private, buffers, resets: Vec::new(), preparations }
}

/// Runs the steps that prepare `input` on its default, and frees what only they read.
fn prepare(
    graph: &Graph,
    exporter: &mut Exporter,
    input: ValueId,
    steps: &[NodeId],
    weights: &Workspace,
) -> Preparation {
    let ops = exporter.ops(steps.iter().copied());
    // A default that does not suit its operators is an error only in a run that keeps it.
    let is_done_for_default = ops.iter().all(|op| {
        op.output.iter().for_each(|name| _ = weights.create_local_blob(name));
        weights.run_operator_once(op).is_ok()
    });
    let results = steps.iter().flat_map(|&node| &graph[node].outputs);
    for &value in results.chain([&input]).filter(|_| is_done_for_default) {
        if graph[value].uses.iter().all(|usage| steps.contains(&usage.node)) {
            weights.remove_blob(&exporter.blob(value));
        }
    }
    Preparation { input: exporter.blob(input), ops, is_done_for_default }
}
