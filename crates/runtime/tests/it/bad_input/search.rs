//! Finds valid calls of each operator and function, and mutates them.
//!
//! Random calls rarely pass the first check. A mutant that succeeds, or fails in a new way, has
//! reached further, so it is kept to be mutated in turn.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use doppio::tensor::Arity;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::call::Call;
use super::isolation::{self, Worker};
use super::mutation::{mutate, random_call};
use super::{generator, scaled, seeds, served};

/// Trials a subject, to which each of its arguments adds some.
const TRIALS: usize = 100;
const TRIALS_PER_ARGUMENT: usize = 12;
/// Further trials that a subject gets while none has succeeded.
const DISCOVERY: usize = 3000;
/// Beyond the first few, one valid call in so many is also run in a predictor.
const SERVED_EVERY: usize = 4;

/// An operator or a function.
pub(super) struct Subject {
    name: &'static str,
    is_function: bool,
    pub(super) inputs: RangeInclusive<usize>,
    pub(super) outputs: RangeInclusive<usize>,
    /// As (name, meaning).
    pub(super) arguments: Vec<(&'static str, &'static str)>,
}

impl Subject {
    fn new(
        name: &'static str,
        [inputs, outputs]: [Arity; 2],
        arguments: &[(&'static str, &'static str)],
    ) -> Self {
        // One entry may document several names.
        let names = |&(names, meaning): &(&'static str, _)| {
            names.split(", ").map(move |name| (name, meaning))
        };
        let arguments = arguments.iter().flat_map(names).collect();
        Self {
            name,
            is_function: false,
            inputs: inputs.range(),
            outputs: outputs.range(),
            arguments,
        }
    }

    /// The same inputs and arguments, given to this subject.
    pub(super) fn adopt(&self, mut call: Call) -> Call {
        if self.is_function {
            call.op.set_arg("function", self.name);
            return call.retyped("Function");
        }
        if self.name != "Function" {
            call.op.arg.retain(|argument| {
                argument.name() != "function" && !argument.name().starts_with("output_shape_")
            });
        }
        call.retyped(self.name)
    }

    /// Whether a valid call of `other` is likely to be nearly valid here.
    fn resembles(&self, other: &str) -> bool {
        self.name.contains(other)
            || other.contains(self.name)
            || self.name.get(..6).is_some_and(|start| other.starts_with(start))
    }
}

/// Backward operators come last, as their valid calls follow from those of the forward ones.
pub(super) fn operators() -> Vec<Subject> {
    let mut subjects = Vec::from_iter(doppio::net::operators().map(|schema| {
        Subject::new(schema.name(), [schema.inputs(), schema.outputs()], schema.args())
    }));
    // These wait for other processes.
    let is_mpi = |name: &str| {
        name.starts_with("MPI") || doppio::net::find_operator(&format!("MPI{name}")).is_ok()
    };
    subjects.retain(|subject| !(cfg!(feature = "mpi") && is_mpi(subject.name)));
    subjects.sort_by_key(|subject| subject.name.contains("Grad"));
    subjects
}

/// They are called through the `Function` operator.
pub(super) fn functions() -> Vec<Subject> {
    let subject = |function: &'static doppio::function::FunctionSchema| Subject {
        is_function: true,
        ..Subject::new(function.name(), [function.inputs(), function.outputs()], function.keys())
    };
    doppio::function::functions().map(subject).collect()
}

/// Calls to start from, by the name of their subject.
type Known = BTreeMap<String, Vec<Call>>;

pub(super) fn check(subjects: &[Subject]) {
    let mut known = Known::new();
    seeds::calls().into_iter().for_each(|call| learn(&mut known, call));
    isolation::check(
        &Vec::from_iter(subjects.iter().map(|subject| subject.name)),
        |index, worker| {
            seeds::write_database(&worker.workspace());
            explore(&subjects[index], &mut known, worker);
        },
    );
}

fn learn(known: &mut Known, call: Call) {
    known.entry(call.subject()).or_default().push(call);
}

fn explore(subject: &Subject, known: &mut Known, worker: &mut Worker) {
    let rng = &mut generator(subject.name);
    // The `Function` operator can call any function.
    let name = if subject.name == "Function" { "Crop" } else { subject.name };
    let own = known.get(name).map_or(&[][..], Vec::as_slice);
    let mut untried = Vec::from_iter(own.sample(rng, scaled(15)).cloned());
    let relatives = known.iter().filter(|(name, _)| subject.resembles(name));
    // The written calls come first in each list, and are never left to chance.
    untried.extend(own.iter().take(2).cloned());
    untried.extend(relatives.clone().filter_map(|(_, calls)| calls.first().cloned()));
    let relatives = Vec::from_iter(relatives.flat_map(|(_, calls)| calls.iter().take(40).cloned()));
    let (mut valid, mut refused, mut errors) = (Vec::<Call>::new(), Vec::new(), HashSet::new());
    let trials = scaled(TRIALS + TRIALS_PER_ARGUMENT * subject.arguments.len());
    let (mut done, mut wasted) = (0, 0);
    while done < trials && wasted < DISCOVERY {
        let call = untried.pop().map(|call| subject.adopt(call)).unwrap_or_else(|| {
            let parent = match rng.random_range(0..if valid.is_empty() { 4 } else { 24 }) {
                0 => None,
                1 => relatives.choose(rng),
                2..4 => refused.choose(rng),
                _ => valid.choose(rng),
            };
            let Some(parent) = parent else { return random_call(rng, subject) };
            let mut call = subject.adopt(parent.clone());
            call.earlier_inputs =
                if rng.random_bool(0.15) { parent.inputs.clone() } else { Vec::new() };
            let changes = rng.random_range(1..3);
            (0..changes).for_each(|_| mutate(rng, subject, &mut call));
            call
        });
        let workspace = worker.workspace();
        let outcome = worker.attempt(&call, || call.run(&workspace));
        let is_fresh = outcome.is_ok() && call.earlier_inputs.is_empty();
        if is_fresh
            && !subject.is_function
            && (valid.len() < 6 || done % SERVED_EVERY == 0)
            && let Err(error) = worker.attempt(&call, || served::check_call(&call, &workspace))
        {
            worker.fault("a predictor differs", format_args!("{error:#}: {call}"));
        }
        match outcome {
            Ok(()) if valid.len() < 6 => {
                call.backward_calls(&workspace).into_iter().for_each(|call| learn(known, call));
                learn(known, call.clone());
                valid.push(call);
            }
            // Keeping them all would soon leave only empty tensors.
            Ok(()) => valid.extend(rng.random_bool(0.3).then_some(call)),
            Err(error) => {
                let mut kind = error.root_cause().to_string();
                kind.retain(char::is_alphabetic);
                refused.extend(errors.insert(kind).then_some(call));
            }
        }
        *(if valid.is_empty() { &mut wasted } else { &mut done }) += 1;
    }
}
