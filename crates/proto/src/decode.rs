//! Binary to messages, at any depth.
//!
//! prost stops at 100 levels, and its feature that lifts the limit would lift it for every crate
//! in the program. So the few fields through which a definition can nest are followed here.

use std::any::Any;

use anyhow::{Context, Result};
use prost::Message;

use crate::schema::Described;
use crate::wire::{self, Reader, Value};
use crate::{Argument, ExecutionStep, NetDef, OperatorDef, PlanDef};

const PROST_DEPTH: usize = 100;

pub(crate) fn decode<T: Described>(bytes: &[u8]) -> Result<T> {
    let (bytes, depth) = wire::check(bytes, T::SCHEMA)?;
    let mut message = T::default();
    if depth < PROST_DEPTH { message.merge_all(&bytes) } else { merge_deep(&mut message, &bytes) }
        .with_context(|| format!("it is not a {}, or it is damaged", T::SCHEMA.name))?;
    Ok(message)
}

trait AnyMessage: Any {
    fn merge_all(&mut self, bytes: &[u8]) -> Result<()>;
}

impl<T: Message + 'static> AnyMessage for T {
    fn merge_all(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.merge(bytes)?)
    }
}

fn merge_deep(message: &mut dyn AnyMessage, bytes: &[u8]) -> Result<()> {
    let mut reader = Reader(bytes);
    while !reader.is_empty() {
        let start = reader.0;
        let field = reader.key().and_then(|(number, kind)| Ok((number, reader.value(kind)?)));
        if let (number, Value::Bytes(inner)) = field.ok().context("a field is cut short")?
            && let Some(child) = child(message, number)
        {
            merge_deep(child, inner)?;
        } else {
            message.merge_all(&start[..start.len() - reader.0.len()])?;
        }
    }
    Ok(())
}

/// The message that field `number` fills, if it can hold one of its parent's type in turn.
fn child(parent: &mut dyn Any, number: u32) -> Option<&mut dyn AnyMessage> {
    macro_rules! follow {
        ($($parent:ident.$number:literal => |$it:ident| $child:expr,)+) => {$(
            if number == $number && parent.is::<$parent>() {
                let $it = parent.downcast_mut::<$parent>()?;
                let child = $child;
                return Some(child);
            }
        )+};
    }
    follow! {
        PlanDef.2 => |plan| append(&mut plan.network),
        PlanDef.3 => |plan| append(&mut plan.execution_step),
        ExecutionStep.2 => |step| append(&mut step.substep),
        NetDef.2 => |net| append(&mut net.op),
        NetDef.6 => |net| append(&mut net.arg),
        OperatorDef.5 => |op| append(&mut op.arg),
        Argument.8 => |argument| argument.n.get_or_insert_default(),
        Argument.9 => |argument| append(&mut argument.nets),
    }
    None
}

fn append<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push_mut(T::default())
}
