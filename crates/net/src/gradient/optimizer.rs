//! The operators that update parameters from their gradients.

use anyhow::Result;
use doppio_proto::tensor_proto::DataType;
use doppio_proto::{IntoArgument, NetDef, OperatorDef};

use super::{BackwardPass, Gradient};

const ITERATION: &str = "optimizer_iteration";
const RATE: &str = "optimizer_rate";

/// Turns a net that computes a loss into one that takes a training step each time it runs.
#[derive(Clone, Debug)]
pub struct Optimizer {
    rule: Rule,
    /// The `LearningRate` operator.
    schedule: OperatorDef,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Sgd { momentum: f32 },
    Adam,
}

impl Optimizer {
    /// Stochastic gradient descent; `momentum` may be zero.
    pub fn sgd(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Rule::Sgd { momentum }, learning_rate)
    }

    /// Adam, with the usual decay rates of 0.9 and 0.999.
    pub fn adam(learning_rate: f32) -> Self {
        // Unlike the momentum operators, `Adam` adds its step.
        Self::new(Rule::Adam, -learning_rate)
    }

    fn new(rule: Rule, rate: f32) -> Self {
        let schedule = OperatorDef::new("LearningRate", [ITERATION], [RATE]);
        Self { rule, schedule: schedule.with_arg("base_lr", rate).with_arg("policy", "fixed") }
    }

    /// Sets an argument of the `LearningRate` operator, such as `policy`, `stepsize` or `gamma`.
    #[must_use]
    pub fn with_schedule_arg(mut self, name: &str, value: impl IntoArgument) -> Self {
        self.schedule.set_arg(name, value);
        self
    }

    /// Appends the backward pass of `loss` and the updates of `params` to `net`, and the
    /// optimizer's state to `init`, which must create the parameters.
    ///
    /// # Errors
    /// If the net cannot be differentiated, or a parameter gets no gradient. Neither net then changes.
    pub fn minimize(
        &self,
        init: &mut NetDef,
        net: &mut NetDef,
        loss: &str,
        params: &[impl AsRef<str>],
    ) -> Result<()> {
        let pass = BackwardPass::of_loss(&net.op, loss)?;
        let gradients =
            params.iter().map(AsRef::as_ref).map(|param| Ok((param, pass.gradient(param)?)));
        let gradients = gradients.collect::<Result<Vec<_>>>()?;
        net.op.extend_from_slice(pass.ops());
        self.add_updates(init, net, gradients);
        Ok(())
    }

    /// The second half of [`minimize`](Self::minimize), for a net that changes its gradients first.
    ///
    /// Several optimizers may each update some parameters of one net. They share its step count.
    pub fn add_updates<'a>(
        &self,
        init: &mut NetDef,
        net: &mut NetDef,
        gradients: impl IntoIterator<Item = (&'a str, &'a Gradient)>,
    ) {
        let counts = |net: &NetDef| net.op.iter().any(|op| op.output == [ITERATION]);
        let mut state = Vec::new();
        if !counts(init) {
            let counter = OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, [ITERATION]);
            init.op.push(counter.with_arg("shape", [1]).with_arg("dtype", DataType::Int64 as i32));
        }
        if !counts(net) {
            net.op.push(OperatorDef::new("Iter", [ITERATION], [ITERATION]));
            state.push(ITERATION.to_owned());
        }
        net.op.push(self.schedule.clone());
        for (param, gradient) in gradients {
            net.op.push(self.update(param, gradient, |suffix| {
                let name = state.push_mut(format!("{param}_{suffix}")).clone();
                init.op.push(OperatorDef::new("ConstantFill", [param], [&name]));
                name
            }));
        }
        // A net that declares any input must declare them all.
        if !net.external_input.is_empty() {
            net.external_input.extend(state);
        }
    }

    fn update(
        &self,
        param: &str,
        gradient: &Gradient,
        mut zeros: impl FnMut(&str) -> String,
    ) -> OperatorDef {
        let (indices, grad) = match gradient {
            Gradient::Dense(grad) => (None, grad.as_str()),
            Gradient::Sparse { indices, values } => (Some(indices.as_str()), values.as_str()),
        };
        let typed = |dense, sparse| if indices.is_some() { sparse } else { dense };
        match self.rule {
            Rule::Sgd { momentum } => {
                let velocity = zeros("momentum");
                // Two parameters may share one gradient, so the step goes to a blob of its own.
                let step = format!("{param}_step");
                OperatorDef::new(
                    typed("MomentumSGDUpdate", "SparseMomentumSGDUpdate"),
                    [grad, &velocity, RATE, param].into_iter().chain(indices),
                    [&step, &velocity, param],
                )
                .with_arg("momentum", momentum)
            }
            Rule::Adam => {
                let moments = ["first_moment", "second_moment"].map(&mut zeros);
                let updated = [param, &moments[0], &moments[1]];
                let inputs = updated.into_iter().chain(indices).chain([grad, RATE, ITERATION]);
                OperatorDef::new(typed("Adam", "SparseAdam"), inputs, updated)
                    .with_arg("epsilon", 1e-8)
            }
        }
    }
}
