//! An operator's arguments as a function's keys.

use anyhow::Result;
use doppio_function_registry::{ConfigValue, FuncConfig};
use doppio_proto::{Argument, OperatorDef};

/// An operator's numbers, strings and lists of them, as keys. Of repeated names the first counts.
pub fn config_from_args(def: &OperatorDef) -> Result<FuncConfig> {
    let mut config = FuncConfig::new();
    for argument in &def.arg {
        if !config.contains(argument.name()) {
            config.set(argument.name(), config_value(argument))?;
        }
    }
    Ok(config)
}

fn config_value(argument: &Argument) -> ConfigValue {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    match argument {
        Argument { f: Some(float), .. } => (*float).into(),
        Argument { i: Some(int), .. } => (*int).into(),
        Argument { s: Some(bytes), .. } => text(bytes).into(),
        Argument { floats, .. } if !floats.is_empty() => floats[..].into(),
        Argument { ints, .. } if !ints.is_empty() => ints[..].into(),
        Argument { strings, .. } => Vec::from_iter(strings.iter().map(text)).into(),
    }
}
