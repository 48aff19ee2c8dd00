//! One caller's use of a predictor.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{Net, RunContext};
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use crate::Predictor;
use crate::interface::read_before_written;

/// Exclusive use of one set of a [`Predictor`]'s working buffers, which return to it on drop.
///
/// Inputs must be fed again for each run, since the net may overwrite them.
///
/// ```
/// # use doppio_cpu_backend as _;
/// # use doppio_predictor::Predictor;
/// # use doppio_proto::{NetDef, OperatorDef};
/// # use doppio_tensor::Tensor;
/// let net = NetDef::new("net").with_op(OperatorDef::new("Negative", ["x"], ["y"]));
/// let predictor = Predictor::new(NetDef::default(), net)?;
/// let mut session = predictor.session()?;
/// for x in [1.0f32, 2.0] {
///     session.input_blob("x")?.write().tensor_mut().assign(&[1], &[x])?;
///     session.run()?;
///     assert_eq!(session.output_blobs()[0].read().tensor()?.data::<f32>()?, [-x]);
/// }
/// # anyhow::Ok(())
/// ```
pub struct Session<'a> {
    predictor: &'a Predictor,
    /// Taken only by `drop`.
    instance: Option<Instance>,
}

/// The net, created in a child of the weights' workspace.
pub(crate) struct Instance {
    workspace: Workspace,
    net: Net,
    inputs: Vec<InputSlot>,
    /// Positions in `inputs`, in the order of their names.
    by_name: Vec<usize>,
    outputs: Vec<BlobHandle>,
}

struct InputSlot {
    name: String,
    blob: BlobHandle,
    required: bool,
    /// Whether its default is a real value, and no placeholder.
    optional: bool,
    /// Whether the net reads `blob`, rather than the default that it would hide.
    bound: bool,
    fed: bool,
}

impl Instance {
    pub(crate) fn new(predictor: &Predictor) -> Result<Self> {
        let interface = &predictor.interface;
        let required: HashSet<_> = interface.required.iter().collect();
        let slot = |(position, name): (usize, &String)| {
            let required = required.contains(name);
            InputSlot {
                name: name.clone(),
                blob: BlobHandle::default(),
                required,
                optional: position >= interface.inputs.len(),
                bound: required,
                fed: false,
            }
        };
        let mut inputs: Vec<_> =
            interface.inputs.iter().chain(&interface.optional).enumerate().map(slot).collect();
        let mut by_name = Vec::from_iter(0..inputs.len());
        by_name.sort_by_key(|&position| &inputs[position].name);
        let (workspace, net, outputs) = build(predictor, &mut inputs)?;
        Ok(Self { workspace, net, inputs, by_name, outputs })
    }

    fn find_input(&mut self, name: &str) -> Option<&mut InputSlot> {
        let found = self.by_name.binary_search_by_key(&name, |&at| &self.inputs[at].name).ok()?;
        Some(&mut self.inputs[self.by_name[found]])
    }

    /// Creates the net again if other defaults are replaced than last time, which is rare.
    fn bind_what_is_fed(&mut self, predictor: &Predictor) -> Result<()> {
        if self.inputs.iter().any(|input| input.fed != input.bound) {
            self.inputs.iter_mut().for_each(|input| input.bound = input.fed);
            (self.workspace, self.net, self.outputs) = build(predictor, &mut self.inputs)?;
        }
        Ok(())
    }
}

