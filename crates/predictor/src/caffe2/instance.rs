//! One set of working buffers, with the net that is bound to them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_graph::Port;
use doppio_net::{Net, RunContext};
use doppio_ops::__private::copy_value;
use doppio_proto::NetDef;
use doppio_tensor::Device;
use doppio_workspace::Workspace;

use crate::InvalidInput;
use crate::caffe2::parent::Fallback;
use crate::caffe2::program::Program;
use crate::engine::{Engine, Instance, held_bytes};
use crate::interface::Interface;
use crate::replay::{Replay, Replayable, Site};

/// A model that runs as a net.
pub(crate) struct Model {
    pub(crate) interface: Interface,
    pub(crate) program: Program,
    pub(crate) fallback: Option<Fallback>,
    /// The inputs that runs check.
    pub(crate) declared: Vec<Port>,
    pub(crate) is_pure: bool,
    /// The GPU that it runs on, if a run there may be recorded.
    pub(crate) replays_on: Option<Device>,
}

impl Engine for Model {
    fn net(&self) -> &NetDef {
        &self.program.net
    }

    fn is_pure(&self) -> bool {
        self.is_pure
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Instance>> {
        Ok(Box::new(NetInstance::new(self)?))
    }
}

struct NetInstance {
    model: Arc<Model>,
    inputs: Vec<InputSlot>,
    /// Positions in `inputs`, in the order of their names.
    by_name: Vec<usize>,
    created: Created,
    runs_fallback: bool,
    replay: Replay,
}

struct InputSlot {
    name: String,
    blob: BlobHandle,
    declared: Option<Port>,
    required: bool,
    /// Whether its default is a real value, and no placeholder.
    optional: bool,
    /// Whether the net reads `blob`, rather than the default that it would hide.
    bound: bool,
    fed: bool,
}

/// A program's net, created in a child of the weights' workspace.
struct Created {
    workspace: Workspace,
    net: Net,
    /// The blobs that several names of `workspace` share.
    buffers: Workspace,
    outputs: Vec<BlobHandle>,
    /// The blobs to set before each run, as (value, blob).
    resets: Vec<(BlobHandle, BlobHandle)>,
}

impl NetInstance {
    fn new(model: Arc<Model>) -> Result<Self> {
        let Model { interface, program, declared, .. } = &*model;
        let required: HashSet<_> = interface.required.iter().collect();
        let slot = |(position, name): (usize, &String)| InputSlot {
            name: name.clone(),
            blob: BlobHandle::default(),
            declared: declared.iter().find(|port| port.name == *name).cloned(),
            required: required.contains(name),
            optional: position >= interface.inputs.len(),
            bound: required.contains(name),
            fed: false,
        };
        let names = interface.inputs.iter().chain(&interface.optional);
        let mut inputs = Vec::from_iter(names.enumerate().map(slot));
        let mut by_name = Vec::from_iter(0..inputs.len());
        by_name.sort_by_key(|&position| &inputs[position].name);
        let created = Created::new(program, &mut inputs)?;
        Ok(Self {
            model,
            inputs,
            by_name,
            created,
            runs_fallback: false,
            replay: Replay::default(),
        })
    }

    fn check_inputs(&self) -> Result<()> {
        for InputSlot { name, blob, declared, fed, required, .. } in &self.inputs {
            let all = &self.model.interface.inputs;
            ensure!(*fed || !required, "input `{name}` is missing; the model takes {all:?}");
            if let Some(port) = declared.as_ref().filter(|_| *fed) {
                port.check_input(&blob.read())?;
            }
        }
        Ok(())
    }

    /// Creates the net again if other defaults are replaced than last time, or if a parent's weights
    /// have changed. Both are rare.
    fn bind(&mut self) -> Result<()> {
        let model = &self.model;
        let fallback = model.fallback.as_ref().filter(|fallback| fallback.is_needed());
        let is_current = self.runs_fallback == fallback.is_some()
            && self.inputs.iter().all(|input| input.fed == input.bound);
        if !is_current {
            self.inputs.iter_mut().for_each(|input| input.bound = input.fed);
            let program = fallback.map_or(&model.program, |fallback| &fallback.program);
            self.created = Created::new(program, &mut self.inputs)?;
            self.runs_fallback = fallback.is_some();
            self.replay = Replay::default();
        }
        Ok(())
    }
}

impl Instance for NetInstance {
    fn feed(&mut self, name: &str) -> Option<BlobHandle> {
        let found = self.by_name.binary_search_by_key(&name, |&at| &self.inputs[at].name).ok()?;
        let input = &mut self.inputs[self.by_name[found]];
        input.fed = true;
        Some(input.blob.clone())
    }

