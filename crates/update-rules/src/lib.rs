//! The operators that update parameters from their gradients, as definitions.
//!
//! This crate knows the names and arguments of Caffe2's optimizers, so that `doppio-net`, whose
//! `Optimizer` it serves, need not. It is internal, and may change in any release.
#![forbid(unsafe_code)]

use doppio_proto::tensor_proto::DataType;
use doppio_proto::{IntoArgument, NetDef, OperatorDef};

const ITERATION: &str = "optimizer_iteration";
const RATE: &str = "optimizer_rate";

/// A method of gradient descent, with the schedule of its learning rate.
#[derive(Clone, Debug)]
pub struct UpdateRule {
    method: Method,
    /// The `LearningRate` operator.
    schedule: OperatorDef,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Sgd { momentum: f32 },
    Adam,
}

/// The blobs of a parameter and of its gradient.
#[derive(Clone, Copy, Debug)]
pub struct Parameter<'a> {
    /// The parameter itself.
    pub name: &'a str,
    /// Its gradient, or some rows of that.
    pub gradient: &'a str,
    /// The numbers of those rows, if the gradient is sparse.
    pub indices: Option<&'a str>,
}

impl UpdateRule {
    /// Stochastic gradient descent; `momentum` may be zero.
    pub fn sgd(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Method::Sgd { momentum }, learning_rate)
    }

    /// Adam, with the usual decay rates of 0.9 and 0.999.
    pub fn adam(learning_rate: f32) -> Self {
        // Unlike the momentum operators, `Adam` adds its step.
        Self::new(Method::Adam, -learning_rate)
    }

    fn new(method: Method, rate: f32) -> Self {
        let schedule = OperatorDef::new("LearningRate", [ITERATION], [RATE]);
        Self { method, schedule: schedule.with_arg("base_lr", rate).with_arg("policy", "fixed") }
    }

    /// Sets an argument of the `LearningRate` operator.
    pub fn set_schedule_arg(&mut self, name: &str, value: impl IntoArgument) {
        self.schedule.set_arg(name, value);
    }

    /// Appends the updates of `parameters` to `net`, and the state that they need to `init`.
    pub fn add_updates<'a>(
        &self,
        init: &mut NetDef,
        net: &mut NetDef,
        parameters: impl IntoIterator<Item = Parameter<'a>>,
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
        for parameter in parameters {
            let param = parameter.name;
            net.op.push(self.update(parameter, |suffix| {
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

    fn update(&self, parameter: Parameter, mut zeros: impl FnMut(&str) -> String) -> OperatorDef {
        let Parameter { name: param, gradient: grad, indices } = parameter;
        let typed = |dense, sparse| if indices.is_some() { sparse } else { dense };
        match self.method {
            Method::Sgd { momentum } => {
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
            Method::Adam => {
                let moments = ["first_moment", "second_moment"].map(&mut zeros);
                let updated = [param, &moments[0], &moments[1]];
                let inputs = updated.into_iter().chain(indices).chain([grad, RATE, ITERATION]);
                OperatorDef::new(typed("Adam", "SparseAdam"), inputs, updated)
                    .with_arg("epsilon", 1e-8)
            }
        }
    }
}