fn build(
    predictor: &Predictor,
    inputs: &mut [InputSlot],
) -> Result<(Workspace, Net, Vec<BlobHandle>)> {
    let (program, workspace) = (&predictor.program, predictor.weights.child());
    for input in inputs.iter_mut().filter(|input| input.bound) {
        let blob = workspace.create_local_blob(&input.name);
        *blob.write() = std::mem::take(&mut *input.blob.write());
        input.blob = blob;
    }

    let buffers = Workspace::new();
    for (_, buffer) in &program.buffers {
        buffers.create_blob(buffer);
    }
    workspace.forward_blobs(&buffers, &program.buffers)?;

    // Results are private even if the init net made a blob of that name. State is not: a blob that
    // is read before it is written stays shared, and carries over from run to run.
    let planned = program.buffers.iter().map(|(name, _)| name);
    let settled: HashSet<_> =
        read_before_written(&program.net, &[]).into_iter().chain(planned).collect();
    for name in
        program.net.op.iter().flat_map(|op| &op.output).filter(|name| !settled.contains(name))
    {
        workspace.create_local_blob(name);
    }

    let net = Net::new(&workspace, &program.net)?;
    let outputs = program.outputs.iter().map(|name| workspace.blob(name)).collect::<Result<_>>()?;
    Ok((workspace, net, outputs))
}

impl<'a> Session<'a> {
    pub(crate) fn new(predictor: &'a Predictor, mut instance: Instance) -> Self {
        instance.inputs.iter_mut().for_each(|input| input.fed = false);
        Self { predictor, instance: Some(instance) }
    }

    fn instance(&mut self) -> &mut Instance {
        self.instance.as_mut().expect("only `drop` takes the instance")
    }

    /// The blob to write an input into, for the next run only. It holds memory worth reusing.
    pub fn input_blob(&mut self, name: &str) -> Result<BlobHandle> {
        let interface = &self.predictor.interface;
        let is_in = |names: &[String]| names.iter().any(|known| known == name);
        if let Some(input) = self.instance().find_input(name) {
            input.fed = true;
            Ok(input.blob.clone())
        } else if is_in(&interface.ignored) {
            Ok(BlobHandle::default())
        } else if is_in(&interface.weights) {
            bail!("`{name}` is a weight; to feed it, load the model without optimisation")
        } else {
            bail!("the model has no input `{name}`; its inputs are {:?}", interface.inputs)
        }
    }

    /// Copies a tensor into an input.
    pub fn feed(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let device = self.predictor.device;
        self.input_blob(name)?
            .write()
            .tensor_mut()
            .copy_on(device, tensor)
            .with_context(|| format!("input `{name}`"))
    }

    /// Runs the net.
    pub fn run(&mut self) -> Result<()> {
        self.run_with(|cx| cx)
    }

    /// Runs the net, with whatever cancellation token and observers `configure` adds.
    pub fn run_with(&mut self, configure: impl FnOnce(RunContext) -> RunContext) -> Result<()> {
        let predictor = self.predictor;
        let instance = self.instance();
        for input in &instance.inputs {
            let all = predictor.inputs();
            ensure!(
                input.fed || !input.required,
                "input `{}` is missing; the model takes {all:?}",
                input.name
            );
        }
        instance.bind_what_is_fed(predictor)?;
        let outcome = instance.net.run(&configure(RunContext::new(&instance.workspace)));
        let unfed = instance.inputs.iter().find(|input| !input.fed && !input.optional);
        let outcome = match unfed {
            Some(input) => outcome.with_context(|| {
                format!("input `{}` was not fed, and has only a placeholder", input.name)
            }),
            None => outcome,
        };
        instance.inputs.iter_mut().for_each(|input| input.fed = false);
        outcome
    }

    /// The blobs that hold the outputs, in order, until the next run or the end of the session.
    pub fn output_blobs(&self) -> &[BlobHandle] {
        self.instance.as_ref().map_or(&[], |instance| &instance.outputs)
    }

    /// Copies of the outputs, on the CPU.
    pub fn outputs(&self) -> Result<Vec<Tensor>> {
        let copy = |(blob, name): (&BlobHandle, _)| {
            blob.read()
                .tensor()
                .and_then(|tensor| tensor.to_device(Device::Cpu))
                .with_context(|| format!("output `{name}`"))
        };
        self.output_blobs().iter().zip(self.predictor.outputs()).map(copy).collect()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.predictor.idle.lock().extend(self.instance.take());
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.predictor).finish()
    }
}
