//! Recurrent networks: a net that runs once for each step of a sequence, and the cells for it.
//!
//! A *state* is a tensor whose first dimension is time. A *link* gives the step net a few rows of a
//! state, or of the input sequence, under a name of its own. An *alias* makes the later rows of a
//! state an output.
//!
//! The step net is created once, in a child workspace, so no step looks up a name. What a step
//! leaves for the backward pass is swapped out of that workspace into a `History`, and no tensor is
//! copied but the linked rows.

mod backward;
mod definition;
mod forward;
mod history;
mod layers;
mod links;
mod rows;
mod step;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, none};
use doppio_net::register_operator;

use self::backward::RecurrentNetworkGradient;
use self::definition::list;
pub use self::definition::text_step_nets;
use self::forward::RecurrentNetwork;
use self::history::BlobFetcher;
use crate::register_function_operator;

register_operator! {
    /// `sequence, initial states and weights... → aliases..., history`: runs a net once for each
    /// step of a sequence, which is `[steps, examples, ...]`.
    ///
    /// The last output keeps what the steps computed, for the gradient.
    RecurrentNetwork = RecurrentNetwork::new, inputs: 1.., outputs: 2.., gradient: network_gradient, args: [
        ("step_net", "The net, as a message or as text."),
        ("timestep", "The name under which it finds the step's number, as `int32[1]`. Default: `timestep`."),
        ("recurrent_states", "The names of the states, which become `[initial steps + steps, examples, size]`."),
        ("initial_recurrent_state_ids", "For each state, the input that it starts with: `[size]`, `[examples, size]` or `[initial steps, examples, size]`."),
        ("link_internal", "For each link, its name in the step net."),
        ("link_external", "For each link, the state or sequence that it is a part of."),
        ("link_offset", "For each link, its first row, counted from the step's number."),
        ("link_window", "For each link, how many rows it has. Default: 1."),
        ("alias_src", "For each alias, a state."),
        ("alias_dst", "For each alias, the output."),
        ("alias_offset", "For each alias, the first row that it has. A negative one counts from the end."),
        ("backward_step_net", "The gradient of the step net. Without it, no history is kept."),
        ("backward_link_internal", "For each link of the backward step net, its name there."),
        ("backward_link_external", "The state or sequence that it is a part of, followed by `_grad`."),
        ("backward_link_offset", "Its row, counted from the step's number."),
        ("outputs_with_grads", "The outputs through which gradients flow."),
        ("param", "The inputs that are weights with gradients."),
        ("param_grads", "For each of those, its gradient's name in the backward step net."),
        ("recompute_blobs_on_backward", "Blobs that the backward step net computes again, and that need not be kept."),
    ];
    /// The gradients of the outputs of `RecurrentNetwork`, its inputs and its outputs `→` the
    /// gradients of the sequence, of the weights and of the initial states.
    RecurrentNetworkGradient = RecurrentNetworkGradient::new, inputs: 2.., outputs: 1..;
    /// `history → names`: copies each blob of each step of a `RecurrentNetwork` to the workspace,
    /// as `<prefix>_<name><step>`.
    RecurrentNetworkBlobFetcher = BlobFetcher::new, gradient: none,
        args: [("prefix", "The start of the names. Default: `rnn`.")];
}

register_function_operator! {
    LSTMUnit | GRUUnit, gradient: unit_gradient;
    LSTMUnitGradient | GRUUnitGradient | FCInputGradient;
    InferenceLSTM, gradient: none;
}

fn network_gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let mut outputs: Vec<usize> = list(forward, "outputs_with_grads")?;
    outputs.retain(|&output| backward.find_output_grad(output).is_some());
    ensure!(!outputs.is_empty(), "none of the outputs in `outputs_with_grads` has a gradient");
    let grads = outputs.iter().map(|&output| backward.output_grad(output));
    let blobs = forward.input.iter().chain(&forward.output).map(|name| Ok(name.as_str()));
    let inputs = grads.chain(blobs).collect::<Result<Vec<_>>>()?;

    let of = [vec![0], list(forward, "param")?, list(forward, "initial_recurrent_state_ids")?];
    let mut input_grads = Vec::new();
    for input in of.concat() {
        ensure!(input < forward.input.len(), "there is no input {input}");
        input_grads.push(backward.input_grad(input));
    }
    let op = backward.call("RecurrentNetworkGradient", &inputs, &input_grads);
    op.set_arg("outputs_with_grads", Vec::from_iter(outputs.iter().map(|&output| output as i64)));
    Ok(())
}

/// A new state that nothing reads has a gradient of zeros.
fn unit_gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let mut inputs = [&forward.input[..], &forward.output].concat();
    for (index, state) in forward.output.iter().enumerate() {
        if backward.find_output_grad(index).is_some() {
            inputs.push(backward.output_grad(index)?.to_owned());
        } else {
            let zeros = inputs.push_mut(format!("{state}_zero_grad"));
            backward.call_without_args("ConstantFill", &[state], &[zeros]);
        }
    }
    let grads = Vec::from_iter((0..=forward.output.len()).map(|index| backward.input_grad(index)));
    backward.call(&format!("{}Gradient", forward.r#type()), &inputs, &grads);
    Ok(())
}
