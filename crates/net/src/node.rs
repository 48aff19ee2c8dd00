//! One created operator: its blobs resolved, its locks ordered, its failures explained.
//!
//! A run takes all of the operator's blob locks in the order that its `Wiring` worked out, which
//! rules out deadlock. The guards sit on the stack, in arrays of a few fixed sizes, so a warm run
//! allocates nothing. If an output is also an input and the operator cannot update it in place, the
//! old contents move to a spare blob and are read from there. After a failure they move back.

use std::fmt;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use doppio_blob::{Blob, BlobHandle, BlobRead, BlobWrite};
use doppio_proto::{DeviceOption, OperatorDef};
use doppio_tensor::Device;
use doppio_workspace::Workspace;
use smallvec::SmallVec;

use crate::op_context::device_of;
use crate::operator::Body;
use crate::panics::catching_panics;
use crate::wiring::Wiring;
use crate::{Cancelled, Io, OpContext, Operator, OperatorEvent, RunContext, find_operator};

pub(crate) struct Node {
    body: Body,
    wiring: Wiring,
    spares: Vec<Blob>,
    /// Blobs to empty once it has run.
    pub(crate) frees: Vec<BlobHandle>,
    pub(crate) label: Label,
}

/// All that is kept of a definition, whose arguments may be large.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub(crate) position: usize,
    pub(crate) op_type: String,
    pub(crate) name: String,
    pub(crate) inputs: SmallVec<[Box<str>; 3]>,
    pub(crate) outputs: Vec<String>,
    pub(crate) device: Device,
}

/// The work that an operator did, counted only for observers.
#[derive(Default)]
struct Cost {
    flops: u64,
    bytes: u64,
}

impl Node {
    /// Creates the operator at `position` of a net whose device option is `inherited`, and which
    /// goes on with the operators `later`.
    pub(crate) fn new(
        workspace: &Workspace,
        def: &OperatorDef,
        position: usize,
        inherited: Option<&DeviceOption>,
        later: &[OperatorDef],
    ) -> Result<Self> {
        let mut label = Label {
            position,
            op_type: def.r#type().to_owned(),
            name: def.name().to_owned(),
            inputs: def.input.iter().map(|name| name.as_str().into()).collect(),
            outputs: def.output.clone(),
            device: Device::Cpu,
        };
        let create = || {
            let schema = find_operator(def.r#type())?;
            schema.check(def)?;
            let device_option = def.device_option.as_ref().or(inherited);
            let device = device_of(device_option)?;
            let inputs =
                def.input.iter().map(|name| workspace.blob(name)).collect::<Result<Vec<_>>>()?;
            let outputs: Vec<_> =
                def.output.iter().map(|name| workspace.create_blob(name)).collect();
            let cx = OpContext {
                def,
                device_option,
                device,
                workspace,
                inputs: &inputs,
                outputs: &outputs,
                later,
            };
            let body = if device.is_host() {
                (schema.create)(&cx)?
            } else {
                crate::offload::create(schema, &cx)?
            };
            Ok((body, Wiring::new(&inputs, &outputs, &schema.in_place), device))
        };
        let (body, wiring, device) = catching_panics(create)
            .inspect_err(|_| workspace.set_last_failed_operator(position))
            .with_context(|| label.to_string())?;
        label.device = device;
        let spares = wiring.swapped.iter().map(|_| Blob::default()).collect();
        Ok(Self { body, wiring, spares, frees: Vec::new(), label })
    }

    /// Whether it may block, or run a net that does.
    pub(crate) fn may_wait(&self) -> bool {
        matches!(self.body, Body::Unlocked(_))
    }

    /// Each of its blobs once, and whether it writes that one.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = (BlobHandle, bool)> {
        self.wiring.locks.iter().map(|(blob, output)| (blob.clone(), output.is_some()))
    }

    /// Unless it may wait, the caller makes forks wait until this returns.
    #[inline]
    pub(crate) fn run(&mut self, cx: &RunContext) -> Result<()> {
        if cx.is_observed() { self.run_observed(cx) } else { self.run_body(cx, None) }
    }

    #[inline(never)]
    fn run_observed(&mut self, cx: &RunContext) -> Result<()> {
        let start = Instant::now();
        let mut cost = Cost::default();
        self.run_body(cx, Some(&mut cost))?;
        let Cost { flops, bytes } = cost;
        let event = OperatorEvent { label: &self.label, span: start..Instant::now(), flops, bytes };
        cx.observers().for_each(|observer| observer.operator_finished(&event));
        Ok(())
    }

