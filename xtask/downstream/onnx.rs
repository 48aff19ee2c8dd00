//! Runs the model `xor.onnx` at the given path, with no crate but `doppio-onnx`.

use doppio_onnx::{Model, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("expected the model's path")?;
    let predictor = Model::open(path)?.into_predictor()?;
    let outputs = predictor.run(&[&Tensor::from_slice(&[2, 2], &[0.0f32, 1.0, 1.0, 1.0])?])?;
    assert_eq!(outputs[0].data::<f32>()?, [1.0, 0.0]);
    Ok(())
}
