//! Builders for the messages.

use anyhow::Result;

use crate::{
    Argument, BlobProto, DeviceOption, DeviceTypeProto, ExecutionStep, FromArgument, IntoArgument,
    NetDef, OperatorDef, PlanDef, QTensorProto, TensorProto, TensorProtos,
};

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

macro_rules! argument_methods {
    () => {
        /// Sets an argument, as [`set_arg`](Self::set_arg) does.
        #[must_use]
        pub fn with_arg(mut self, name: &str, value: impl IntoArgument) -> Self {
            self.set_arg(name, value);
            self
        }

        /// Sets an argument, replacing any of the same name.
        pub fn set_arg(&mut self, name: &str, value: impl IntoArgument) {
            replace_argument(&mut self.arg, Argument::new(name, value));
        }

        /// The argument of this name, as it is stored.
        pub fn find_arg(&self, name: &str) -> Option<&Argument> {
            self.arg.iter().find(|argument| argument.name() == name)
        }

        /// The value of an argument, or `None` if it is absent.
        ///
        /// # Errors
        /// If the argument has another type, or does not fit in `T`.
        pub fn get_arg<T: FromArgument>(&self, name: &str) -> Result<Option<T>> {
            self.find_arg(name).map(T::from_argument).transpose()
        }

        /// Sets the name.
        #[must_use]
        pub fn with_name(mut self, name: impl Into<String>) -> Self {
            self.name = Some(name.into());
            self
        }

        /// Sets the device to run on.
        #[must_use]
        pub fn with_device(mut self, device: DeviceOption) -> Self {
            self.device_option = Some(device);
            self
        }
    };
}

fn replace_argument(arguments: &mut Vec<Argument>, new: Argument) {
    let position = arguments.iter().position(|old| old.name == new.name);
    arguments.retain(|old| old.name != new.name);
    arguments.insert(position.unwrap_or(arguments.len()), new);
}

impl OperatorDef {
    /// An operator of a registered type that reads `inputs` and writes `outputs`.
    ///
    /// An empty list is spelled [`NO_BLOBS`](Self::NO_BLOBS).
    pub fn new(
        op_type: impl Into<String>,
        inputs: impl IntoIterator<Item = impl AsRef<str>>,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        Self {
            r#type: Some(op_type.into()),
            input: owned(inputs),
            output: owned(outputs),
            ..Self::default()
        }
    }

    /// Names the implementations to prefer, separated by commas.
    #[must_use]
    pub fn with_engine(mut self, engine: impl Into<String>) -> Self {
        self.engine = Some(engine.into());
        self
    }

    /// An empty list of inputs or outputs.
    pub const NO_BLOBS: [&'static str; 0] = [];

    argument_methods!();

    /// The nets in its arguments, without those that are nested in them in turn.
    #[doc(hidden)]
    pub fn nested_nets(&self) -> impl DoubleEndedIterator<Item = &NetDef> {
        self.arg.iter().flat_map(|argument| argument.n.iter().chain(&argument.nets))
    }

    /// Like [`nested_nets`](Self::nested_nets), for writing.
    #[doc(hidden)]
    pub fn nested_nets_mut(&mut self) -> impl Iterator<Item = &mut NetDef> {
        self.arg.iter_mut().flat_map(|argument| argument.n.iter_mut().chain(&mut argument.nets))
    }
}

impl NetDef {
    /// A net without operators.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Appends an operator.
    #[must_use]
    pub fn with_op(mut self, op: OperatorDef) -> Self {
        self.op.push(op);
        self
    }

    /// Appends operators.
    #[must_use]
    pub fn with_ops(mut self, ops: impl IntoIterator<Item = OperatorDef>) -> Self {
        self.op.extend(ops);
        self
    }

    /// Appends external inputs.
    #[must_use]
    pub fn with_inputs(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.external_input.extend(owned(names));
        self
    }

    /// Appends external outputs.
    #[must_use]
    pub fn with_outputs(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.external_output.extend(owned(names));
        self
    }

    /// Chooses the executor, such as `simple` or `dag`.
    #[must_use]
    pub fn with_type(mut self, net_type: impl Into<String>) -> Self {
        self.r#type = Some(net_type.into());
        self
    }

    argument_methods!();

    /// Every operator in order, each followed by those of the nets in its arguments.
    pub fn all_ops(&self) -> impl Iterator<Item = &OperatorDef> {
        let mut pending = vec![self.op.iter()];
        std::iter::from_fn(move || {
            loop {
                let Some(op) = pending.last_mut()?.next() else {
                    pending.pop();
                    continue;
                };
                pending.extend(op.nested_nets().rev().map(|net| net.op.iter()));
                return Some(op);
            }
        })
    }
}

impl PlanDef {
    /// A plan without nets or steps.
    ///
    /// ```
    /// use doppio_proto::{ExecutionStep, NetDef, OperatorDef, PlanDef};
    ///
    /// let net = NetDef::new("count").with_op(OperatorDef::new("Iter", ["n"], ["n"]));
    /// let step = ExecutionStep::new("loop").with_nets(["count"]).with_iterations(10);
    /// let plan = PlanDef::new("plan").with_net(net).with_step(step);
    /// assert_eq!(plan.execution_step[0].num_iter(), 10);
    /// ```
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Adds a net that steps can name.
    #[must_use]
    pub fn with_net(mut self, net: NetDef) -> Self {
        self.network.push(net);
        self
    }

