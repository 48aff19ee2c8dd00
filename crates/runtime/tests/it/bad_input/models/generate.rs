//! Builds a random model, running each operator as it goes so that the next can suit its result.

use anyhow::{Result, ensure};
use doppio::net::find_operator;
use doppio::prelude::*;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::layers::{LAYERS, MOTIFS, STRAYS};
use super::{FLAGS, Model, is_tame};
use crate::bad_input::call::Brief;
use crate::bad_input::isolation::Worker;
use crate::bad_input::mutation::{argument, nudge, pick};
use crate::bad_input::seeds::parse_arguments;

/// How deep branches and loops nest.
const MAX_DEPTH: usize = 3;

pub(super) fn model(rng: &mut SmallRng, worker: &mut Worker) -> Model {
    let rank = pick(rng, &[2, 3, 4, 4, 4, 4, 4, 4, 4, 5]);
    let size = |_| if rng.random_bool(0.02) { 0 } else { rng.random_range(1..5) };
    let shape = Vec::from_iter((0..rank).map(size));
    let input = Tensor::from_slice(&shape, &random(rng, &shape)).unwrap();
    let workspace = worker.workspace();
    workspace.feed("x", input.clone());
    FLAGS
        .iter()
        .zip([true, false])
        .for_each(|(name, flag)| workspace.feed(name, Tensor::scalar(flag)));

    let init = NetDef::new("init");
    let results = vec!["x".into()];
    let mut builder = Builder { rng, worker, workspace, init, results, names: 0 };
    let mut predict = builder.net(0);
    predict.external_output.extend(builder.results.last().cloned());
    for _ in 0..builder.rng.random_range(0..3) {
        predict.external_output.push(builder.some_result());
    }
    Model { init: builder.init, predict, input }
}

/// Vectors are positive, so that they can be variances.
fn random(rng: &mut SmallRng, shape: &[usize]) -> Vec<f32> {
    let low = if shape.len() == 1 { 0.1 } else { -1.0 };
    (0..shape.iter().product()).map(|_| rng.random_range(low..1.0)).collect()
}

struct Builder<'a> {
    rng: &'a mut SmallRng,
    worker: &'a mut Worker,
    /// Holds what the operators so far have computed.
    workspace: Workspace,
    init: NetDef,
    /// The input and what the operators have written, oldest first.
    results: Vec<String>,
    names: usize,
}

/// The results at some point, with their values.
type Snapshot = Vec<(String, Tensor)>;

