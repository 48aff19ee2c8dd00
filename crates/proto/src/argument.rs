//! Conversions between arguments and Rust values.

use anyhow::{Error, Result, anyhow};

use crate::{Argument, NetDef, TensorProto};

/// A value that an [`Argument`] can hold.
pub trait IntoArgument {
    /// An argument without a name that holds this value.
    fn into_argument(self) -> Argument;
}

/// A value that can be read from an [`Argument`].
///
/// An integer is accepted for a float, and an argument without a value is an empty list.
pub trait FromArgument: Sized {
    /// Reads the value.
    ///
    /// # Errors
    /// If the argument has another type, or does not fit.
    fn from_argument(argument: &Argument) -> Result<Self>;
}

impl Argument {
    /// An argument with this name and value.
    pub fn new(name: &str, value: impl IntoArgument) -> Self {
        Self { name: Some(name.to_owned()), ..value.into_argument() }
    }

    /// The value in words, or `None` if there is none.
    fn describe(&self) -> Option<String> {
        let lists = [
            (self.floats.len(), "float"),
            (self.ints.len(), "integer"),
            (self.strings.len(), "string"),
            (self.tensors.len(), "tensor"),
            (self.nets.len(), "net"),
            (self.qtensors.len(), "quantized tensor"),
        ];
        let string =
            |s: &Vec<u8>| format!("the string \"{}\"", s[..s.len().min(40)].escape_ascii());
        (self.f.map(|f| format!("the float {f:?}")))
            .or_else(|| self.i.map(|i| format!("the integer {i}")))
            .or_else(|| self.s.as_ref().map(string))
            .or_else(|| self.t.as_ref().map(|_| "a tensor".to_owned()))
            .or_else(|| self.n.as_ref().map(|_| "a net".to_owned()))
            .or_else(|| {
                let (count, kind) = lists.into_iter().find(|&(count, _)| count > 0)?;
                Some(format!("a list of {count} {kind}{}", if count == 1 { "" } else { "s" }))
            })
    }

    fn unexpected(&self, expected: &str, found: &str) -> Error {
        anyhow!("argument `{}`: expected {expected}, found {found}", self.name())
    }

    fn mismatch(&self, expected: &str) -> Error {
        self.unexpected(expected, self.describe().as_deref().unwrap_or("no value"))
    }

    /// `values`, which is one of this argument's lists, unless the value is in another field.
    fn list<'a, T>(&self, values: &'a [T], expected: &str) -> Result<&'a [T]> {
        if values.is_empty() && self.describe().is_some() {
            return Err(self.mismatch(expected));
        }
        Ok(values)
    }

    fn narrow<T: TryFrom<i64>>(&self, value: i64, min: i128, max: i128) -> Result<T> {
        T::try_from(value).map_err(|_| {
            let expected = if max >= i64::MAX.into() {
                format!("an integer of at least {min}")
            } else {
                format!("an integer from {min} to {max}")
            };
            self.unexpected(&expected, &value.to_string())
        })
    }

    fn utf8(&self, bytes: &[u8]) -> Result<String> {
        String::from_utf8(bytes.to_vec()).map_err(|_| self.mismatch("UTF-8 text"))
    }
}

/// Implements [`IntoArgument`] for each type and its lists, given the fields that hold them.
macro_rules! into_argument {
    ($one:ident, $many:ident: $($ty:ty => $convert:expr),+ $(,)?) => {$(
        impl IntoArgument for $ty {
            fn into_argument(self) -> Argument {
                Argument { $one: Some(self).map($convert), ..Argument::default() }
            }
        }

        impl IntoArgument for Vec<$ty> {
            fn into_argument(self) -> Argument {
                Argument { $many: self.into_iter().map($convert).collect(), ..Argument::default() }
            }
        }

        impl IntoArgument for &[$ty] {
            fn into_argument(self) -> Argument {
                self.to_vec().into_argument()
            }
        }

        impl IntoArgument for &Vec<$ty> {
            fn into_argument(self) -> Argument {
                self.clone().into_argument()
            }
        }

        impl<const N: usize> IntoArgument for [$ty; N] {
            fn into_argument(self) -> Argument {
                Vec::from(self).into_argument()
            }
        }

        impl<const N: usize> IntoArgument for &[$ty; N] {
            fn into_argument(self) -> Argument {
                self.to_vec().into_argument()
            }
        }
    )+};
}

