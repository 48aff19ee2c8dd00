//! All that is known about one tensor.

use std::fmt;

use doppio_tensor::{DType, Shape, Tensor};

use crate::{Dim, Symbol, TensorId};

/// Integer tensors up to this length are followed element by element, since they may be shapes.
const MAX_ELEMENTS: usize = 16;

/// More axes than any real tensor has, which a damaged model may yet ask for.
pub const MAX_RANK: usize = 64;

/// What holds for a tensor in every run that gets as far as making it. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fact {
    /// The type of the elements.
    pub dtype: Option<DType>,
    /// The dimensions.
    pub dims: Dims,
    /// The elements, if it is a short vector or a scalar of integers.
    pub elements: Option<Vec<Dim>>,
}

/// What is known about a shape.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Dims {
    /// Nothing.
    #[default]
    Unknown,
    /// It is the shape of that tensor, whose rank is unknown.
    Of(TensorId),
    /// Its rank, and something about each dimension.
    Ranked(Vec<Dim>),
}

impl Fact {
    /// A tensor with these dimensions.
    pub fn new(dtype: impl Into<Option<DType>>, dims: impl IntoIterator<Item: Into<Dim>>) -> Self {
        let dims = Dims::Ranked(dims.into_iter().map(Into::into).collect());
        Self { dtype: dtype.into(), dims, elements: None }
    }

