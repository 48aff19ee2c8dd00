//! The walk from a net's last operator to its first, which builds the backward pass.
//!
//! Each operator's maker adds backward operators to the [`Tape`], and a term to the gradient of
//! each input. The terms of a blob are summed once the walk has passed its first reader. Names are
//! only ever looked up in tables, so the time is linear in the operators and their inputs.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use doppio_proto::{DeviceOption, OperatorDef};

use super::maker::{LOST, Made};
use super::tape::{Tape, Value};
use super::versions::{Version, Versions};
use super::{BackwardPass, Gradient};

pub(super) fn sweep(
    forward: &[OperatorDef],
    targets: &[(&str, Option<Gradient>)],
    mut maker: impl FnMut(&OperatorDef, &[Option<Gradient>]) -> Result<Made>,
) -> Result<BackwardPass> {
    let mut sweep = Sweep { forward, versions: Versions::of(forward), ..Sweep::default() };
    for (blob, gradient) in targets {
        sweep.seed(blob, gradient.as_ref());
    }
    for (blob, _) in targets {
        sweep.total_if_complete(sweep.versions.before(forward.len(), blob), None);
    }
    for (position, op) in forward.iter().enumerate().rev() {
        sweep.differentiate(position, &mut maker).with_context(|| {
            format!("cannot differentiate operator {position} ({})", op.r#type())
        })?;
        for input in &op.input {
            sweep.total_if_complete(sweep.versions.before(position, input), Some(position));
        }
    }
    Ok(sweep.finish(targets.iter().map(|&(blob, _)| blob.to_owned()).collect()))
}

/// A [`Gradient`] on the tape.
#[derive(Clone, Copy)]
enum Flow {
    Dense(Value),
    Sparse { indices: Value, values: Value },
}

impl Flow {
    fn resolve<E>(
        gradient: &Gradient,
        mut value_of: impl FnMut(&str) -> Result<Value, E>,
    ) -> Result<Self, E> {
        Ok(match gradient {
            Gradient::Dense(name) => Self::Dense(value_of(name)?),
            Gradient::Sparse { indices, values } => {
                Self::Sparse { indices: value_of(indices)?, values: value_of(values)? }
            }
        })
    }

    fn values(self) -> [Value; 2] {
        match self {
            Self::Dense(value) => [value; 2],
            Self::Sparse { indices, values } => [indices, values],
        }
    }

    fn named(self, tape: &Tape) -> Gradient {
        let [indices, values] = self.values().map(|value| tape.name(value).to_owned());
        match self {
            Self::Dense(_) => Gradient::Dense(values),
            Self::Sparse { .. } => Gradient::Sparse { indices, values },
        }
    }
}

/// What one use of a blob adds to its gradient.
struct Term {
    flow: Flow,
    /// Whether it was computed for this blob, rather than passed on from another.
    is_own: bool,
    device: Option<DeviceOption>,
}

/// What a maker means by a name that it has not written itself.
#[derive(Clone, Copy)]
enum Meaning<'a> {
    /// The gradient of an output. If it was summed for a later version of that blob, then the
    /// version that the operator wrote must `survive`.
    Gradient { value: Value, survive: Option<Version<'a>> },
    /// An input or output of the forward operator.
    Blob(Version<'a>),
}

/// The names that one operator's maker may use.
struct Scope<'a> {
    given: HashMap<String, Meaning<'a>>,
    /// The values that its backward operators wrote under each name and did not update, in order.
    written: HashMap<String, Vec<Value>>,
}

#[derive(Default)]
struct Sweep<'a> {
    forward: &'a [OperatorDef],
    versions: Versions<'a>,
    tape: Tape,
    terms: HashMap<Version<'a>, Vec<Term>>,
    /// For each blob, the earliest version so far whose terms are summed.
    totals: HashMap<&'a str, (Version<'a>, Flow)>,
    /// The versions whose gradients are wrong, with the position of the operator to blame.
    lost: HashMap<Version<'a>, usize>,
}