fn saturate(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

into_argument!(i, ints: bool => i64::from, i32 => i64::from, u32 => i64::from, i64 => i64::from);
into_argument!(i, ints: u64 => saturate, usize => saturate);
into_argument!(f, floats: f32 => f32::from, f64 => |value| value as f32);
into_argument!(s, strings: &str => Vec::from, String => Vec::from, Vec<u8> => Vec::from);
into_argument!(s, strings: &String => |value| value.as_bytes().to_vec());
into_argument!(n, nets: NetDef => NetDef::from);
into_argument!(t, tensors: TensorProto => TensorProto::from);

impl IntoArgument for Argument {
    fn into_argument(self) -> Argument {
        Self { name: None, ..self }
    }
}

/// Implements [`FromArgument`] for a type and its list, given the fields that hold them.
macro_rules! from_argument {
    ($ty:ty, $one:ident: $a:literal, $many:ident: $some:literal, |$arg:pat_param, $value:ident| $convert:expr) => {
        impl FromArgument for $ty {
            fn from_argument(argument: &Argument) -> Result<Self> {
                let $arg = argument;
                let $value = argument.$one.as_ref().ok_or_else(|| argument.mismatch($a))?;
                $convert
            }
        }

        impl FromArgument for Vec<$ty> {
            fn from_argument(argument: &Argument) -> Result<Self> {
                let $arg = argument;
                let values = argument.list(&argument.$many, concat!("a list of ", $some))?;
                values.iter().map(|$value| $convert).collect()
            }
        }
    };
}

macro_rules! integers_from_argument {
    ($($ty:ty),+) => {$(
        from_argument!($ty, i: "an integer", ints: "integers", |argument, value| {
            argument.narrow(*value, <$ty>::MIN as i128, <$ty>::MAX as i128)
        });
    )+};
}

integers_from_argument!(i8, i16, i32, i64, u16, u32, u64, usize);
from_argument!(bool, i: "a boolean", ints: "booleans", |_, value| Ok(*value != 0));
from_argument!(String, s: "a string", strings: "strings", |argument, value| argument.utf8(value));
from_argument!(Vec<u8>, s: "a string", strings: "strings", |_, value| Ok(value.clone()));
from_argument!(NetDef, n: "a net", nets: "nets", |_, value| Ok(NetDef::clone(value)));
from_argument!(TensorProto, t: "a tensor", tensors: "tensors", |_, value| Ok(value.clone()));

macro_rules! floats_from_argument {
    ($($ty:ty),+) => {$(
        impl FromArgument for $ty {
            fn from_argument(argument: &Argument) -> Result<Self> {
                let value = argument.f.map(<$ty>::from).or(argument.i.map(|value| value as $ty));
                value.ok_or_else(|| argument.mismatch("a float"))
            }
        }

        impl FromArgument for Vec<$ty> {
            fn from_argument(argument: &Argument) -> Result<Self> {
                if argument.floats.is_empty() {
                    let integers = argument.list(&argument.ints, "a list of floats")?;
                    return Ok(integers.iter().map(|&value| value as $ty).collect());
                }
                Ok(argument.floats.iter().copied().map(<$ty>::from).collect())
            }
        }
    )+};
}

floats_from_argument!(f32, f64);

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: FromArgument>(value: impl IntoArgument) -> Result<T, String> {
        T::from_argument(&Argument::new("x", value)).map_err(|error| error.to_string())
    }

    #[test]
    fn values_come_back() {
        assert_eq!(read(true), Ok(true));
        assert_eq!(read(7), Ok(7_usize));
        assert_eq!(read(0.5), Ok(0.5_f32));
        assert_eq!(read("NCHW"), Ok("NCHW".to_owned()));
        assert_eq!(read(vec![0_u8, 255]), Ok(vec![0_u8, 255]));
        assert_eq!(read([1, -2]), Ok(vec![1_i64, -2]));
        assert_eq!(read(["a", "b"]), Ok(vec!["a".to_owned(), "b".to_owned()]));
        assert_eq!(read(NetDef::new("body")), Ok(NetDef::new("body")));
    }

    #[test]
    fn integers_serve_as_floats() {
        assert_eq!(read(3), Ok(3.0_f32));
        assert_eq!(read([1, 2]), Ok(vec![1.0_f64, 2.0]));
    }

    #[test]
    fn no_value_is_an_empty_list() {
        assert_eq!(read(Vec::<f32>::new()), Ok(Vec::<i32>::new()));
        assert_eq!(read(Vec::<i32>::new()), Ok(Vec::<f32>::new()));
    }

    #[test]
    fn errors_say_what_was_expected_and_found() {
        let cases = [
            (read::<i32>(1.5).err(), "an integer, found the float 1.5"),
            (read::<usize>(-1).err(), "an integer of at least 0, found -1"),
            (read::<Vec<u16>>([1, 70000]).err(), "an integer from 0 to 65535, found 70000"),
            (read::<Vec<i64>>(3).err(), "a list of integers, found the integer 3"),
            (read::<f32>([1.0, 2.0]).err(), "a float, found a list of 2 floats"),
            (read::<bool>(Vec::<i32>::new()).err(), "a boolean, found no value"),
            (read::<String>(vec![255_u8]).err(), "UTF-8 text, found the string \"\\xff\""),
        ];
        for (error, message) in cases {
            assert_eq!(error, Some(format!("argument `x`: expected {message}")));
        }
    }
}
