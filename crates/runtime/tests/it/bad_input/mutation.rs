//! Random calls, and small changes that take a valid call to the edge of what is valid.

use std::ops::RangeInclusive;

use doppio::prelude::*;
use doppio::proto::Argument;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::call::Call;
use super::search::Subject;
use super::value::{MAKERS, Value};

const SMALL: [i64; 12] = [0, 0, 1, 1, 1, 2, 2, 3, 4, 5, -1, -2];
const EXTREME: [i64; 16] = [
    -7,
    9,
    17,
    100,
    1000,
    1 << 16,
    1 << 27,
    1 << 30,
    (1 << 31) - 1,
    -(1 << 31),
    1 << 31,
    1 << 32,
    1 << 62,
    i64::MAX - 1,
    i64::MAX,
    i64::MIN,
];
const FLOATS: [f32; 14] = [
    0.0,
    0.5,
    1.0,
    2.0,
    -1.0,
    0.01,
    300.0,
    1e-30,
    1e9,
    f32::MAX,
    f32::MIN,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];
const SIZES: [usize; 12] = [0, 0, 0, 1, 1, 1, 2, 3, 4, 7, 17, 33];
/// Beside a zero, these are within the limit on tensors, and far beyond it.
const HUGE_SIZES: [usize; 4] = [500, 1 << 12, 1 << 31, 1 << 58];

pub(super) fn pick<T: Clone>(rng: &mut SmallRng, choices: &[T]) -> T {
    choices.choose(rng).expect("there is a choice").clone()
}

fn some_index<T>(rng: &mut SmallRng, items: &[T]) -> Option<usize> {
    (!items.is_empty()).then(|| rng.random_range(0..items.len()))
}

fn integer(rng: &mut SmallRng) -> i64 {
    if rng.random_bool(0.6) { pick(rng, &SMALL) } else { pick(rng, &EXTREME) }
}

fn some<T>(rng: &mut SmallRng, item: impl Fn(&mut SmallRng) -> T) -> Vec<T> {
    (0..pick(rng, &[0, 1, 1, 2, 2, 2, 3, 4, 4, 6, 9])).map(|_| item(rng)).collect()
}

/// A value of any type. `meaning` documents the argument, and so mentions the words that it takes.
pub(super) fn argument(rng: &mut SmallRng, name: &str, meaning: &str) -> Argument {
    let word = |rng: &mut SmallRng| {
        let quoted = meaning.split(['`', '"']).skip(1).step_by(2);
        pick(rng, &Vec::from_iter(quoted.chain(["", "NHWC", "x0", "y0", "../a", "%9999999999d"])))
            .to_owned()
    };
    match rng.random_range(0..20) {
        0..8 => Argument::new(name, integer(rng)),
        8..11 => Argument::new(name, pick(rng, &FLOATS)),
        11..13 => Argument::new(name, some(rng, integer)),
        13..15 => Argument::new(name, some(rng, |rng| pick(rng, &SMALL))),
        15 => Argument::new(name, some(rng, |rng| pick(rng, &FLOATS))),
        16 => Argument::new(name, some(rng, word)),
        _ => Argument::new(name, word(rng)),
    }
}

/// Another value of the same type.
pub(super) fn nudge(rng: &mut SmallRng, argument: &mut Argument) {
    if let Some(int) = &mut argument.i {
        *int = integer(rng);
    } else if let Some(float) = &mut argument.f {
        *float = pick(rng, &FLOATS);
    } else if let Some(index) = some_index(rng, &argument.ints) {
        match rng.random_range(0..6) {
            0 => _ = argument.ints.remove(index),
            1 => argument.ints.push(integer(rng)),
            2 => argument.ints.fill(integer(rng)),
            _ => argument.ints[index] = integer(rng),
        }
    } else if let Some(index) = some_index(rng, &argument.floats) {
        argument.floats[index] = pick(rng, &FLOATS);
    }
}

fn count(rng: &mut SmallRng, allowed: &RangeInclusive<usize>) -> usize {
    rng.random_range(*allowed.start()..=(*allowed.end()).min(allowed.start() + 2))
}

fn value(rng: &mut SmallRng, size: usize) -> Value {
    let dtype =
        pick(rng, &[DType::F32, DType::F32, DType::F32, DType::I32, DType::I64, DType::Bool]);
    let shape = vec![size; pick(rng, &[0, 1, 1, 1, 2, 2, 3, 4])];
    Value::new(dtype, &shape, pick(rng, &[&[1.0][..], &[0.0, 1.0]]))
}

/// Small, even dimensions and allowed counts, which have the best chance of being accepted.
pub(super) fn random_call(rng: &mut SmallRng, subject: &Subject) -> Call {
    let size = pick(rng, &[1, 2]);
    let mut inputs = Vec::from_iter((0..count(rng, &subject.inputs)).map(|_| value(rng, size)));
    if let Some(first) = inputs.first().filter(|_| rng.random()).cloned() {
        inputs.fill(first);
    }
    let mut call = subject.adopt(Call::new("", inputs, count(rng, &subject.outputs)));
    if rng.random() {
        change_arguments(rng, subject, &mut call.op);
    }
    call
}

