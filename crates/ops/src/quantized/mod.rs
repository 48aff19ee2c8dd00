//! The `Int8*` operators, the tensors that they work on, and the stylizers' packed pixels.

mod arithmetic;
mod fill;
mod movement;
mod operand;
mod ranges;
mod stylizer;
mod tensor;
#[cfg(test)]
mod tests;
mod through_floats;
mod weights;

pub use tensor::QuantizedTensor;