impl Builder<'_> {
    fn fresh_name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Recent ones are likelier.
    fn some_result(&mut self) -> String {
        let back = pick(self.rng, &[0, 0, 0, 0, 1, 1, 2, 3, 99]).min(self.results.len() - 1);
        self.results[self.results.len() - 1 - back].clone()
    }

    fn net(&mut self, depth: usize) -> NetDef {
        let mut ops = Vec::new();
        for _ in 0..self.rng.random_range(1..if depth == 0 { 7 } else { 4 }) {
            if depth < MAX_DEPTH && self.rng.random_bool(0.25) {
                ops.extend(self.control(depth + 1));
                continue;
            }
            let motif = if self.rng.random_bool(0.3) { pick(self.rng, &MOTIFS) } else { "" };
            // An empty name starts every layer.
            for start in motif.split(", ") {
                let shared = ops.last().filter(|_| start.starts_with('+'));
                let shared = shared.and_then(|op: &OperatorDef| op.input.first().cloned());
                let first = shared.unwrap_or_else(|| self.some_result());
                let layers = LAYERS.trim().lines().map(str::trim);
                let start = start.trim_start_matches('+');
                let layer = pick(
                    self.rng,
                    &Vec::from_iter(layers.filter(|layer| layer.starts_with(start))),
                );
                ops.extend(self.layer(layer, first, depth > 0));
            }
        }
        NetDef::default().with_ops(ops)
    }

    fn snapshot(&self) -> Snapshot {
        let fetch = |name: &String| Some((name.clone(), self.workspace.fetch(name).ok()?));
        self.results.iter().filter_map(fetch).collect()
    }

    /// Goes back to a snapshot, and returns the results that have appeared since.
    fn restore(&mut self, snapshot: &Snapshot) -> Vec<String> {
        let old = Vec::from_iter(snapshot.iter().map(|(name, _)| name.clone()));
        let mut added = std::mem::replace(&mut self.results, old);
        added.retain(|name| !self.results.contains(name));
        added.iter().for_each(|name| _ = self.workspace.remove_blob(name));
        snapshot.iter().for_each(|(name, tensor)| self.workspace.feed(name, tensor.clone()));
        added
    }

    /// A branch or a loop, after any operators that set it up. There are none if it does not run.
    fn control(&mut self, depth: usize) -> Vec<OperatorDef> {
        let before = self.snapshot();
        let mut added = Vec::new();
        let mut nested = |this: &mut Self| {
            let net = this.net(depth);
            added.extend(this.restore(&before));
            net
        };
        let body = nested(self);
        let mut ops = if self.rng.random_bool(0.6) {
            let mut choice =
                OperatorDef::new("If", [pick(self.rng, &FLAGS)], OperatorDef::NO_BLOBS);
            choice.set_arg("then_net", body);
            if self.rng.random() {
                choice.set_arg("else_net", nested(self));
            }
            vec![choice]
        } else {
            self.repeat(body)
        };
        if self.rng.random_bool(0.2) {
            ops = self.in_scope(ops);
        }
        // What only some paths write may have a value from the init net for the others.
        for name in &added {
            if self.rng.random_bool(0.3) {
                let fill = OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, [name]);
                let fill = fill.with_arg("shape", [2]).with_arg("value", 0.25);
                self.workspace.run_operator_once(&fill).unwrap();
                self.init.op.push(fill);
            }
        }

        let net = NetDef::default().with_ops(ops);
        let workspace = &self.workspace;
        let all = Vec::from_iter(self.results.iter().chain(&added));
        let outcome = self.worker.attempt(&"a branch or a loop", || {
            workspace.run_net_once(&net)?;
            ensure!(
                all.iter().flat_map(|name| workspace.fetch(name)).all(|result| is_tame(&result))
            );
            Ok(())
        });
        if outcome.is_err() {
            self.restore(&before);
            return Vec::new();
        }
        self.results.extend(added.into_iter().filter(|name| self.workspace.fetch(name).is_ok()));
        net.op
    }

    /// Runs `body` up to three times, with the test at its end or in a net of its own.
    fn repeat(&mut self, mut body: NetDef) -> Vec<OperatorDef> {
        let [left, one, more] = ["left", "one", "more"].map(|prefix| self.fresh_name(prefix));
        let fill = |name: &str, value: i64| {
            OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, [name]).with_arg("value", value)
        };
        let test = OperatorDef::new("GE", [&left, &one], [&more]);
        let mut repeat = OperatorDef::new("While", [&more], OperatorDef::NO_BLOBS);
        body.op.push(OperatorDef::new("Sub", [&left, &one], [&left]));
        if self.rng.random() {
            body.op.push(test.clone());
        } else {
            repeat.set_arg("cond_net", NetDef::default().with_op(test.clone()));
        }
        repeat.set_arg("loop_net", body);
        vec![fill(&left, self.rng.random_range(0..4)), fill(&one, 1), test, repeat]
    }

    /// Wraps operators in a `Do` that sees all their blobs, as Caffe2's helpers do.
    fn in_scope(&mut self, ops: Vec<OperatorDef>) -> Vec<OperatorDef> {
        let scope = self.fresh_name("scope");
        let net = NetDef::new(&scope).with_ops(ops);
        let used = net.all_ops().flat_map(|op| op.input.iter().chain(&op.output));
        let mut blobs = Vec::from_iter(used.filter(|name| !name.starts_with("scope")).cloned());
        blobs.sort_unstable();
        blobs.dedup();
        let wrapper = OperatorDef::new("Do", [&scope], blobs.iter().chain([&scope]))
            .with_arg("outer_blobs_idx", Vec::from_iter(0..blobs.len()))
            .with_arg("inner_blobs", blobs)
            .with_arg("net", net);
        vec![OperatorDef::new("CreateScope", OperatorDef::NO_BLOBS, [scope]), wrapper]
    }

    /// Runs a layer after those so far, and keeps it if its results are tame, or rarely if it fails.
    fn layer(&mut self, layer: &str, first: String, is_nested: bool) -> Option<OperatorDef> {
        let image = self.workspace.fetch(&first).ok()?;
        let (mut op, fills) = self.define(layer, &first, image.shape());
        make_odd(self.rng, &mut op);
        // Its mask is random, so no two runs would agree.
        if op.r#type() == "Dropout" && matches!(op.get_arg("is_test"), Ok(Some(false))) {
            return None;
        }

        let workspace = &self.workspace;
        op.output.iter().for_each(|name| _ = workspace.remove_blob(name));
        let tame =
            self.worker.attempt(&format_args!("{} on {image}", Brief(&op)), || -> Result<_> {
                fills.iter().chain([&op]).try_for_each(|op| workspace.run_operator_once(op))?;
                Ok(op
                    .output
                    .iter()
                    .flat_map(|name| workspace.fetch(name))
                    .all(|result| is_tame(&result)))
            });
        if !tame.unwrap_or_else(|_| !is_nested && self.rng.random_bool(0.02)) {
            return None;
        }
        // Last first, so that the first output is the latest result.
        for (position, output) in op.output.iter_mut().enumerate().rev() {
            let name = match self.rng.random_range(0..10) {
                _ if position > 0 => self.fresh_name("extra"),
                0..3 => first.clone(),
                3..6 if is_nested => self.some_result(),
                _ => self.fresh_name("y"),
            };
            let result = self.workspace.fetch(&std::mem::replace(output, name.clone()));
            if let Ok(result) = result
                && (position == 0 || result.dtype() == DType::F32)
            {
                self.workspace.feed(&name, result);
                self.results.retain(|other| *other != name);
                self.results.push(name);
            }
        }
        self.init.op.extend(fills);
        Some(op)
    }

    /// The operator for a line of the table, and the fills of its weights.
    fn define(
        &mut self,
        layer: &str,
        first: &str,
        shape: &[usize],
    ) -> (OperatorDef, Vec<OperatorDef>) {
        let any = pick(self.rng, &[1, 2, 3, 5, 7]);
        let sizes = [("C", shape.get(1)), ("W", shape.last()), ("M", Some(&any))];
        let sizes = sizes.map(|(letter, size)| (letter, size.unwrap_or(&1).min(&64).to_string()));
        let [op_type, further, arguments] = Vec::from_iter(layer.split('|').map(str::trim))[..]
        else {
            panic!("expected three columns: {layer}")
        };
        let mut op = OperatorDef::new(op_type, [first], OperatorDef::NO_BLOBS);
        op.arg = parse_arguments(&arguments.replace("=C", &format!("={}", sizes[0].1)));
        let mut fills = Vec::new();
        for input in further.split_whitespace() {
            if input == "=" {
                let latest = self.results.iter().rfind(|&name| name != first).cloned();
                let other =
                    latest.filter(|_| self.rng.random()).unwrap_or_else(|| self.some_result());
                op.input.insert(self.rng.random_range(0..=op.input.len()), other);
                continue;
            }
            let input = sizes
                .iter()
                .fold(input.to_owned(), |text, (letter, size)| text.replace(letter, size));
            let shape = Vec::<usize>::from_iter(input.split(',').flat_map(str::parse));
            let name = self.fresh_name("w");
            let fill = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [&name]);
            fills.push(fill.with_arg("shape", &shape).with_arg("values", random(self.rng, &shape)));
            op.input.push(name);
        }
        (op, fills)
    }
}

/// Gives an operator any number of its optional outputs, and perhaps odd arguments.
fn make_odd(rng: &mut SmallRng, op: &mut OperatorDef) {
    let schema = find_operator(op.r#type()).unwrap();
    let counts = schema.outputs().range();
    let count = (*counts.start()).max(pick(rng, &[1, 1, 2, 3])).min(*counts.end());
    op.output = Vec::from_iter((0..count).map(|output| format!("candidate{output}")));
    while rng.random_bool(0.35) {
        let (name, meaning) = match schema.args().choose(rng).filter(|_| rng.random_bool(0.7)) {
            Some(&(names, meaning)) => (pick(rng, &Vec::from_iter(names.split(", "))), meaning),
            None => (pick(rng, &STRAYS), ""),
        };
        match op.arg.iter_mut().find(|argument| argument.name() == name) {
            Some(argument) if rng.random() => nudge(rng, argument),
            _ => op.arg.push(argument(rng, name, meaning)),
        }
    }
}