pub(super) fn mutate(rng: &mut SmallRng, subject: &Subject, call: &mut Call) {
    let on_arguments = if subject.arguments.is_empty() { 0.0 } else { 0.4 };
    if rng.random_bool(on_arguments) || call.inputs.is_empty() && rng.random_bool(0.8) {
        return change_arguments(rng, subject, &mut call.op);
    }
    match (rng.random_range(0..10), some_index(rng, &call.inputs)) {
        (0..5, Some(index)) => change_shapes(rng, &mut call.inputs, index),
        (5..8, Some(index)) => change_contents(rng, &mut call.inputs, index),
        _ => change_wiring(rng, call),
    }
}

fn change_arguments(rng: &mut SmallRng, subject: &Subject, op: &mut OperatorDef) {
    let given = some_index(rng, &op.arg).filter(|&index| op.arg[index].name() != "function");
    match (rng.random_range(0..10), given, subject.arguments.choose(rng)) {
        (0, Some(index), _) => _ = op.arg.remove(index),
        // A huge padding passes only beside a huge kernel or stride.
        (1, Some(_), _) => {
            let extreme = pick(rng, &EXTREME);
            for argument in &mut op.arg {
                if rng.random() {
                    argument.i.iter_mut().chain(&mut argument.ints).for_each(|int| *int = extreme);
                }
            }
        }
        (2..6, Some(index), _) => nudge(rng, &mut op.arg[index]),
        (_, _, Some((name, meaning))) => op.set_arg(name, argument(rng, name, meaning)),
        _ => {}
    }
}

/// Most changes go to all inputs alike, so that they still agree with each other.
fn change_shapes(rng: &mut SmallRng, inputs: &mut [Value], index: usize) {
    let (before, new) = (inputs[index].shape.clone(), pick(rng, &SIZES));
    let axis = some_index(rng, &before);
    let mut replace = |old, new| {
        let sizes = inputs.iter_mut().flat_map(|input| &mut input.shape);
        sizes.filter(|size| **size == old).for_each(|size| *size = new);
    };
    let mut after = before.clone();
    match (rng.random_range(0..11), axis) {
        (0..4, Some(axis)) => return replace(before[axis], new),
        (4, Some(axis)) => {
            replace(before[axis], 0);
            return replace(pick(rng, &before).max(1), pick(rng, &HUGE_SIZES));
        }
        (5..7, Some(axis)) => after[axis] = new,
        (7, Some(axis)) => _ = after.remove(axis),
        (8, _) => after = some(rng, |rng| pick(rng, &[0, 1, 1, 2])),
        (9, _) => after.resize(pick(rng, &[5, 7, 9, 70]), 1),
        _ => after.insert(rng.random_range(0..=before.len()), new.min(2)),
    }
    inputs[index].shape.clone_from(&after);
    if rng.random() {
        let alike = inputs.iter_mut().filter(|input| input.shape == before);
        alike.for_each(|input| input.shape.clone_from(&after));
    }
}

fn change_contents(rng: &mut SmallRng, inputs: &mut [Value], index: usize) {
    let element = if rng.random() { integer(rng) as f64 } else { pick(rng, &FLOATS).into() };
    let (input, dtype) = (&mut inputs[index], pick(rng, DType::ALL));
    match rng.random_range(0..12) {
        0..2 => input.dtype = dtype,
        2..4 => {
            let old = input.dtype;
            inputs
                .iter_mut()
                .filter(|input| input.dtype == old)
                .for_each(|input| input.dtype = dtype);
        }
        4 => input.maker = rng.random_bool(0.8).then(|| pick(rng, &MAKERS)),
        5 => {
            input.starts =
                pick(rng, &[None, Some(vec![0]), Some(vec![0, 1]), Some(vec![0, 0, 1, 1, 2])])
        }
        6..8 => input.elements = [element].into(),
        _ => {
            let mut elements = input.elements.to_vec();
            let at = rng.random_range(0..elements.len().min(8));
            elements[at] = element;
            input.elements = elements.into();
        }
    }
}

fn change_wiring(rng: &mut SmallRng, Call { op, inputs, .. }: &mut Call) {
    let (input, other, output) =
        (some_index(rng, inputs), some_index(rng, inputs), some_index(rng, &op.output));
    match (rng.random_range(0..10), input.zip(other), output) {
        (0..3, Some((input, _)), Some(output)) => op.output[output].clone_from(&op.input[input]),
        (3, Some((input, other)), _) => op.input[input] = op.input[other].clone(),
        (4, Some((input, other)), _) => inputs.swap(input, other),
        (5, Some(_), _) => _ = (op.input.pop(), inputs.pop()),
        (6, _, Some(output)) => op.output[output] = op.output[0].clone(),
        (7, _, Some(_)) => _ = op.output.pop(),
        (8, _, _) => op.output.push(format!("y{}", op.output.len())),
        _ => {
            op.input.push(format!("x{}", inputs.len()));
            let copy = input.filter(|_| rng.random()).map(|input| inputs[input].clone());
            inputs.push(copy.unwrap_or_else(|| value(rng, 2)));
        }
    }
}
