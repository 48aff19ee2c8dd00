//! The `Int8*` operators, the tensors that they work on, and the stylizers' packed pixels.

mod arithmetic;
mod fill;
mod movement;
mod operand;
mod stylizer;
mod tensor;
#[cfg(test)]
mod tests;
mod through_floats;

pub use tensor::QuantizedTensor;
