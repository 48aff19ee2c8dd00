//! The queues, from plain Rust and from nets.

mod feed;
mod hangs;
mod operators;
mod stress;

use std::time::Duration;

use anyhow::Result;
use doppio_proto::{NetDef, OperatorDef};
use doppio_queue_ops::Wait;
use doppio_tensor::Tensor;

const NOW: Wait = Wait::at_most(Duration::ZERO);
/// Long enough for any wait that is going to end, so that a hang fails its test.
const PATIENTLY: Wait = Wait::at_most(Duration::from_secs(30));

/// An operator from a line such as `DequeueBlobs q -> x timeout_secs=0.5`.
fn op(line: &str) -> OperatorDef {
    let mut words = line.split(' ');
    let mut def =
        OperatorDef::new(words.next().unwrap(), OperatorDef::NO_BLOBS, OperatorDef::NO_BLOBS);
    let mut writing = false;
    for word in words {
        match word.split_once('=') {
            Some((name, value)) if value.contains('.') => {
                def.set_arg(name, value.parse::<f32>().unwrap())
            }
            Some((name, value)) => def.set_arg(name, value.parse::<i64>().unwrap()),
            None if word == "->" => writing = true,
            None if writing => def.output.push(word.into()),
            None => def.input.push(word.into()),
        }
    }
    def
}

fn net(name: &str, lines: &[&str]) -> NetDef {
    NetDef::new(name).with_ops(lines.iter().copied().map(op))
}

fn vector(values: &[i32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

#[track_caller]
fn message<T>(outcome: Result<T>) -> String {
    format!("{:#}", outcome.err().expect("it fails"))
}
