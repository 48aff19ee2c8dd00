use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, uniform};
use doppio_tensor::Tensor;
use doppio_tensor::ndarray::{Array2, Array3, Axis, Ix1, Ix2, Ix3};

register_cases!(|| {
    let mut cases = Vec::new();
    for (size, lengths, drops) in
        [(19, None, false), (3, Some(LENGTHS), false), (3, Some(LENGTHS), true), (0, None, false)]
    {
        cases.extend([true, false].map(|is_lstm| unit(is_lstm, size, lengths, drops)));
    }
    cases.extend([stack(1, 1, false), stack(2, 2, false), stack(3, 1, true), stack(2, 2, true)]);
    cases
});

const STEP: i32 = 2;
const LENGTHS: [i32; 3] = [3, 2, 0];
const FORGET_BIAS: f32 = 0.5;

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// The new hidden state and memory.
fn lstm([input, forget, output, candidate]: [f32; 4], memory: f32) -> [f32; 2] {
    let memory = sigmoid(forget) * memory + sigmoid(input) * candidate.tanh();
    [sigmoid(output) * memory.tanh(), memory]
}

fn unit(is_lstm: bool, size: usize, lengths: Option<[i32; 3]>, drops: bool) -> Case {
    let (name, states, gates) = if is_lstm { ("LSTMUnit", 2, 4) } else { ("GRUUnit", 1, 3) };
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let sums = inputs[states].data::<f32>()?;
        for at in 0..3 * size {
            let example = at / size;
            let sum = |gate: usize| sums[(example * gates + gate) * size + at % size];
            let old = [inputs[0].data::<f32>()?[at], inputs[states - 1].data::<f32>()?[at]];
            let new = if lengths.is_some_and(|lengths| STEP >= lengths[example]) {
                if drops { [0.0; 2] } else { old }
            } else if is_lstm {
                lstm([sum(0), sum(1) + FORGET_BIAS, sum(2), sum(3)], old[1])
            } else {
                [sigmoid(sum(1)) * old[0] + (1.0 - sigmoid(sum(1))) * sum(2).tanh(); 2]
            };
            for (output, new) in outputs.iter_mut().zip(new) {
                output.data_mut()?[at] = new;
            }
        }
        Ok(())
    };
    let mut inputs = Vec::from_iter((0..states).map(|_| uniform(&[1, 3, size])));
    inputs.push(uniform(&[1, 3, gates * size]));
    inputs.extend(lengths.and_then(|lengths| Tensor::from_slice(&[3], &lengths).ok()));
    inputs.push(Tensor::scalar(STEP));
    let results = (0..states).map(Output).chain((0..states).map(OutputGrad));
    let roles = Vec::from_iter((0..inputs.len()).map(Input).chain(results));
    let case = Case::new(name, inputs, reference)
        .outputs(states)
        .key("sequence_lengths", lengths.is_some())
        .key("drop_states", drops)
        .backward(&format!("{name}Gradient"), &roles, &Vec::from_iter(0..=states));
    if is_lstm { case.key("forget_bias", FORGET_BIAS) } else { case }
}

/// The stacks whose batch comes first also have no biases.
fn stack(layers: usize, directions: usize, is_batch_first: bool) -> Case {
    const STEPS: usize = 4;
    const EXAMPLES: usize = 2;
    const SIZE: usize = 5;
    let cells = layers * directions;
    let per_cell = if is_batch_first { 2 } else { 4 };
    let order = if is_batch_first { [1, 0, 2] } else { [0, 1, 2] };
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let cube = |index: usize| {
            anyhow::Ok(inputs[index].view::<f32>()?.into_dimensionality::<Ix3>()?.to_owned())
        };
        let mut x = cube(0)?.permuted_axes(order);
        let mut hidden = cube(1)?;
        let mut memory = cube(2)?;
        let mut y = Array3::zeros([STEPS, EXAMPLES, directions * SIZE]);
        for (cell, weights) in inputs[3..].chunks(per_cell).enumerate() {
            let direction = cell % directions;
            let matrix = |index: usize| {
                anyhow::Ok(weights[index].view::<f32>()?.into_dimensionality::<Ix2>()?)
            };
            for count in 0..STEPS {
                let step = if direction == 0 { count } else { STEPS - 1 - count };
                let mut sums: Array2<f32> = x.index_axis(Axis(0), step).dot(&matrix(0)?.t())
                    + hidden.index_axis(Axis(0), cell).dot(&matrix(1)?.t());
                for bias in &weights[2..] {
                    sums += &bias.view::<f32>()?.into_dimensionality::<Ix1>()?;
                }
                for (example, at) in (0..EXAMPLES * SIZE).map(|at| (at / SIZE, at % SIZE)) {
                    let gates = [0, 1, 3, 2].map(|gate| sums[[example, gate * SIZE + at]]);
                    let state = [cell, example, at];
                    [hidden[state], memory[state]] = lstm(gates, memory[state]);
                    y[[step, example, direction * SIZE + at]] = hidden[state];
                }
            }
            if direction + 1 == directions {
                x = y.clone();
            }
        }
        outputs[0].assign_array(&y.permuted_axes(order))?;
        outputs[1].assign_array(&hidden)?;
        outputs[2].assign_array(&memory)
    };
    let state = [cells, EXAMPLES, SIZE];
    let x = order.map(|axis| [STEPS, EXAMPLES, 3][axis]);
    let mut inputs = vec![uniform(&x), uniform(&state), uniform(&state)];
    for cell in 0..cells {
        let depth = if cell < directions { 3 } else { directions * SIZE };
        inputs.extend([uniform(&[4 * SIZE, depth]), uniform(&[4 * SIZE, SIZE])]);
        inputs.extend((2..per_cell).map(|_| uniform(&[4 * SIZE])));
    }
    Case::new("InferenceLSTM", inputs, reference)
        .outputs(3)
        .key("num_layers", layers as i64)
        .key("bidirectional", directions == 2)
        .key("batch_first", is_batch_first)
        .key("has_biases", !is_batch_first)
}
