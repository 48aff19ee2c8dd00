//! Operators that are placed on a GPU. One that cannot run there runs on the CPU, through copies.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use doppio_blob::Blob;
use doppio_process::sync::Mutex;
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::{DType, Device, Tensor};

use crate::node::Label;
use crate::operator::Body;
use crate::wiring::{Source, Wiring};
use crate::{Io, OpContext, Operator, OperatorSchema};

/// Creates an operator whose device is not the host.
pub(crate) fn create(schema: &'static OperatorSchema, cx: &OpContext) -> Result<Body> {
    cx.device.check()?;
    let on_device = match (schema.create)(cx) {
        Ok(Body::Locked(operator)) => Some(operator),
        Err(error) if error.is::<NeedsHost>() => None,
        other => return other,
    };
    // Only its inputs can turn out not to suit an operator that could be created.
    let on_host = if on_device.is_none() || !cx.inputs.is_empty() {
        match (schema.create)(&OpContext { device: Device::Cpu, ..*cx })? {
            Body::Locked(operator) => Some(OnHost { operator, staged: Vec::new() }),
            waiting => return Ok(waiting),
        }
    } else {
        None
    };
    if on_device.is_none() {
        report_once(schema, cx.device);
    }
    let moved = vec![false; cx.outputs.len()];
    Ok(Body::Locked(Box::new(Offloaded { schema, on_device, on_host, moved })))
}

struct Offloaded {
    schema: &'static OperatorSchema,
    /// Dropped for good once it has needed the host.
    on_device: Option<Box<dyn Operator>>,
    on_host: Option<OnHost>,
    /// Which outputs the latest run made on the host.
    moved: Vec<bool>,
}

impl Operator for Offloaded {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        if let Some(operator) = &mut self.on_device {
            bring_back(io, self.schema.is_pure(), |output| self.moved[output])?;
            match operator.run(io) {
                Ok(()) if self.schema.places_outputs => return Ok(()),
                Ok(()) => return send_to_device(io, &mut self.moved),
                Err(error) if error.is::<NeedsHost>() && self.on_host.is_some() => {
                    self.on_device = None;
                    report_once(self.schema, io.device());
                }
                failure => return failure,
            }
        }
        let on_host = self.on_host.as_mut().expect("one of the two operators is always kept");
        let outcome = on_host.run(io, self.schema.is_pure());
        // Even after a failure, so that what is updated in place stays where it was.
        outcome.and(send_to_device(io, &mut self.moved))
    }
}

struct OnHost {
    operator: Box<dyn Operator>,
    /// A copy of each input tensor.
    staged: Vec<Blob>,
}

impl OnHost {
    fn run(&mut self, io: &mut Io, is_pure: bool) -> Result<()> {
        let wiring = io.wiring;
        let label = io.label;
        let mut inputs = wiring.inputs.clone();
        self.staged.resize_with(inputs.len(), Blob::default);
        for (index, (source, staged)) in inputs.iter_mut().zip(&mut self.staged).enumerate() {
            match (*source, io.peek_blob(index).downcast_ref::<Tensor>()) {
                (Source::Output(_), _) | (Source::Read(_), None) => {}
                (_, Some(tensor)) => {
                    staged.tensor_mut().copy_on(Device::Cpu, tensor)?;
                    *source = Source::Spare(index);
                }
                (_, None) => bail!("`{}` cannot be overwritten on a GPU", io.input_name(index)),
            }
        }
        bring_back(io, is_pure, |_| true)?;

        let wiring = Wiring { inputs, output_count: wiring.output_count, ..Wiring::default() };
        let label = Label { device: Device::Cpu, ..label.clone() };
        let reads = io.reads;
        let cx = io.cx;
        let mut writes: Vec<_> = io.all_output_blobs().map(Some).collect();
        let spares = &self.staged[..];
        let writes = &mut writes[..];
        self.operator.run(&mut Io {
            reads,
            spares,
            writes,
            wiring: &wiring,
            label: &label,
            cx,
            flops: 0,
        })
    }
}

/// Puts outputs on the host to be written there, with their contents if those may be read.
fn bring_back(io: &mut Io, is_pure: bool, wanted: impl Fn(usize) -> bool) -> Result<()> {
    for output in (0..io.output_count()).filter(|&output| wanted(output)) {
        let is_read = !is_pure || io.wiring.inputs.contains(&Source::Output(output));
        if let Some(tensor) = io.output_blob(output).downcast_mut::<Tensor>()
            && !tensor.device().is_host()
        {
            *tensor = if is_read { tensor.to_device(Device::Cpu)? } else { Tensor::default() };
        }
    }
    Ok(())
}

fn send_to_device(io: &mut Io, moved: &mut [bool]) -> Result<()> {
    for (output, moved) in moved.iter_mut().enumerate() {
        let name = io.output_name(output);
        let device = io.device();
        let tensor = io.output_blob(output).downcast_mut::<Tensor>();
        let tensor = tensor.filter(|made| made.device().is_host() && made.dtype() != DType::String);
        *moved = tensor.is_some();
        if let Some(tensor) = tensor {
            *tensor = tensor.to_device(device).with_context(|| format!("`{name}`"))?;
        }
    }
    Ok(())
}

fn report_once(schema: &OperatorSchema, device: Device) {
    static REPORTED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let name = schema.name();
    if REPORTED.lock().insert(name) {
        eprintln!("warning: `{name}` cannot run on {device}, so it runs on the CPU through copies");
    }
}
