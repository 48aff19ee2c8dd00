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

#[cfg(test)]
mod tests {
    use doppio_net::WorkspaceExt;
    use doppio_proto::NetDef;
    use doppio_workspace::Workspace;

    use super::*;
    use crate::testing::tensor;

    #[test]
    fn a_warm_operator_notices_every_change_of_layout() {
        let workspace = Workspace::new();
        let x = workspace.create_blob("x");
        let y = workspace.create_blob("y");
        let negative = OperatorDef::new("Negative", ["x"], ["y"]);
        workspace.create_net(&NetDef::new("net").with_op(negative)).unwrap();
        let run = || workspace.run_net("net").and_then(|()| workspace.fetch("y")).unwrap();

        x.write().set(tensor(&[2], [1, 2]));
        assert_eq!([run(), run()], [tensor(&[2], [-1, -2]), tensor(&[2], [-1, -2])]);
        x.write().tensor_mut().append(&tensor(&[1], [3])).unwrap();
        assert_eq!(run(), tensor(&[3], [-1, -2, -3]));
        x.write().tensor_mut().reshape(&[3, 1]).unwrap();
        assert_eq!(run().shape(), [3, 1]);
        x.write().tensor_mut().assign(&[3, 1], &[1.0f32; 3]).unwrap();
        assert_eq!(run(), tensor(&[3, 1], [-1.0f32; 3]));
        y.write().clear();
        assert_eq!(run(), tensor(&[3, 1], [-1.0f32; 3]));
    }
}
