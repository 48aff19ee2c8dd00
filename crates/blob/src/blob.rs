//! The container for one value.

use std::any::{Any, type_name};
use std::fmt;

use anyhow::{Error, Result, anyhow};
use doppio_tensor::Tensor;

/// Nothing, or one value of any type: usually a [`Tensor`]. Swapping two blobs moves no data.
#[derive(Default)]
pub struct Blob(Value);

#[derive(Default)]
enum Value {
    #[default]
    Empty,
    /// Apart from the rest so that the usual case needs no dynamic type check.
    Tensor(Box<Tensor>),
    Other {
        value: Box<dyn Any + Send + Sync>,
        type_name: &'static str,
    },
}

impl Blob {
    /// A blob that holds `value`.
    pub fn new<T: Any + Send + Sync>(value: T) -> Self {
        let value: Box<dyn Any + Send + Sync> = Box::new(value);
        Self(match value.downcast() {
            Ok(tensor) => Value::Tensor(tensor),
            Err(value) => Value::Other { value, type_name: type_name::<T>() },
        })
    }

    /// Contents that no reader accepts, with a name that makes each reader's error say why.
    pub(crate) fn lost_in_fork() -> Self {
        struct Lost;
        let type_name = "a value that was lost in a fork, while another thread was writing it";
        Self(Value::Other { value: Box::new(Lost), type_name })
    }

    /// Replaces the contents with `value`.
    pub fn set<T: Any + Send + Sync>(&mut self, value: T) {
        match self.downcast_mut() {
            Some(old) => *old = value,
            None => *self = Self::new(value),
        }
    }

    /// Drops the contents.
    pub fn clear(&mut self) {
        self.0 = Value::Empty;
    }

    /// Whether it holds nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Value::Empty)
    }

    /// The Rust name of the contents' type, or `nothing`.
    pub fn type_name(&self) -> &'static str {
        match self.0 {
            Value::Empty => "nothing",
            Value::Tensor(_) => type_name::<Tensor>(),
            Value::Other { type_name, .. } => type_name,
        }
    }

    /// The contents, if they are a `T`.
    #[inline]
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        match &self.0 {
            Value::Empty => None,
            Value::Tensor(tensor) => (&**tensor as &dyn Any).downcast_ref(),
            Value::Other { value, .. } => value.downcast_ref(),
        }
    }

    /// Like [`downcast_ref`](Self::downcast_ref), for writing.
    #[inline]
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        match &mut self.0 {
            Value::Empty => None,
            Value::Tensor(tensor) => (&mut **tensor as &mut dyn Any).downcast_mut(),
            Value::Other { value, .. } => value.downcast_mut(),
        }
    }

    /// The contents, or an error that says what is there instead of a `T`.
    #[inline]
    pub fn get<T: Any>(&self) -> Result<&T> {
        self.downcast_ref().ok_or_else(|| self.mismatch(type_name::<T>()))
    }

    /// The contents, after replacing anything that is not a `T` with the default `T`.
    #[inline]
    pub fn get_or_default<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        if self.downcast_ref::<T>().is_none() {
            *self = Self::new(T::default());
        }
        self.downcast_mut().expect("it was just made a `T`")
    }

    /// The tensor, or an error that says what is there instead.
    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match &self.0 {
            Value::Tensor(tensor) => Ok(tensor),
            _ => Err(self.mismatch(type_name::<Tensor>())),
        }
    }

    /// The tensor, after replacing anything else with an empty one.
    #[inline]
    pub fn tensor_mut(&mut self) -> &mut Tensor {
        if !matches!(self.0, Value::Tensor(_)) {
            self.0 = Value::Tensor(Box::default());
        }
        let Value::Tensor(tensor) = &mut self.0 else { unreachable!("it was just made a tensor") };
        tensor
    }

    #[cold]
    fn mismatch(&self, expected: &str) -> Error {
        anyhow!("expected a {}, found {self}", without_paths(expected))
    }
}

impl From<Tensor> for Blob {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Tensor(Box::new(tensor)))
    }
}

/// A tensor's type and shape, or the name of any other type.
impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Tensor(tensor) => tensor.fmt(f),
            _ => f.write_str(&without_paths(self.type_name())),
        }
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({self})")
    }
}

/// `alloc::sync::Arc<a::Queue>` becomes `Arc<Queue>`.
fn without_paths(type_name: &str) -> String {
    type_name
        .split_inclusive(['<', ' ', '(', '['])
        .filter_map(|part| part.rsplit("::").next())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_tensor_is_the_same_however_it_is_stored_or_asked_for() {
        let mut blob = Blob::new(Tensor::scalar(3));
        assert_eq!(blob.tensor().unwrap(), blob.get::<Tensor>().unwrap());
        assert_eq!(blob.tensor_mut().item::<i32>().unwrap(), 3);
    }

    #[test]
    fn a_wrong_type_names_both() {
        let message = |blob: Blob| blob.get::<Arc<String>>().unwrap_err().to_string();
        assert_eq!(message(Blob::default()), "expected a Arc<String>, found nothing");
        assert_eq!(
            message(Tensor::scalar(1.0f32).into()),
            "expected a Arc<String>, found float32[]"
        );
    }
}
