//! What several families share.

pub(crate) mod axes;
pub(crate) mod buffers;
pub(crate) mod checks;
pub(crate) mod choice;
pub(crate) mod elementwise;
pub(crate) mod formulas;
pub(crate) mod in_place;
pub(crate) mod lanes;
pub(crate) mod lists;
pub(crate) mod minifloat;
pub(crate) mod moving;
pub(crate) mod numbers;
pub(crate) mod rearrange;
pub(crate) mod ring;
pub(crate) mod sizes;
pub(crate) mod strings;
pub(crate) mod vocabulary;