impl<'a> Sweep<'a> {
    fn seed(&mut self, blob: &'a str, gradient: Option<&Gradient>) {
        let writer = self.versions.last_writer(blob);
        let device = writer.and_then(|position| self.forward[position].device_option.clone());
        let flow = if let Some(gradient) = gradient {
            let existing = |name: &str| Ok::<_, std::convert::Infallible>(self.tape.existing(name));
            let Ok(flow) = Flow::resolve(gradient, existing);
            flow
        } else {
            let ones = glue("ConstantFill", &[format!("{blob}_autogen_grad")], &device);
            let shape = self.tape.existing(blob);
            Flow::Dense(self.tape.push(ones.with_arg("value", 1.0), vec![shape])[0])
        };
        let term = Term { flow, is_own: gradient.is_none(), device };
        self.terms.entry(self.versions.before(self.forward.len(), blob)).or_default().push(term);
    }

    fn differentiate(
        &mut self,
        position: usize,
        maker: &mut impl FnMut(&OperatorDef, &[Option<Gradient>]) -> Result<Made>,
    ) -> Result<()> {
        let op = &self.forward[position];
        let total_of = |output: &String| Some(self.totals.get(&**output)?.1.named(&self.tape));
        let output_grads: Vec<_> = op.output.iter().map(total_of).collect();
        // `ZeroGradient` has no outputs: it exists to give its input a gradient.
        if output_grads.iter().all(Option::is_none) && op.r#type() != "ZeroGradient" {
            return Ok(());
        }
        let (ops, input_grads) = maker(op, &output_grads)?;
        let expected = op.input.len();
        let found = input_grads.len();
        ensure!(found <= expected, "its maker gives {found} gradients for {expected} inputs");

        let mut scope = self.scope(position);
        for backward in ops {
            self.record(backward, &mut scope)?;
        }

