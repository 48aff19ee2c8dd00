//! The operators that run nested nets on their own workspace's blobs.

use std::collections::HashSet;

use doppio_net::find_operator;
use doppio_proto::{NetDef, OperatorDef};

/// An `If` or a `While`, whose first input is its condition. Its other inputs and its outputs
/// merely declare what its nets use, and real files often leave them out.
#[derive(Clone, Copy)]
pub(crate) enum Control<'a> {
    If { then: &'a NetDef, otherwise: Option<&'a NetDef> },
    While { test: Option<&'a NetDef>, body: &'a NetDef },
}

impl<'a> Control<'a> {
    /// `None` for any other operator, and for one that lacks its condition or its net.
    pub(crate) fn of(op: &'a OperatorDef) -> Option<Self> {
        let net = |name| op.find_arg(name)?.n.as_ref();
        match op.r#type() {
            _ if op.input.is_empty() => None,
            "If" => Some(Self::If { then: net("then_net")?, otherwise: net("else_net") }),
            "While" => Some(Self::While { test: net("cond_net"), body: net("loop_net")? }),
            _ => None,
        }
    }

    /// The operators of its nets and of those nested in them, without the control operators.
    pub(crate) fn plain_ops(self) -> Vec<&'a OperatorDef> {
        self.nets().flat_map(plain_ops).collect()
    }

    /// The conditions of the control operators that are nested in it.
    pub(crate) fn conditions(self) -> Vec<&'a str> {
        let nested = self.nets().flat_map(NetDef::all_ops).filter(|op| Self::of(op).is_some());
        nested.map(|op| op.input[0].as_str()).collect()
    }

    fn nets(self) -> impl Iterator<Item = &'a NetDef> {
        let nets = match self {
            Self::If { then, otherwise } => [Some(then), otherwise],
            Self::While { test, body } => [test, Some(body)],
        };
        nets.into_iter().flatten()
    }

    /// Each name that its nets may write, once.
    pub(crate) fn written(self) -> Vec<String> {
        let mut seen = HashSet::new();
        let outputs = self.plain_ops().into_iter().flat_map(|op| &op.output);
        outputs.filter(|&name| seen.insert(name)).cloned().collect()
    }
}

/// The operators of a net, with each `If` and `While` replaced by those of its nets.
pub(crate) fn plain_ops(net: &NetDef) -> Vec<&OperatorDef> {
    let mut ops = Vec::new();
    for op in &net.op {
        match Control::of(op) {
            Some(control) => ops.extend(control.plain_ops()),
            None => ops.push(op),
        }
    }
    ops
}

/// Whether an operator other than an `If` or a `While` would notice that its blobs were renamed.
pub(crate) fn needs_its_names(op: &OperatorDef) -> bool {
    let nests = op.nested_nets().next().is_some();
    let stores_names = matches!(op.r#type(), "Save" | "Load" | "Checkpoint");
    // Its step nets may be text.
    let is_recurrent = op.r#type().starts_with("RecurrentNetwork");
    nests || stores_names || is_recurrent
}

/// Whether an operator relies on finding the old contents of a blob in its output.
pub(crate) fn updates_a_blob(op: &OperatorDef) -> bool {
    let fills_a_part = op.r#type() == "PackedConv" && op.find_arg("total_channels").is_some();
    fills_a_part
        || find_operator(op.r#type()).is_ok_and(|schema| {
            (0..op.input.len()).any(|input| {
                (0..op.output.len()).any(|output| schema.requires_in_place(input, output))
            })
        })
}