    /// Adds nets that steps can name.
    #[must_use]
    pub fn with_nets(mut self, nets: impl IntoIterator<Item = NetDef>) -> Self {
        self.network.extend(nets);
        self
    }

    /// Appends top-level steps.
    #[must_use]
    pub fn with_steps(mut self, steps: impl IntoIterator<Item = ExecutionStep>) -> Self {
        self.execution_step.extend(steps);
        self
    }

    /// Appends a top-level step.
    #[must_use]
    pub fn with_step(mut self, step: ExecutionStep) -> Self {
        self.execution_step.push(step);
        self
    }
}

impl ExecutionStep {
    /// A step that does nothing yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Appends nets to run, by name.
    #[must_use]
    pub fn with_nets(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.network.extend(owned(names));
        self
    }

    /// Appends a substep.
    #[must_use]
    pub fn with_substep(mut self, step: ExecutionStep) -> Self {
        self.substep.push(step);
        self
    }

    /// Appends substeps.
    #[must_use]
    pub fn with_substeps(mut self, steps: impl IntoIterator<Item = ExecutionStep>) -> Self {
        self.substep.extend(steps);
        self
    }

    /// Runs the step this many times.
    #[must_use]
    pub fn with_iterations(mut self, iterations: i64) -> Self {
        self.num_iter = Some(iterations);
        self
    }

    /// Repeats the step until this blob is true.
    #[must_use]
    pub fn with_stop_blob(mut self, blob: impl Into<String>) -> Self {
        self.should_stop_blob = Some(blob.into());
        self
    }

    /// Whether a step with a stop blob runs one iteration at most.
    #[must_use]
    pub fn with_only_once(mut self, only_once: bool) -> Self {
        self.only_once = Some(only_once);
        self
    }

    /// Runs this many copies of the substeps at once.
    #[must_use]
    pub fn with_instances(mut self, instances: i32) -> Self {
        self.num_concurrent_instances = Some(instances);
        self
    }

    /// Whether the step runs in a fresh child workspace.
    #[must_use]
    pub fn with_own_workspace(mut self, own: bool) -> Self {
        self.create_workspace = Some(own);
        self
    }

    /// Runs the step in the background of its parent, at this interval.
    #[must_use]
    pub fn with_run_every_ms(mut self, milliseconds: i64) -> Self {
        self.run_every_ms = Some(milliseconds);
        self
    }

    /// Runs a net in the background at this interval, and once more at the end.
    #[must_use]
    pub fn with_report_net(mut self, net: impl Into<String>, seconds: i32) -> Self {
        (self.report_net, self.report_interval) = (Some(net.into()), Some(seconds));
        self
    }

    /// Runs each substep on a thread of its own.
    #[must_use]
    pub fn concurrent(mut self) -> Self {
        self.concurrent_substeps = Some(true);
        self
    }
}

impl DeviceOption {
    /// The CUDA device with this number. The default is the CPU.
    pub fn cuda(number: u16) -> Self {
        let device_type = Some(DeviceTypeProto::ProtoCuda.into());
        Self { device_type, device_id: Some(number.into()), ..Self::default() }
    }

    /// Seeds the random numbers of the operators that run here.
    #[must_use]
    pub fn with_random_seed(mut self, seed: u32) -> Self {
        self.random_seed = Some(seed);
        self
    }
}

impl BlobProto {
    /// A stored value that is not a tensor, in a form that its kind defines.
    pub fn from_content(content: impl Into<Vec<u8>>) -> Self {
        Self { content: Some(content.into()), ..Self::default() }
    }
}

impl From<TensorProto> for BlobProto {
    fn from(tensor: TensorProto) -> Self {
        Self { tensor: Some(tensor), ..Self::default() }
    }
}

impl From<QTensorProto> for BlobProto {
    fn from(tensor: QTensorProto) -> Self {
        Self { qtensor: Some(tensor), ..Self::default() }
    }
}

impl TensorProtos {
    /// A record of these fields.
    pub fn new(fields: impl IntoIterator<Item = TensorProto>) -> Self {
        Self { protos: fields.into_iter().collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn op(op_type: &str) -> OperatorDef {
        OperatorDef::new(op_type, OperatorDef::NO_BLOBS, ["y"])
    }

    #[test]
    fn setting_an_argument_replaces_it_in_place() {
        let mut def = op("Clip").with_arg("min", 0).with_arg("max", 1);
        def.arg.push(Argument::new("min", 5));
        def.set_arg("min", -1);
        assert_eq!(def.arg, [Argument::new("min", -1), Argument::new("max", 1)]);
    }

    #[test]
    fn all_ops_descends_into_nested_nets() {
        let branch = |name: &str| NetDef::new(name).with_op(op(name));
        let choice = op("If").with_arg("then_net", branch("A")).with_arg("else_net", branch("B"));
        let net = NetDef::new("net").with_op(choice).with_op(op("C"));
        let types: Vec<_> = net.all_ops().map(OperatorDef::r#type).collect();
        assert_eq!(types, ["If", "A", "B", "C"]);
    }
}