    fn forget_inputs(&mut self) {
        self.inputs.iter_mut().for_each(|input| input.fed = false);
    }

    fn outputs(&self) -> &[BlobHandle] {
        &self.created.outputs
    }

    fn prepare(&mut self) -> Result<RunContext> {
        self.check_inputs().map_err(InvalidInput::because)?;
        self.bind()?;
        Ok(RunContext::new(&self.created.workspace))
    }

    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let mut run = Run { created: &self.created, inputs: &self.inputs };
        let outcome = match self.model.replays_on {
            Some(device) => self.replay.run(device, &mut run, cx),
            None => run.run(cx).map(drop),
        };
        match self.inputs.iter().find(|input| !input.fed && !input.optional) {
            Some(InputSlot { name, .. }) => outcome
                .with_context(|| format!("input `{name}` was not fed, and has only a placeholder")),
            None => outcome,
        }
    }

    fn held_bytes(&mut self) -> usize {
        let of_workspace = |workspace: &Workspace| {
            let names = workspace.local_blob_names();
            let blobs = names.iter().filter_map(|name| workspace.find_blob(name));
            blobs.map(|blob| held_bytes(&blob.read())).sum::<usize>()
        };
        of_workspace(&self.created.workspace) + of_workspace(&self.created.buffers)
    }
}

struct Run<'a> {
    created: &'a Created,
    inputs: &'a [InputSlot],
}

impl Replayable for Run<'_> {
    fn input_sites(&self) -> Option<Vec<Site>> {
        let fed = self.inputs.iter().filter(|input| input.fed);
        fed.map(|input| Site::of(&input.blob.read())).collect()
    }

    fn output_sites(&self) -> Vec<Option<Site>> {
        self.created.outputs.iter().map(|output| Site::of(&output.read())).collect()
    }

    fn run(&mut self, cx: &RunContext) -> Result<bool> {
        for (value, blob) in &self.created.resets {
            copy_value(&value.read(), &mut blob.write())?;
        }
        self.created.net.run(cx).map(|()| true)
    }
}

impl Created {
    fn new(program: &Program, inputs: &mut [InputSlot]) -> Result<Self> {
        let workspace = program.weights.child();
        let buffers = Workspace::new();
        program.buffers.iter().for_each(|(_, buffer)| _ = buffers.create_blob(buffer));
        workspace.forward_blobs(&buffers, &program.buffers)?;
        program.private.iter().for_each(|name| _ = workspace.create_local_blob(name));

        let mut bound = HashSet::new();
        for input in inputs {
            if input.bound {
                let blob = workspace.create_local_blob(&input.name);
                *blob.write() = std::mem::take(&mut *input.blob.write());
                input.blob = blob;
                bound.insert(&input.name);
            } else {
                // An input that the net writes on some paths may have no default at all.
                workspace.create_blob(&input.name);
            }
        }

        let mut def = Cow::Borrowed(&program.net);
        let preparations = program.preparations.iter();
        let needed =
            preparations.filter(|step| bound.contains(&step.input) || !step.is_done_for_default);
        let ops = Vec::from_iter(needed.flat_map(|step| step.ops.iter().cloned()));
        if !ops.is_empty() {
            ops.iter()
                .flat_map(|op| &op.output)
                .for_each(|name| _ = workspace.create_local_blob(name));
            def.to_mut().op.splice(0..0, ops);
        }

        let reset = |name: &String| {
            (program.weights.find_blob(name).unwrap_or_default(), workspace.create_local_blob(name))
        };
        let resets =
            program.resets.iter().filter(|name| !bound.contains(name)).map(reset).collect();
        let net = Net::new(&workspace, &def)?;
        let outputs =
            program.outputs.iter().map(|name| workspace.blob(name)).collect::<Result<_>>()?;
        Ok(Self { workspace, net, buffers, outputs, resets })
    }
}
