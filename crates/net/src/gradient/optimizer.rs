//! Training: a backward pass, followed by the updates of the parameters.

use anyhow::Result;
use doppio_proto::{IntoArgument, NetDef};
use doppio_update_rules::{Parameter, UpdateRule};

use super::{BackwardPass, Gradient};

/// Turns a net that computes a loss into one that takes a training step each time it runs.
#[derive(Clone, Debug)]
pub struct Optimizer {
    rule: UpdateRule,
}

impl Optimizer {
    /// Stochastic gradient descent; `momentum` may be zero.
    pub fn sgd(learning_rate: f32, momentum: f32) -> Self {
        Self { rule: UpdateRule::sgd(learning_rate, momentum) }
    }

    /// Adam, with the usual decay rates of 0.9 and 0.999.
    pub fn adam(learning_rate: f32) -> Self {
        Self { rule: UpdateRule::adam(learning_rate) }
    }

    /// Sets an argument of the `LearningRate` operator, such as `policy`, `stepsize` or `gamma`.
    #[must_use]
    pub fn with_schedule_arg(mut self, name: &str, value: impl IntoArgument) -> Self {
        self.rule.set_schedule_arg(name, value);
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
        let parameters = gradients.into_iter().map(|(name, gradient)| match gradient {
            Gradient::Dense(gradient) => Parameter { name, gradient, indices: None },
            Gradient::Sparse { indices, values } => {
                Parameter { name, gradient: values, indices: Some(indices) }
            }
        });
        self.rule.add_updates(init, net, parameters);
    }
}
