//! Copying tensors, within and between devices.

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, Gradient, Role, identity, none};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::Device;

use super::undone_by;
use crate::elementwise::pass_on;
use crate::meaning::{Meaning, register_meaning};

register_operator! {
    /// Copies a tensor to the operator's device.
    Copy = |_| Ok(to_own_device), pure: true, in_place: [(0, 0)], gradient: copy_gradient;
    /// Copies a tensor on the host to the operator's device.
    CopyFromCPUInput = |_| Ok(to_own_device), pure: true, in_place: [(0, 0)];
    /// Copies a tensor on the host to the operator's GPU.
    CopyCPUToGPU = |_| Ok(to_own_device), pure: true, in_place: [(0, 0)],
        gradient: copied_back_by("CopyGPUToCPU");
    /// Copies a tensor on a GPU to the host.
    CopyGPUToCPU = |_| Ok(to_host), pure: true, in_place: [(0, 0)], places_outputs: true,
        gradient: copied_back_by("CopyCPUToGPU");
    /// Copies a tensor on any device to the host.
    EnsureCPUOutput = |_| Ok(to_host), pure: true, in_place: [(0, 0)], places_outputs: true,
        gradient: none;
    /// `x, like → y`: copies `x` to the device that holds `like`.
    CopyOnDeviceLike = |_| Ok(to_device_of_second), inputs: 2, pure: true, in_place: [(0, 0)],
        places_outputs: true;
    /// Gives a tensor a second name. The output is a copy: later changes to one leave the other.
    Alias = |_| Ok(pass_on), pure: true, in_place: [(0, 0)], gradient: identity;
    /// `Alias`, with a label for tools that rewrite nets.
    AliasWithName = |_| Ok(pass_on), pure: true, in_place: [(0, 0)],
        args: [("name", "The label."), ("is_backward", "Whether the label is for the backward pass.")];
    /// Passes a tensor on, and makes its gradient dense if that is sparse.
    EnsureDense = |_| Ok(pass_on), pure: true, in_place: [(0, 0)], gradient: dense_gradient;
    /// Passes a tensor on, and negates its gradient.
    NegateGradient = |_| Ok(pass_on), pure: true, in_place: [(0, 0)],
        gradient: undone_by("Negative");
    /// `xs..., others... → xs...`: changes nothing, but makes what reads the outputs wait for all
    /// the inputs in a parallel net.
    AsyncNetBarrier | DataCouple = barrier, inputs: 1.., outputs: 1..,
        must_be_in_place: |input, output| input == output;
    /// `xs... → xs..., all`: passes tensors of one type on, and copies their elements into a vector.
    UnsafeCoalesce = coalesce, inputs: 1.., outputs: 2..;
}

register_meaning! {
    Copy | Alias | AliasWithName | EnsureDense | NegateGradient = |_| Ok(Meaning::Identity);
    CopyFromCPUInput | CopyOnDeviceLike | EnsureCPUOutput =
        |_| Ok(Meaning::shaped(|inputs| Some(inputs[0].clone())));
}

fn barrier(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.outputs().len() <= cx.inputs().len(), "there are more outputs than inputs");
    Ok(|_: &mut Io| Ok(()))
}

fn coalesce(cx: &OpContext) -> Result<impl Operator + use<>> {
    let count = cx.inputs().len();
    ensure!(cx.outputs().len() == count + 1, "expected one more output than there are inputs");
    Ok(move |io: &mut Io| {
        let dtype = io.input(0)?.dtype();
        let mut len = 0;
        for index in 0..count {
            io.input(index)?.expect_dtype(&[dtype])?;
            len += io.input(index)?.len();
        }
        io.output(count).resize(dtype, &[len])?;
        let mut next = 0;
        for index in 0..count {
            let x = io.input(index)?;
            io.output(index).copy_from(&x)?;
            io.output(count).copy_range(next, &x, 0, x.len())?;
            next += x.len();
        }
        Ok(())
    })
}

fn to_own_device(io: &mut Io) -> Result<()> {
    copy_to(io.device(), io)
}

fn to_host(io: &mut Io) -> Result<()> {
    copy_to(Device::Cpu, io)
}

fn to_device_of_second(io: &mut Io) -> Result<()> {
    copy_to(io.input(1)?.device(), io)
}

fn copy_to(device: Device, io: &mut Io) -> Result<()> {
    if io.held_by(0).is_none() {
        let source = io.input(0)?;
        return io.output_blob(0).tensor_mut().copy_on(device, &source);
    }
    let tensor = io.update(0, 0)?;
    if tensor.device() != device {
        *tensor = tensor.to_device(device)?;
    }
    Ok(())
}

fn copy_gradient(backward: &mut Backward) -> Result<()> {
    backward.call_by_roles("CopyOnDeviceLike", &[Role::OutputGrad(0), Role::Input(0)], &[0])
}

fn copied_back_by(copy: &'static str) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| {
        let Some(Gradient::Sparse { indices, values }) = backward.find_output_grad(0) else {
            return undone_by(copy)(backward);
        };
        let [indices, values] = [(indices, "indices"), (values, "values")].map(|(from, part)| {
            let to = format!("{}_grad_{part}", backward.input(0));
            backward.call(copy, &[from], &[&to]);
            to
        });
        backward.set_input_grad(0, Gradient::Sparse { indices, values });
        Ok(())
    }
}

fn dense_gradient(backward: &mut Backward) -> Result<()> {
    let Some(Gradient::Sparse { indices, values }) = backward.find_output_grad(0) else {
        return identity(backward);
    };
    let x = backward.input(0);
    let dx = backward.input_grad(0);
    backward.call("SparseToDense", &[indices, values, x], &[dx]);
    Ok(())
}
