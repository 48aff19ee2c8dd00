//! The two kinds of operator.

use anyhow::Result;

use crate::{Io, RunContext};

/// An operator that computes its outputs from its inputs, all locked for it while it runs.
///
/// It must not wait for other threads. Any `fn(&mut Io) -> Result<()>`, or such a closure, is one.
pub trait Operator: Send + 'static {
    /// Runs once. An error or a panic fails the net, whose message then names the operator.
    fn run(&mut self, io: &mut Io) -> Result<()>;
}

impl<F: FnMut(&mut Io) -> Result<()> + Send + 'static> Operator for F {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        self(io)
    }
}

/// An operator that waits or runs other nets, and so starts with no blob locked.
///
/// It keeps the handles from its [`OpContext`](crate::OpContext), locks one at a time and holds
/// none while it waits. It waits on a [`Signal`](crate::Signal), with [`RunContext::wait`]. When
/// runs of one net overlap in such an operator, each gets its own instance of it.
///
/// ```
/// use anyhow::Result;
/// use doppio_net::{ControlOperator, Net, OpContext, RunContext, register_operator};
/// use doppio_proto::NetDef;
///
/// struct Twice(Net);
///
/// impl Twice {
///     fn new(cx: &OpContext) -> Result<Self> {
///         Net::new(cx.workspace(), &cx.required_arg::<NetDef>("body")?).map(Self)
///     }
/// }
///
/// impl ControlOperator for Twice {
///     fn run(&mut self, cx: &RunContext) -> Result<()> {
///         self.0.run(cx)?;
///         self.0.run(cx)
///     }
/// }
///
/// register_operator! {
///     /// Runs the net `body` twice.
///     Twice = Twice::new, inputs: 0.., outputs: 0..;
/// }
/// assert_eq!(doppio_net::find_operator("Twice")?.doc().trim(), "Runs the net `body` twice.");
/// # anyhow::Ok(())
/// ```
pub trait ControlOperator: Send + 'static {
    /// Runs once.
    fn run(&mut self, cx: &RunContext) -> Result<()>;
}

#[expect(missing_debug_implementations, reason = "it cannot be named outside this crate")]
pub enum Body {
    Locked(Box<dyn Operator>),
    Unlocked(Box<dyn ControlOperator>),
}

/// Lets one macro register either kind; `Kind` only keeps the two blanket impls apart.
pub trait IntoBody<Kind> {
    fn into_body(self) -> Body;
}

impl<O: Operator> IntoBody<Box<dyn Operator>> for O {
    fn into_body(self) -> Body {
        Body::Locked(Box::new(self))
    }
}

impl<O: ControlOperator> IntoBody<Box<dyn ControlOperator>> for O {
    fn into_body(self) -> Body {
        Body::Unlocked(Box::new(self))
    }
}

impl IntoBody<Body> for Box<dyn Operator> {
    fn into_body(self) -> Body {
        Body::Locked(self)
    }
}
