//! Which blobs a net may read before it writes them, following its branches and loops.
//!
//! This is the definite assignment analysis of compilers. One walk in the order of execution keeps
//! the names that every path so far has written, and those that some path has.

use std::collections::HashSet;

use doppio_proto::{NetDef, OperatorDef};

use super::control::Control;

/// How a net uses each name.
#[derive(Debug, Default)]
pub(crate) struct Dataflow<'a> {
    /// The names that the net expects to find, in the order of first use, with repeats.
    pub(crate) free: Vec<&'a str>,
    /// Those that an operator reads before any could have written them.
    pub(crate) read_first: HashSet<&'a str>,
    /// Those that are read where only some paths have written them.
    pub(crate) maybe_unwritten: HashSet<&'a str>,
    /// Those that some operator writes.
    pub(crate) written: HashSet<&'a str>,
    /// Those that every path to the present operator has written.
    surely_written: HashSet<&'a str>,
    /// `surely_written` in order, so that the end of a branch can take back what it added.
    journal: Vec<&'a str>,
    /// The names that a control operator lists among its outputs.
    promised: HashSet<&'a str>,
    declared_inputs: HashSet<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    OuterOperator,
    NestedOperator,
    Caller,
}

impl<'a> Dataflow<'a> {
    /// Follows `net`, after which its caller reads `outputs`.
    pub(crate) fn of(net: &'a NetDef, outputs: &'a [String]) -> Self {
        let declared_inputs = net.external_input.iter().map(String::as_str).collect();
        let mut flow = Self { declared_inputs, ..Self::default() };
        net.op.iter().for_each(|op| flow.operator(op, Reader::OuterOperator));
        outputs.iter().for_each(|name| flow.read(name, Reader::Caller));
        flow
    }

    /// The blobs whose old values the net reads and then replaces.
    pub(crate) fn updated(&self) -> impl Iterator<Item = &'a str> {
        self.read_first.intersection(&self.written).copied()
    }

    fn operator(&mut self, op: &'a OperatorDef, reader: Reader) {
        let Some(control) = Control::of(op) else {
            // The last input of a `Do` is its stack of workspaces, which may start empty.
            let read = op.input.len().saturating_sub((op.r#type() == "Do").into());
            op.input[..read].iter().for_each(|name| self.read(name, reader));
            op.output.iter().for_each(|name| self.write(name));
            return;
        };
        // The operator cannot be created without the inputs that it declares, used or not.
        let missing =
            op.input.iter().map(String::as_str).filter(|name| !self.written.contains(name));
        self.free.extend(missing);
        match control {
            Control::If { then, otherwise } => {
                self.read(&op.input[0], reader);
                let first = self.branch(Some(then));
                let second = self.branch(otherwise);
                first.intersection(&second).for_each(|name| self.write(name));
            }
            Control::While { test, body } => {
                self.nested(test);
                self.read(&op.input[0], reader);
                self.branch(Some(body));
            }
        }
        self.promised.extend(op.output.iter().map(String::as_str));
    }

    fn nested(&mut self, net: Option<&'a NetDef>) {
        for op in net.iter().flat_map(|net| &net.op) {
            self.operator(op, Reader::NestedOperator);
        }
    }

    /// Follows a net that may not run, and returns what it surely writes if it does.
    fn branch(&mut self, net: Option<&'a NetDef>) -> HashSet<&'a str> {
        let start = self.journal.len();
        self.nested(net);
        let added: HashSet<_> = self.journal.drain(start..).collect();
        for name in &added {
            self.surely_written.remove(name);
        }
        added
    }

    fn read(&mut self, name: &'a str, reader: Reader) {
        if self.surely_written.contains(name) {
            return;
        }
        if !self.written.contains(name) {
            self.free.push(name);
            self.read_first.extend((reader != Reader::Caller).then_some(name));
            return;
        }
        self.maybe_unwritten.insert(name);
        // Either the caller gives a value that a branch may replace, or the net reads the name
        // only on the paths that wrote it. The declarations hint at which.
        let looks_given = reader == Reader::OuterOperator && !self.promised.contains(name);
        if looks_given || self.declared_inputs.contains(name) {
            self.free.push(name);
        }
    }

    fn write(&mut self, name: &'a str) {
        self.written.insert(name);
        if self.surely_written.insert(name) {
            self.journal.push(name);
        }
    }
}
