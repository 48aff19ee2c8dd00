//! The fixed settings of a node.

use doppio_graph::ValueType;
use doppio_tensor::{ByteString, DType, Tensor};

use crate::{GraphDef, dtype_code, dtype_of_code};

/// The value of an attribute.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Attribute {
    /// A number.
    Float(f32),
    /// An integer, a flag or the code of a type.
    Int(i64),
    /// Bytes, which are usually UTF-8.
    String(ByteString),
    /// A tensor.
    Tensor(Box<Tensor>),
    /// A list of numbers.
    Floats(Vec<f32>),
    /// A list of integers, or an empty list of any kind.
    Ints(Vec<i64>),
    /// A list of strings.
    Strings(Vec<ByteString>),
    /// A type.
    Type(ValueType),
    #[doc(hidden)]
    Graph(Box<GraphDef>),
}

impl Attribute {
    pub(crate) fn graph(&self) -> Option<&GraphDef> {
        if let Self::Graph(graph) = self { Some(graph) } else { None }
    }

    /// What an error calls it.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Float(number) => format!("{number:?}"),
            Self::Int(number) => number.to_string(),
            Self::Ints(numbers) if numbers.len() <= 8 => format!("{numbers:?}"),
            Self::Tensor(tensor) => tensor.to_string(),
            Self::String(_) => "a string".into(),
            Self::Floats(_) => "a list of numbers".into(),
            Self::Ints(_) => "a list of integers".into(),
            Self::Strings(_) => "a list of strings".into(),
            Self::Type(_) => "a type".into(),
            Self::Graph(_) => "a graph".into(),
        }
    }
}

/// A type that an [`Attribute`] can be read as.
pub trait FromAttribute: Sized {
    /// What an error calls this type.
    const EXPECTED: &str;

    /// The value, if it has this type and is within its range.
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

macro_rules! readable {
    ($($type:ty, $expected:literal, { $($pattern:pat $(if $guard:expr)? => $value:expr),+ };)+) => {$(
        impl FromAttribute for $type {
            const EXPECTED: &str = $expected;

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                match attribute {
                    $($pattern $(if $guard)? => $value,)+
                    _ => None,
                }
            }
        }
    )+};
}

readable! {
    bool, "0 or 1", { &Attribute::Int(flag) => Some(flag != 0) };
    i64, "an integer", { &Attribute::Int(int) => Some(int) };
    usize, "a non-negative integer", { &Attribute::Int(int) => int.try_into().ok() };
    DType, "the code of an element type", { &Attribute::Int(code) => dtype_of_code(code).ok() };
    f32, "a number", { &Attribute::Float(float) => Some(float), &Attribute::Int(int) => Some(int as f32) };
    String, "text", { Attribute::String(bytes) => String::from_utf8(bytes.clone()).ok() };
    Tensor, "a tensor", { Attribute::Tensor(tensor) => Some((**tensor).clone()) };
    ValueType, "a type", { Attribute::Type(value_type) => Some(value_type.clone()) };
    Vec<i64>, "a list of integers", { Attribute::Ints(ints) => Some(ints.clone()) };
    Vec<usize>, "a list of non-negative integers", {
        Attribute::Ints(ints) => ints.iter().map(|&int| int.try_into().ok()).collect()
    };
    Vec<f32>, "a list of numbers", {
        Attribute::Floats(floats) => Some(floats.clone()),
        Attribute::Ints(ints) if ints.is_empty() => Some(Vec::new())
    };
    Vec<String>, "a list of texts", {
        Attribute::Strings(all) => all.iter().map(|one| String::from_utf8(one.clone()).ok()).collect(),
        Attribute::Ints(ints) if ints.is_empty() => Some(Vec::new())
    };
}

macro_rules! writable {
    ($($type:ty, |$value:ident| $attribute:expr;)+) => {$(
        impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                $attribute
            }
        }
    )+};
}

writable! {
    bool, |flag| Self::Int(flag.into());
    i64, |int| Self::Int(int);
    DType, |dtype| Self::Int(dtype_code(dtype).into());
    f32, |float| Self::Float(float);
    &str, |text| Self::String(text.into());
    Tensor, |tensor| Self::Tensor(Box::new(tensor));
    Vec<i64>, |ints| Self::Ints(ints);
    Vec<f32>, |floats| Self::Floats(floats);
}
