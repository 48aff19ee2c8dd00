//! The settings that a function is bound with.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};

/// Named values, each set once. A function ignores keys that it does not know.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FuncConfig(BTreeMap<String, ConfigValue>);

/// A value in a [`FuncConfig`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ConfigValue {
    /// A flag.
    Bool(bool),
    /// An integer. It can also be read as a float, and 0 and 1 as a flag.
    Int(i64),
    /// A float.
    Float(f64),
    /// Text.
    Text(String),
    /// Several values.
    List(Vec<ConfigValue>),
}

/// A type that a [`ConfigValue`] can be read as.
pub trait FromConfig: Sized {
    /// What an error message calls this type.
    fn expected() -> String;

    /// The value, if it has this type and is within its range.
    fn from_config(value: &ConfigValue) -> Option<Self>;
}

impl FuncConfig {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key.
    ///
    /// # Errors
    /// If it is already set.
    pub fn set(&mut self, key: &str, value: impl Into<ConfigValue>) -> Result<()> {
        ensure!(!self.contains(key), "key `{key}` is already set");
        self.0.insert(key.to_owned(), value.into());
        Ok(())
    }

    /// Like [`set`](Self::set), for chaining.
    pub fn with(mut self, key: &str, value: impl Into<ConfigValue>) -> Result<Self> {
        self.set(key, value)?;
        Ok(self)
    }

    /// A copy that lacks these keys.
    #[doc(hidden)]
    #[must_use]
    pub fn without(&self, keys: &[&str]) -> Self {
        let mut copy = self.clone();
        copy.0.retain(|key, _| !keys.contains(&key.as_str()));
        copy
    }

    /// Whether `key` is set.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The keys that are set, sorted, with their values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &ConfigValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The value of a key that must be set.
    pub fn get<T: FromConfig>(&self, key: &str) -> Result<T> {
        self.find(key)?.with_context(|| format!("`{key}` is missing; expected {}", T::expected()))
    }

    /// The value of a key, or `default` if it is not set.
    pub fn get_or<T: FromConfig>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.find(key)?.unwrap_or(default))
    }

    /// The value of a key, if it is set. One that is no `T` is an error.
    pub fn find<T: FromConfig>(&self, key: &str) -> Result<Option<T>> {
        let convert = |value| {
            T::from_config(value)
                .with_context(|| format!("`{key}`: expected {}, found {value}", T::expected()))
        };
        self.0.get(key).map(convert).transpose()
    }
}

impl fmt::Display for ConfigValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::List(values) => {
                write!(f, "[{}]", values.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

impl fmt::Display for FuncConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        write!(f, "{{{}}}", pairs.join(", "))
    }
}

macro_rules! conversions {
    ($($type:ty, $expected:literal, |$from:ident| $into:expr, { $($pattern:pat => $read:expr),+ };)*) => {$(
        impl From<$type> for ConfigValue {
            fn from($from: $type) -> Self {
                $into
            }
        }

        impl FromConfig for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn from_config(value: &ConfigValue) -> Option<Self> {
                use ConfigValue::*;
                match value {
                    $($pattern => $read,)+
                    _ => None,
                }
            }
        }
    )*};
}

conversions! {
    bool, "true or false", |flag| Self::Bool(flag), { Bool(flag) => Some(*flag), Int(int @ (0 | 1)) => Some(*int == 1) };
    i32, "a 32-bit integer", |int| Self::Int(int.into()), { Int(int) => (*int).try_into().ok() };
    i64, "an integer", |int| Self::Int(int), { Int(int) => Some(*int) };
    usize, "a non-negative integer", |int| Self::Int(int.try_into().unwrap_or(i64::MAX)), { Int(int) => (*int).try_into().ok() };
    f32, "a number", |float| Self::Float(float.into()), { Float(float) => Some(*float as f32), Int(int) => Some(*int as f32) };
    f64, "a number", |float| Self::Float(float), { Float(float) => Some(*float), Int(int) => Some(*int as f64) };
    String, "text", |text| Self::Text(text), { Text(text) => Some(text.clone()) };
}

impl From<&str> for ConfigValue {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<T: Into<Self>> From<Vec<T>> for ConfigValue {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(T::into).collect())
    }
}

impl<T: Into<Self> + Clone> From<&[T]> for ConfigValue {
    fn from(values: &[T]) -> Self {
        values.to_vec().into()
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for ConfigValue {
    fn from(values: [T; N]) -> Self {
        Vec::from(values).into()
    }
}

impl<T: FromConfig> FromConfig for Vec<T> {
    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }

    fn from_config(value: &ConfigValue) -> Option<Self> {
        let ConfigValue::List(values) = value else { return None };
        values.iter().map(T::from_config).collect()
    }
}

impl<T: FromConfig, const N: usize> FromConfig for [T; N] {
    fn expected() -> String {
        format!("a list of {N}, each item {}", T::expected())
    }

    fn from_config(value: &ConfigValue) -> Option<Self> {
        Vec::from_config(value)?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_typed_and_every_error_names_the_key() {
        let mut config =
            FuncConfig::new().with("strides", [2, 1]).unwrap().with("pad", -1).unwrap();
        assert_eq!(config.get::<[usize; 2]>("strides").unwrap(), [2, 1]);
        assert_eq!(config.get::<f32>("pad").unwrap(), -1.0);
        let errors = [
            (config.get::<i64>("groups").unwrap_err(), "`groups` is missing; expected an integer"),
            (
                config.get::<usize>("pad").unwrap_err(),
                "`pad`: expected a non-negative integer, found -1",
            ),
            (
                config.get_or("strides", false).unwrap_err(),
                "`strides`: expected true or false, found [2, 1]",
            ),
            (config.set("pad", 0).unwrap_err(), "key `pad` is already set"),
        ];
        for (error, message) in errors {
            assert_eq!(error.to_string(), message);
        }
    }
}