        let lost_earlier = op
            .output
            .iter()
            .find_map(|output| self.lost.get(&self.totals.get(&**output)?.0).copied());
        // In `Mul(x, x)` both gradients are called `x_grad`; each input takes one, in order.
        let mut claims = HashMap::<&Gradient, usize>::new();
        input_grads.iter().flatten().for_each(|gradient| *claims.entry(gradient).or_default() += 1);
        let mut terms = Vec::new();
        for (input, gradient) in op.input.iter().zip(&input_grads) {
            let Some(gradient) = gradient else { continue };
            let lost_here = matches!(gradient, Gradient::Dense(name) if name.ends_with(LOST));
            if let Some(culprit) = lost_earlier.or(lost_here.then_some(position)) {
                self.lost.insert(self.versions.before(position, input), culprit);
            }
            let later = *claims.entry(gradient).and_modify(|count| *count -= 1).or_default();
            let flow = Flow::resolve(gradient, |name| self.look_up(&scope, name, later))?;
            let name = self.tape.name(flow.values()[1]);
            let is_own = scope.written.get(name).is_some_and(|values| !values.is_empty());
            terms.push((input, Term { flow, is_own, device: op.device_option.clone() }));
        }
        let outputs = HashSet::<&String>::from_iter(&op.output);
        for input in op.input.iter().filter(|input| outputs.contains(input)) {
            self.totals.remove(input.as_str());
        }
        for (input, term) in terms {
            self.terms.entry(self.versions.before(position, input)).or_default().push(term);
        }
        Ok(())
    }

    /// The names of the operator at `position`. Gradients hide outputs, and outputs hide inputs.
    fn scope(&self, position: usize) -> Scope<'a> {
        let op = &self.forward[position];
        let mut given = HashMap::new();
        let mut define = |name: &str, meaning| {
            given.entry(name.to_owned()).or_insert(meaning);
        };
        for output in &op.output {
            let Some(&(version, flow)) = self.totals.get(output.as_str()) else { continue };
            let written = self.versions.before(position + 1, output);
            let survive = (version != written).then_some(written);
            for value in flow.values() {
                define(self.tape.name(value), Meaning::Gradient { value, survive });
            }
        }
        for output in &op.output {
            define(output, Meaning::Blob(self.versions.before(position + 1, output)));
        }
        for input in &op.input {
            define(input, Meaning::Blob(self.versions.before(position, input)));
        }
        Scope { given, written: HashMap::new() }
    }

    /// Puts a backward operator on the tape.
    fn record(&mut self, backward: OperatorDef, scope: &mut Scope) -> Result<()> {
        let inputs = backward.input.iter().map(|name| self.look_up(scope, name, 0));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        // A value that is updated in place gives way to its successor.
        let mut read = HashSet::<&String>::from_iter(&backward.input);
        for updated in backward.output.iter().filter(|name| read.remove(name)) {
            scope.written.get_mut(updated).and_then(Vec::pop);
        }
        for value in self.tape.push(backward, inputs) {
            scope.written.entry(self.tape.name(value).to_owned()).or_default().push(value);
        }
        Ok(())
    }

    /// The value that a maker means by `name`. Of several that it wrote under that name, this
    /// passes over the `skip` latest, but never over the first.
    fn look_up(&mut self, scope: &Scope, name: &str, skip: usize) -> Result<Value> {
        if let Some(values) = scope.written.get(name).filter(|values| !values.is_empty()) {
            return Ok(values[values.len().saturating_sub(skip + 1)]);
        }
        match scope.given.get(name) {
            Some(&Meaning::Gradient { value, survive }) => {
                survive.map(|version| self.check_survives(version)).transpose()?;
                Ok(value)
            }
            Some(&Meaning::Blob(version)) => {
                self.check_survives(version)?;
                Ok(self.tape.existing(name))
            }
            None => bail!("its gradient reads `{name}`, which is none of its blobs"),
        }
    }

    fn check_survives(&self, version @ (blob, _): Version) -> Result<()> {
        let Some(position) = self.versions.overwriter(version) else { return Ok(()) };
        bail!(
            "it needs a version of `{blob}` that operator {position} ({}) overwrites; \
             give that operator's output another name",
            self.forward[position].r#type()
        )
    }

    /// Sums the terms of a version, once the walk has passed all its readers.
    fn total_if_complete(&mut self, version @ (blob, _): Version<'a>, reached: Option<usize>) {
        if self.versions.first_reader(version) != reached {
            return;
        }
        let Some(terms) = self.terms.remove(&version) else { return };
        let total = if let [only] = &terms[..] { only.flow } else { self.sum(blob, &terms) };
        self.totals.insert(blob, (version, total));
    }

    fn sum(&mut self, blob: &str, terms: &[Term]) -> Flow {
        let device = &terms[0].device;
        let (dense, sparse): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| matches!(term.flow, Flow::Dense(_)));
        let mut concat = |part: usize, what: &str| {
            let outputs = ["", "_split"].map(|end| format!("{blob}_grad_{what}_concat{end}"));
            let inputs = sparse.iter().map(|term| term.flow.values()[part]).collect();
            self.tape.push(glue("Concat", &outputs, device).with_arg("axis", 0), inputs)[0]
        };
        if dense.is_empty() {
            return Flow::Sparse { indices: concat(0, "indices"), values: concat(1, "values") };
        }

        let mut addends: Vec<_> = dense.iter().map(|term| term.flow.values()[0]).collect();
        let name = match dense.iter().position(|term| term.is_own) {
            Some(own) => {
                // `Sum` works in place on its first input.
                addends.swap(0, own);
                self.tape.name(addends[0]).to_owned()
            }
            None => format!("{blob}_grad"),
        };
        for [indices, values] in sparse.iter().map(|term| term.flow.values()) {
            let densify = glue("SparseToDense", &[format!("{blob}_grad_dense")], device);
            addends.push(self.tape.push(densify, vec![indices, values, addends[0]])[0]);
        }
        Flow::Dense(self.tape.push(glue("Sum", &[name], device), addends)[0])
    }

    fn finish(mut self, targets: Vec<String>) -> BackwardPass {
        let mut lost = BTreeMap::new();
        self.totals.retain(|&blob, (version, flow)| {
            let Some(&position) = self.lost.get(version) else { return true };
            // A script that fetches `w_grad` by name must not find wrong numbers there.
            self.tape.end_name_with(flow.values()[1], LOST);
            let message = format!(
                "the gradient of `{blob}` needs an input that operator {position} ({}) overwrites; \
                 give that operator's output another name",
                self.forward[position].r#type()
            );
            lost.insert(blob.to_owned(), message);
            false
        });
        let ops = self.tape.finish(self.totals.values().flat_map(|(_, flow)| flow.values()));
        let named =
            self.totals.iter().map(|(&blob, total)| (blob.into(), total.1.named(&self.tape)));
        BackwardPass { targets, ops, gradients: named.collect(), lost }
    }
}

/// An operator that no maker asked for. The tape gives it its inputs.
fn glue(op_type: &str, outputs: &[String], device: &Option<DeviceOption>) -> OperatorDef {
    let mut op = OperatorDef::new(op_type, OperatorDef::NO_BLOBS, outputs).with_name("");
    op.device_option.clone_from(device);
    op
}
