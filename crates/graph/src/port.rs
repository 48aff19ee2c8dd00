//! The inputs and outputs of a model, as the model declares them.

use std::fmt;

use anyhow::{Result, bail, ensure};
use doppio_blob::Blob;
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{DType, Tensor};

use crate::{Map, shape_of};

/// One input or output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub value_type: ValueType,
}

/// A declared type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ValueType {
    /// Nothing is declared.
    Unknown,
    /// A `Tensor`, with its dimensions if its rank is declared.
    Tensor(DType, Option<Vec<Size>>),
    /// A `Vec` of tensors or maps.
    Sequence(Box<ValueType>),
    /// A value, or else an empty blob.
    Optional(Box<ValueType>),
    /// A [`Map`] with keys and values of these types.
    Map(DType, DType),
}

/// A declared dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// Exactly this.
    Fixed(usize),
    /// Any size. The name, such as `batch`, is only for people.
    Named(String),
    /// Any size.
    Any,
}

impl Size {
    /// The number, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(size) = *self { Some(size) } else { None }
    }
}

#[doc(hidden)]
impl Port {
    pub fn new(name: String, value_type: ValueType) -> Self {
        Self { name, value_type }
    }

    /// Fails, naming the input, unless `value` is what it declares.
    pub fn check_input(&self, value: &Blob) -> Result<()> {
        let Self { name, value_type } = self;
        if !value_type.admits(value) {
            ensure!(!value.is_empty(), "input `{name}` is missing; expected {value_type}");
            let found = match value.downcast_ref::<Vec<Tensor>>().and_then(|all| all.first()) {
                Some(first) => format!("a sequence that starts with {first}"),
                None => value.to_string(),
            };
            bail!("input `{name}`: expected {value_type}, found {found}");
        }
        Ok(())
    }
}

impl ValueType {
    /// What holds for every value that it admits.
    #[doc(hidden)]
    pub fn fact(&self) -> Fact {
        let dim = |size: &Size| size.fixed().map_or(Dim::UNKNOWN, Dim::from);
        match self {
            Self::Unknown => Fact::default(),
            Self::Tensor(dtype, Some(sizes)) => Fact::new(*dtype, sizes.iter().map(dim)),
            Self::Tensor(dtype, None) | Self::Map(_, dtype) => Fact::of_type(*dtype),
            Self::Sequence(inner) | Self::Optional(inner) => Fact::of_type(inner.fact().dtype),
        }
    }

    fn admits(&self, value: &Blob) -> bool {
        match self {
            Self::Unknown => !value.is_empty(),
            Self::Tensor(dtype, sizes) => shape_of(value).is_ok_and(|shape| {
                let fits = |(size, &found): (&Size, _)| size.fixed().is_none_or(|n| n == found);
                let has_shape = |sizes: &Vec<Size>| {
                    sizes.len() == shape.len() && sizes.iter().zip(shape).all(fits)
                };
                value.tensor().map_or(DType::F32, Tensor::dtype) == *dtype
                    && sizes.as_ref().is_none_or(has_shape)
            }),
            Self::Sequence(inner) if matches!(**inner, Self::Map(..)) => value
                .downcast_ref::<Vec<Map>>()
                .is_some_and(|maps| maps.iter().all(|map| inner.admits_map(map))),
            // Exporters declare the shape of a sequence's first tensor, which others need not have.
            Self::Sequence(inner) => value.downcast_ref::<Vec<Tensor>>().is_some_and(|tensors| {
                let dtype = inner.fact().dtype;
                tensors.iter().all(|tensor| dtype.is_none_or(|dtype| dtype == tensor.dtype()))
            }),
            Self::Optional(inner) => value.is_empty() || inner.admits(value),
            Self::Map(..) => value.downcast_ref().is_some_and(|map| self.admits_map(map)),
        }
    }

    fn admits_map(&self, Map { keys, values }: &Map) -> bool {
        *self == Self::Map(keys.dtype(), values.dtype()) && keys.len() == values.len()
    }
}

/// Prints as in `float32[batch, 3]` or `sequence of int64[...]`.
impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("any value"),
            Self::Tensor(dtype, None) => write!(f, "{dtype}[...]"),
            Self::Tensor(dtype, Some(sizes)) => {
                let sizes = Vec::from_iter(sizes.iter().map(Size::to_string));
                write!(f, "{dtype}[{}]", sizes.join(", "))
            }
            Self::Sequence(inner) => write!(f, "sequence of {inner}"),
            Self::Optional(inner) => write!(f, "optional {inner}"),
            Self::Map(key, value) => write!(f, "map from {key} to {value}"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Any => f.write_str("?"),
        }
    }
}