    /// The cost is no part of the result, which then fits in a register.
    #[inline]
    fn run_body(&mut self, cx: &RunContext, cost: Option<&mut Cost>) -> Result<()> {
        let Self { body, wiring, spares, label, .. } = self;
        let outcome = match body {
            Body::Locked(operator) => {
                Call { operator: &mut **operator, wiring, spares, label, cx, cost }.run()
            }
            Body::Unlocked(operator) => catching_panics(|| operator.run(cx))
                .map_err(|error| error.context(label.to_string())),
        };
        outcome.inspect_err(|error| self.recover(cx, error))?;
        self.frees.iter().for_each(|blob| blob.write().clear());
        Ok(())
    }

    /// Records a failure, and gives back the inputs that were moved aside.
    #[cold]
    fn recover(&mut self, cx: &RunContext, error: &Error) {
        if !error.is::<Cancelled>() {
            cx.workspace().set_last_failed_operator(self.label.position);
        }
        if self.may_wait() {
            return;
        }
        for (blob, output) in &self.wiring.locks {
            if let Some(Ok(spare)) = output.map(|output| self.wiring.swapped.binary_search(&output))
            {
                std::mem::swap(&mut *blob.write(), &mut self.spares[spare]);
            }
        }
    }
}

/// One run of an operator whose blobs are locked for it.
struct Call<'a> {
    operator: &'a mut dyn Operator,
    wiring: &'a Wiring,
    spares: &'a mut [Blob],
    label: &'a Label,
    cx: &'a RunContext,
    cost: Option<&'a mut Cost>,
}

impl Call<'_> {
    #[inline(always)]
    fn run(self) -> Result<()> {
        match (self.wiring.inputs.len(), self.wiring.output_count) {
            (..=3, ..=1) => self.with_locks_on_stack::<3, 1>(),
            (..=32, ..=8) => self.with_many_locks_on_stack(),
            _ => self.with_locks_on_heap(),
        }
    }

    #[inline]
    fn with_locks_on_stack<const READS: usize, const WRITES: usize>(self) -> Result<()> {
        let mut reads = [const { None }; READS];
        let mut writes = [const { None }; WRITES];
        self.wiring.lock(&mut reads, &mut writes);
        self.with(&reads, &mut writes.each_mut().map(Option::as_deref_mut))
    }

    #[inline(never)] // Its large frame would slow the usual case.
    fn with_many_locks_on_stack(self) -> Result<()> {
        self.with_locks_on_stack::<32, 8>()
    }

    #[cold]
    fn with_locks_on_heap(self) -> Result<()> {
        let mut reads: Vec<_> = self.wiring.inputs.iter().map(|_| None).collect();
        let mut writes: Vec<Option<BlobWrite>> =
            (0..self.wiring.output_count).map(|_| None).collect();
        self.wiring.lock(&mut reads, &mut writes);
        self.with(&reads, &mut Vec::from_iter(writes.iter_mut().map(Option::as_deref_mut)))
    }

    #[inline(always)]
    fn with<'a>(
        self,
        reads: &'a [Option<BlobRead<'a>>],
        writes: &'a mut [Option<&'a mut Blob>],
    ) -> Result<()>
    where
        Self: 'a,
    {
        let Self { operator, wiring, spares, label, cx, cost } = self;
        for (spare, &output) in wiring.swapped.iter().enumerate() {
            std::mem::swap(
                *writes[output].as_mut().expect("outputs are locked"),
                &mut spares[spare],
            );
        }
        let mut io = Io { reads, spares, writes, wiring, label, cx, flops: 0 };
        catching_panics(|| operator.run(&mut io)).map_err(|error| explain(&io, error))?;
        if let Some(cost) = cost {
            *cost = Cost { flops: io.flops, bytes: io.bytes() };
        }
        Ok(())
    }
}

/// Says what a failed operator was reading.
#[cold]
fn explain(io: &Io, error: Error) -> Error {
    const SHOWN: usize = 8;
    let described = |index| format!("`{}` {}", io.input_name(index), io.peek_blob(index));
    let mut inputs: Vec<_> = (0..io.input_count().min(SHOWN)).map(described).collect();
    inputs.extend((io.input_count() > SHOWN).then(|| "...".to_owned()));
    error.context(if inputs.is_empty() {
        io.label.to_string()
    } else {
        format!("{} on {}", io.label, inputs.join(", "))
    })
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operator {} ({}", self.position, self.op_type)?;
        if !self.name.is_empty() {
            write!(f, " `{}`", self.name)?;
        }
        match self.outputs.first() {
            Some(output) => write!(f, ", writing `{output}`)"),
            None => f.write_str(")"),
        }
    }
}
