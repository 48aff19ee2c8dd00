//! The weights' gradients of fully connected layers, for many steps at once.
//!
//! A layer's `dw` is the sum of `dyᵀ x` over the steps. Step by step, each term is a thin product
//! that writes and then adds a whole matrix. With the rows of many steps stacked, the sum is one deep
//! product. So a step computes only `dx`, whose weights stay packed, and leaves its `x` and `dy` here.

use anyhow::{Context, Result};
use doppio_blob::BlobHandle;
use doppio_function_registry::{BoundFunction, BufferArg, BufferMut, FuncConfig, Mode};
use doppio_net::OpContext;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use super::backward::Term;
use super::rows;
use super::step::{Link, Usage};

/// So many rows make an efficient product, and more would only take memory.
const STACK_ROWS: usize = 1024;

pub(super) struct Layer {
    weights: BlobHandle,
    /// The blobs `x` and `dy`, each with its elements from the steps so far.
    stacks: [(BlobHandle, Vec<f32>); 2],
    /// The first dimension of the weights that counts as columns.
    weight_axis: i64,
    /// The number of inputs and of outputs.
    sizes: [usize; 2],
    function: BoundFunction,
    weight_grad: BlobHandle,
    /// A frozen bias has none.
    bias_grad: Option<BlobHandle>,
    bias_term: Tensor,
}

/// Leaves only `dx` to each `FCGradient` of `net` that allows it, and takes over its `terms`.
pub(super) fn take_layers(
    cx: &OpContext,
    inner: &Workspace,
    net: &mut NetDef,
    terms: &mut Vec<Term>,
    outgoing: &[Link],
) -> Result<Vec<Layer>> {
    let runs_on_host = |op: &OperatorDef| {
        let option = op.device_option.as_ref().or(net.device_option.as_ref());
        doppio_net::__private::device_of(option).is_ok_and(|device| device.is_host())
    };
    if !cx.device().is_host() || !net.op.iter().all(runs_on_host) {
        return Ok(Vec::new());
    }
    Usage::of(&net.op).made().for_each(|name| drop(inner.create_local_blob(name)));
    let mut layers = Vec::new();
    for position in 0..net.op.len() {
        if !can_wait(net, position, inner, terms, outgoing) {
            continue;
        }
        let op = &mut net.op[position];
        layers.push(Layer::new(op, inner, terms)?);
        terms.retain(|term| !op.output[..2].contains(&term.name));
        op.r#type = Some("FCInputGradient".to_owned());
        op.output.drain(..2);
    }
    Ok(layers)
}

/// Whether an operator is a layer's gradient with the same weights in each step, whose `x` and `dy`
/// last until the step ends, and whose `dw` and `db` go nowhere but into one total each.
fn can_wait(
    net: &NetDef,
    position: usize,
    inner: &Workspace,
    terms: &[Term],
    outgoing: &[Link],
) -> bool {
    let op = &net.op[position];
    let ("FCGradient", [x, w, dy], [dw, db, _]) = (op.r#type(), &op.input[..], &op.output[..])
    else {
        return false;
    };
    let totals = |name: &String| terms.iter().filter(|term| term.name == *name).count();
    let is_private = |name: &String| {
        let uses = net.all_ops().flat_map(|op| op.input.iter().chain(&op.output));
        uses.filter(|&used| used == name).count() == 1
            && outgoing.iter().all(|link| link.def.internal != *name)
    };
    let overwritten = Usage::of(&net.op[position..]).written;
    let is_shared = !inner.local_blob_names().contains(w);
    is_shared
        && totals(dw) == 1
        && totals(db) <= 1
        && [dw, db].into_iter().all(is_private)
        && [x, dy].into_iter().all(|name| !overwritten.contains(name.as_str()))
}

impl Layer {
    fn new(op: &OperatorDef, inner: &Workspace, terms: &[Term]) -> Result<Self> {
        let total = |output: usize| {
            terms.iter().find(|term| term.name == op.output[output]).map(|term| term.total.clone())
        };
        let stack = |input: usize| inner.blob(&op.input[input]).map(|blob| (blob, Vec::new()));
        Ok(Self {
            weights: inner.blob(&op.input[1])?,
            stacks: [stack(0)?, stack(2)?],
            weight_axis: op.get_arg("axis_w")?.unwrap_or(1),
            sizes: [0; 2],
            function: BoundFunction::new("FCGradient", Device::Cpu, &FuncConfig::new())?,
            weight_grad: total(0).context("the weights have no gradient")?,
            bias_grad: total(1),
            bias_term: Tensor::default(),
        })
    }

    pub(super) fn clear(&mut self) {
        self.stacks.iter_mut().for_each(|(_, stack)| stack.clear());
    }

    /// Stacks the rows of the step that has just run, which has checked their shapes.
    pub(super) fn collect(&mut self) -> Result<()> {
        self.sizes = {
            let weights = self.weights.read();
            let shape = weights.tensor()?.shape();
            let axis = doppio_tensor::resolve_axis(self.weight_axis, shape.len())?;
            [shape[axis..].iter().product(), shape[..axis].iter().product()]
        };
        for (blob, stack) in &mut self.stacks {
            stack.extend_from_slice(blob.read().tensor()?.data()?);
        }
        if self.rows() >= STACK_ROWS { self.flush() } else { Ok(()) }
    }

    fn rows(&self) -> usize {
        self.stacks[1].1.len() / self.sizes[1].max(1)
    }

    /// Adds what is stacked to the totals.
    pub(super) fn flush(&mut self) -> Result<()> {
        let rows = self.rows();
        if rows > 0 {
            let [depth, columns] = self.sizes;
            let [(_, x), (_, dy)] = &self.stacks;
            let [x_shape, w_shape, dy_shape] = [[rows, depth], [columns, depth], [rows, columns]];
            rows::between(&self.weights, &self.weight_grad, |w, dw| {
                let inputs = [
                    BufferArg::dense(&x_shape, x)?,
                    BufferArg::dense(&w_shape, w.data::<f32>()?)?,
                    BufferArg::dense(&dy_shape, dy)?,
                ];
                let dw = BufferMut::dense(&w_shape, dw.data_mut::<f32>()?)?.with_mode(Mode::Add);
                let db =
                    BufferMut::dense(&w_shape[..1], self.bias_term.resized::<f32>(&[columns])?)?;
                self.function.calc(&inputs, &mut [dw, db])
            })?;
            if let Some(total) = &self.bias_grad {
                rows::add_to(&self.bias_term, total.write().tensor_mut().data_mut()?)?;
            }
        }
        self.clear();
        Ok(())
    }
}
