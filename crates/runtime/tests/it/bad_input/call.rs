//! One operator, with everything that it reads.

use std::fmt;

use anyhow::Result;
use doppio::net::__private::differentiate;
use doppio::net::gradient::Gradient;
use doppio::net::{CancelToken, find_operator};
use doppio::prelude::*;
use doppio::proto::Argument;

use super::value::Value;

#[derive(Clone)]
pub(super) struct Call {
    pub(super) op: OperatorDef,
    /// One for each of the operator's inputs. Of those with one name, the last counts.
    pub(super) inputs: Vec<Value>,
    /// What the same operator has run on before, and may have sized its buffers for.
    pub(super) earlier_inputs: Vec<Value>,
}

impl Call {
    /// A call that reads `x0`, `x1`, ... and writes `y0`, `y1`, ..., or in place where it must.
    pub(super) fn new(op_type: &str, inputs: Vec<Value>, outputs: usize) -> Self {
        let names =
            |prefix, count| Vec::from_iter((0..count).map(|index| format!("{prefix}{index}")));
        let op = OperatorDef::new("", names('x', inputs.len()), names('y', outputs));
        Self { op, inputs, earlier_inputs: Vec::new() }.retyped(op_type)
    }

    /// The same call of another operator.
    pub(super) fn retyped(mut self, op_type: &str) -> Self {
        self.op.r#type = Some(op_type.to_owned());
        let Ok(schema) = find_operator(op_type) else { return self };
        for (index, output) in self.op.output.iter_mut().enumerate() {
            if let Some(input) =
                (0..self.inputs.len()).find(|&input| schema.requires_in_place(input, index))
            {
                output.clone_from(&self.op.input[input]);
            }
        }
        self
    }

    /// The name of the function that it calls, or else the operator's.
    pub(super) fn subject(&self) -> String {
        self.op.get_arg("function").ok().flatten().unwrap_or_else(|| self.op.r#type().to_owned())
    }

    pub(super) fn run(&self, workspace: &Workspace) -> Result<()> {
        // Differentiating needs no run, so it also sees the definitions that are refused.
        _ = self.backward_ops();
        if self.earlier_inputs.is_empty() {
            self.feed(workspace, &self.inputs).run_operator_once(&self.op)?;
            if self.op.r#type() == "Function" {
                _ = super::buffers::repeat(&self.op, &self.subject(), workspace);
            }
            return Ok(());
        }
        self.feed(workspace, &self.inputs);
        let net = Net::new(workspace, &NetDef::new("twice").with_op(self.op.clone()))?;
        _ = net.run(&self.feed(workspace, &self.earlier_inputs));
        net.run(&self.feed(workspace, &self.inputs))
    }

    /// Returns a context that cancels whatever blocks or loops, the first time that it asks.
    fn feed(&self, workspace: &Workspace, values: &[Value]) -> RunContext {
        let context =
            || RunContext::new(workspace).with_cancel_token(CancelToken::polling(|| true));
        for (name, value) in self.op.input.iter().zip(values) {
            value.feed(&context(), name);
        }
        context()
    }

    /// Takes each output to be its own gradient, which has the right shape.
    fn backward_ops(&self) -> Result<Vec<OperatorDef>> {
        let gradients =
            Vec::from_iter(self.op.output.iter().map(|name| Some(Gradient::Dense(name.clone()))));
        Ok(differentiate(&self.op, &gradients)?.0)
    }

    /// The calls of backward operators that can follow a run in `workspace`.
    pub(super) fn backward_calls(&self, workspace: &Workspace) -> Vec<Self> {
        let call = |op: OperatorDef| {
            let inputs = op
                .input
                .iter()
                .map(|name| workspace.fetch(name).ok().map(|tensor| Value::of(&tensor)));
            let mut call = Self::new(op.r#type(), inputs.collect::<Option<_>>()?, op.output.len());
            call.op.arg = op.arg;
            Some(call)
        };
        self.backward_ops().unwrap_or_default().into_iter().filter_map(call).collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Brief(&self.op))?;
        self.inputs.iter().try_for_each(|value| write!(f, "; {value}"))?;
        self.earlier_inputs.iter().try_for_each(|value| write!(f, "; earlier {value}"))
    }
}

/// An operator on one line.
pub(super) struct Brief<'a>(pub(super) &'a OperatorDef);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(op) = self;
        write!(f, "{}({} -> {})", op.r#type(), op.input.join(" "), op.output.join(" "))?;
        for argument in &op.arg {
            write!(f, " {}=", argument.name())?;
            match argument {
                Argument { i: Some(int), .. } => write!(f, "{int}"),
                Argument { f: Some(float), .. } => write!(f, "{float:?}"),
                Argument { s: Some(text), .. } => write!(f, "\"{}\"", text.escape_ascii()),
                Argument { n: Some(_), .. } => write!(f, "net"),
                Argument { floats, .. } if !floats.is_empty() => write!(f, "{floats:?}"),
                Argument { strings, .. } if !strings.is_empty() => {
                    write!(
                        f,
                        "{:?}",
                        Vec::from_iter(strings.iter().map(|text| String::from_utf8_lossy(text)))
                    )
                }
                Argument { ints, .. } => write!(f, "{ints:?}"),
            }?;
        }
        Ok(())
    }
}
