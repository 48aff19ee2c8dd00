//! Where the inputs of a backward call come from.

/// What a backward call's input is to the forward call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The forward input with this index.
    Input(usize),
    /// The forward output with this index.
    Output(usize),
    /// The gradient of the forward output with this index.
    OutputGrad(usize),
}
