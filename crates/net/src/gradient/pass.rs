//! The backward pass of a whole net.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use doppio_proto::OperatorDef;

use super::Gradient;
use super::maker::{Made, differentiate};
use super::sweep::sweep;

/// The operators that compute a net's gradients, with Caffe2's types and blob names.
#[derive(Clone, Debug)]
pub struct BackwardPass {
    pub(super) targets: Vec<String>,
    pub(super) ops: Vec<OperatorDef>,
    pub(super) gradients: BTreeMap<String, Gradient>,
    pub(super) lost: BTreeMap<String, String>,
}

impl BackwardPass {
    /// Differentiates the sum of all elements of `loss` with respect to every blob that it depends on.
    ///
    /// # Errors
    /// If an operator on the way has no gradient, or needs a value that `forward` overwrites.
    pub fn of_loss(forward: &[OperatorDef], loss: &str) -> Result<Self> {
        let is_written = forward.iter().any(|op| op.output.iter().any(|output| output == loss));
        ensure!(is_written, "no operator writes the loss `{loss}`");
        Self::new(forward, &[(loss, None)])
    }

    /// Propagates the given gradients of `targets`, where `None` stands for ones.
    ///
    /// # Errors
    /// As [`of_loss`](Self::of_loss).
    pub fn new(forward: &[OperatorDef], targets: &[(&str, Option<Gradient>)]) -> Result<Self> {
        Self::with_maker(forward, targets, differentiate)
    }

    /// Like [`new`](Self::new), for the Python bindings, whose users may bring makers of their own.
    #[doc(hidden)]
    pub fn with_maker(
        forward: &[OperatorDef],
        targets: &[(&str, Option<Gradient>)],
        maker: impl FnMut(&OperatorDef, &[Option<Gradient>]) -> Result<Made>,
    ) -> Result<Self> {
        sweep(forward, targets, maker)
    }

    /// The operators to run after the forward ones.
    pub fn ops(&self) -> &[OperatorDef] {
        &self.ops
    }

    /// The gradient of `blob`, or of its earliest value if it is written in place.
    ///
    /// # Errors
    /// If no target depends on `blob`, or its gradient is [`lost`](Self::lost).
    pub fn gradient(&self, blob: &str) -> Result<&Gradient> {
        self.gradients.get(blob).with_context(|| match self.lost.get(blob) {
            Some(message) => message.clone(),
            None => format!("`{}` does not depend on `{blob}`", self.targets.join("` + `")),
        })
    }

    /// Every blob that has a gradient, by name.
    pub fn gradients(&self) -> impl Iterator<Item = (&str, &Gradient)> {
        self.gradients.iter().map(|(blob, gradient)| (blob.as_str(), gradient))
    }

    /// Every blob that lacks a gradient because an operator on the way overwrites a value which that
    /// gradient needs, with an error message for whoever asks for it.
    pub fn lost(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lost.iter().map(|(blob, message)| (blob.as_str(), message.as_str()))
    }
}
