//! Runs a model, and prints the name of every public operator and function that is linked in.

use doppio::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let double = OperatorDef::new("Scale", ["x"], ["y"]).with_arg("scale", 2.0);
    let predictor = Predictor::new(NetDef::default(), NetDef::new("double").with_op(double))?;
    assert_eq!(predictor.run(&[&Tensor::scalar(21.0f32)])?, [Tensor::scalar(42.0f32)]);

    for operator in doppio::net::operators().filter(|operator| !operator.is_internal()) {
        println!("{}", operator.name());
    }
    for function in doppio::function::functions().filter(|function| !function.is_internal()) {
        println!("{}", function.name());
    }
    Ok(())
}
