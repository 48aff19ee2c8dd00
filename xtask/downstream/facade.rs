//! Runs a model, and prints the name of every operator and function that is linked in.

use doppio::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let double = OperatorDef::new("Scale", ["x"], ["y"]).with_arg("scale", 2.0);
    let predictor = Predictor::new(NetDef::default(), NetDef::new("double").with_op(double))?;
    assert_eq!(predictor.run(&[&Tensor::scalar(21.0f32)])?, [Tensor::scalar(42.0f32)]);

    doppio::net::operators().for_each(|operator| println!("{}", operator.name()));
    doppio::function::functions().for_each(|function| println!("{}", function.name()));
    Ok(())
}
