//! Batches of sequences of unequal lengths: packing, padding, masking and decoding them.
//!
//! A *flat* batch has its sequences one after another along the first dimension. A *packed* one has
//! a dimension for the sequences and one for their steps, padded to the longest.

mod ctc;
mod mask;
mod pack;
mod padding;
#[cfg(test)]
mod tests;
mod viterbi;
