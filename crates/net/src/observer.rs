//! Watching a run. Without observers, no clock is read and nothing is counted.

use std::ops::Range;
use std::time::Instant;

use doppio_tensor::Device;

use crate::node::Label;

/// Is told what a run does, on the thread that did it, with no blob locked.
///
/// Attach one with [`RunContext::with_observer`](crate::RunContext::with_observer) or
/// [`Net::attach_observer`](crate::Net::attach_observer). It also sees nested nets.
pub trait Observer: Send + Sync {
    /// A net ran successfully.
    fn net_finished(&self, name: &str, span: Range<Instant>) {
        let _ = (name, span);
    }

    /// An operator ran successfully.
    fn operator_finished(&self, event: &OperatorEvent) {
        let _ = event;
    }

    /// An operator was blocked; `reason` says on what, as in ``dequeue from `q` ``.
    fn waited(&self, reason: &str, span: Range<Instant>) {
        let _ = (reason, span);
    }
}

/// One run of an operator.
#[derive(Debug)]
pub struct OperatorEvent<'a> {
    pub(crate) label: &'a Label,
    pub(crate) span: Range<Instant>,
    pub(crate) flops: u64,
    pub(crate) bytes: u64,
}

impl OperatorEvent<'_> {
    /// Its position in its net.
    pub fn position(&self) -> usize {
        self.label.position
    }

    /// Its registered type.
    pub fn op_type(&self) -> &str {
        &self.label.op_type
    }

    /// Its name, or else its first output's.
    pub fn name(&self) -> &str {
        self.label
            .outputs
            .first()
            .filter(|_| self.label.name.is_empty())
            .unwrap_or(&self.label.name)
    }

    /// When it started and ended.
    pub fn span(&self) -> Range<Instant> {
        self.span.clone()
    }

    /// The floating-point operations that it reported.
    pub fn flops(&self) -> u64 {
        self.flops
    }

    /// The size of its input and output tensors together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// What observers call a step that runs outside any net.
#[derive(Debug)]
pub struct StepLabel(Label);

impl StepLabel {
    /// The label of the step at `position`, on the CPU.
    pub fn new(position: usize, op_type: &str, name: &str) -> Self {
        Self(Label {
            position,
            op_type: op_type.to_owned(),
            name: name.to_owned(),
            inputs: Default::default(),
            outputs: Vec::new(),
            device: Device::Cpu,
        })
    }

    /// The label for a run on the CPU of a step that was meant for a GPU.
    #[must_use]
    pub fn fallen_back(&self) -> Self {
        Self(Label { op_type: format!("{} (on the CPU)", self.0.op_type), ..self.0.clone() })
    }

    /// One run of the step.
    pub fn event(&self, span: Range<Instant>, flops: u64, bytes: u64) -> OperatorEvent<'_> {
        OperatorEvent { label: &self.0, span, flops, bytes }
    }
}