    /// A tensor of any shape.
    pub fn of_type(dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..Self::default() }
    }

    /// Describes a tensor that exists.
    pub fn of(tensor: &Tensor) -> Self {
        let fact = Self::new(tensor.dtype(), tensor.shape().iter().copied());
        // The type is tested first, since an error may capture a backtrace, which is slow.
        if tensor.dtype() == DType::I64
            && let Ok(values) = tensor.data::<i64>()
        {
            fact.with_elements(values.iter().map(|&value| value.into()))
        } else if tensor.dtype() == DType::I32
            && let Ok(values) = tensor.data::<i32>()
        {
            fact.with_elements(values.iter().map(|&value| i64::from(value).into()))
        } else {
            fact
        }
    }

    /// Adds its elements, if it is of the kind whose elements are followed.
    #[must_use]
    pub fn with_elements(mut self, elements: impl IntoIterator<Item = Dim>) -> Self {
        let elements = Vec::from_iter(elements.into_iter().take(MAX_ELEMENTS + 1));
        let is_short = elements.len() <= MAX_ELEMENTS && self.rank().is_some_and(|rank| rank <= 1);
        self.elements = is_short.then_some(elements);
        self
    }

    /// A tensor with the same type and shape, and other elements.
    #[must_use]
    pub fn like(&self) -> Self {
        self.retyped(self.dtype)
    }

    /// A tensor with the same shape, and elements of another type.
    #[must_use]
    pub fn retyped(&self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), dims: self.dims.clone(), elements: None }
    }

    /// What it says without the help of symbols, which holds outside the scope of those too.
    #[must_use]
    pub fn without_symbols(&self) -> Self {
        let fixed = |dim: &Dim| dim.number().map_or(Dim::UNKNOWN, Dim::from);
        match self.ranked() {
            Some(dims) => Self::new(self.dtype, dims.iter().map(fixed)),
            None => Self::of_type(self.dtype),
        }
    }

    /// The tensor itself, if all its elements are known.
    pub fn to_tensor(&self) -> Option<Tensor> {
        let numbers = self.numbers()?;
        let shape = self.shape()?;
        match self.dtype? {
            DType::I64 => Tensor::from_slice(&shape, &numbers).ok(),
            DType::I32 => {
                let narrow = numbers.iter().map(|&number| i32::try_from(number).ok());
                Tensor::from_slice(&shape, &narrow.collect::<Option<Vec<_>>>()?).ok()
            }
            _ => None,
        }
    }

    /// The dimensions, if the rank is known.
    pub fn ranked(&self) -> Option<&[Dim]> {
        if let Dims::Ranked(dims) = &self.dims { Some(dims) } else { None }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> Option<usize> {
        self.ranked().map(<[Dim]>::len)
    }

    /// The dimensions as an operation sees them that accepts only this rank, unless it has another.
    pub fn at_rank(&self, rank: usize) -> Option<Vec<Dim>> {
        match &self.dims {
            Dims::Ranked(dims) => (dims.len() == rank).then(|| dims.clone()),
            _ => self.leading(rank),
        }
    }

    /// The first `count` dimensions, as an operation sees them that needs at least so many.
    pub fn leading(&self, count: usize) -> Option<Vec<Dim>> {
        match self.dims {
            Dims::Ranked(ref dims) => dims.get(..count).map(<[Dim]>::to_vec),
            _ if count > MAX_RANK => None,
            Dims::Of(tensor) => {
                Some((0..count).map(|axis| Symbol { tensor, axis }.into()).collect())
            }
            Dims::Unknown => Some(vec![Dim::UNKNOWN; count]),
        }
    }

    /// The dimensions before an axis, which may count from the end.
    pub fn before_axis(&self, axis: i64) -> Option<Vec<Dim>> {
        let rank = || i64::try_from(self.rank()?).ok();
        self.leading(usize::try_from(if axis < 0 { axis + rank()? } else { axis }).ok()?)
    }

    /// The shape, if every dimension is a number.
    pub fn shape(&self) -> Option<Shape> {
        self.ranked()?.iter().map(|dim| dim.number()?.try_into().ok()).collect()
    }

    /// The elements, if every one is a number.
    pub fn numbers(&self) -> Option<Vec<i64>> {
        self.elements.as_ref()?.iter().map(Dim::number).collect()
    }

    /// Whether the two have the same shape in every run.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let is_known = match &self.dims {
            Dims::Unknown => false,
            Dims::Of(_) => true,
            Dims::Ranked(dims) => dims.iter().all(Dim::is_known),
        };
        is_known && self.dims == other.dims
    }

    /// What holds for a tensor that is one or the other.
    #[must_use]
    pub fn either(&self, other: &Self) -> Self {
        let common = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Dim::UNKNOWN };
        let dims = match (&self.dims, &other.dims) {
            (Dims::Ranked(a), Dims::Ranked(b)) if a.len() == b.len() => {
                Dims::Ranked(a.iter().zip(b).map(common).collect())
            }
            (a, b) if a == b => a.clone(),
            _ => Dims::Unknown,
        };
        Self { dtype: self.dtype.filter(|_| self.dtype == other.dtype), dims, elements: None }
    }

    /// Puts symbols of `tensor`, which this fact describes, for all that is unknown about its shape.
    /// Whatever is computed from it can then be compared.
    #[must_use]
    pub fn named(mut self, tensor: TensorId) -> Self {
        match &mut self.dims {
            Dims::Unknown => self.dims = Dims::Of(tensor),
            Dims::Of(_) => {}
            Dims::Ranked(dims) => {
                for (axis, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| !dim.is_known()) {
                    *dim = Symbol { tensor, axis }.into();
                }
            }
        }
        self
    }

    /// Prints as in `float32[x.0, 1000]`. A shape of unknown rank is `[...]`.
    pub fn display<'a>(&'a self, name_of: &'a dyn Fn(TensorId) -> String) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let dtype = self.dtype.map_or("", DType::name);
            let Some(dims) = self.ranked() else { return write!(f, "{dtype}[...]") };
            let dims = Vec::from_iter(dims.iter().map(|dim| dim.display(name_of).to_string()));
            write!(f, "{dtype}[{}]", dims.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_comparable_only_once_they_are_named() {
        for unknown in [Fact::default(), Fact::new(None, [Dim::UNKNOWN, 3i64.into()])] {
            assert!(!unknown.has_shape_of(&unknown));
            let named = unknown.clone().named(TensorId(0));
            assert!(named.has_shape_of(&named.retyped(DType::Bool)));
            assert!(!named.has_shape_of(&unknown.named(TensorId(1))));
        }
    }

    #[test]
    fn either_keeps_what_both_say() {
        let narrow = Fact::new(DType::F32, [2usize, 3]);
        let wide = Fact::new(DType::F32, [2usize, 5]);
        let vector = Fact::new(DType::I32, [2usize]);
        let text = |fact: Fact| fact.display(&|_| unreachable!()).to_string();
        assert_eq!(text(narrow.either(&wide)), "float32[2, ?]");
        assert_eq!(text(narrow.either(&vector)), "[...]");
    }

    #[test]
    fn only_short_integer_vectors_have_their_elements_followed() {
        let numbers =
            |dtype, shape: &[usize]| Fact::of(&Tensor::zeros(dtype, shape).unwrap()).numbers();
        assert_eq!(numbers(DType::I32, &[2]), Some(vec![0, 0]));
        assert_eq!(numbers(DType::I64, &[17]), None);
        assert_eq!(numbers(DType::I64, &[1, 1]), None);
        assert_eq!(numbers(DType::F32, &[2]), None);
    }
}
