//! Each function against its `float32` namesake, between plain conversions.

use anyhow::Result;
use doppio_function_registry::testing::{Case, integers, uniform};
use doppio_function_registry::{BoundFunction, BufferArg, ConfigValue, FuncConfig, register_cases};
use doppio_tensor::{DType, Device, Tensor};

use crate::reference::values;

const INPUT_ENCODINGS: [[f32; 2]; 3] = [[0.0213, 120.0], [0.0037, 131.0], [0.0101, 7.0]];
const OUTPUT_ENCODING: [f32; 2] = [0.017_31, 90.0];

/// Sums of products are first rounded to 128ths of the output's step, so halves start this early.
const EARLY_HALF: f32 = 1.0 / 256.0;

register_cases!(|| {
    let images = || bytes(&[2, 4, 5, 6]);
    let window = [("order", "NHWC".into()), ("kernel", 2.into()), ("pad", 1.into())];
    let counting = [&window[..], &[("count_include_pad", 1.into())]].concat();
    let grouped = [&window[..], &[("group", 2.into()), ("stride", 2.into())]].concat();
    // Samples fall on pixels, where weights in 255ths are exact.
    let rois = Tensor::from_slice(&[1, 5], &[1.0f32, 1.0, 0.0, 3.0, 2.0]).expect("it is small");
    let mut cases = vec![
        case("Int8Quantize", "Sum", vec![uniform(&[3, 7])], &[]),
        case("Int8Dequantize", "Sum", vec![images()], &[]),
        case("Int8ConvTranspose", "ConvTranspose", vec![images(), bytes(&[6, 2, 2, 5])], &grouped),
        case("Int8LeakyRelu", "LeakyRelu", vec![images()], &[("alpha", 0.3.into())]),
        case(
            "Int8RoIAlign",
            "RoIAlign",
            vec![images(), rois],
            &[window[0].clone(), ("sampling_ratio", 1.into())],
        ),
    ];
    for name in ["Relu", "Sigmoid", "Tanh", "Softmax"] {
        cases.push(case(&format!("Int8{name}"), name, vec![bytes(&[5, 4])], &[]));
    }
    for relu in ["", "Relu"] {
        let mut add = |name: &str, inputs, keys: &[_]| {
            cases.push(case(&format!("Int8{name}{relu}"), name, inputs, keys));
        };
        add("Conv", vec![images(), bytes(&[4, 2, 2, 3]), integers::<i32>(&[4], 9000)], &grouped);
        add("FC", vec![bytes(&[3, 2, 5]), bytes(&[4, 10]), uniform(&[4])], &[]);
        add("Sum", vec![images(), images(), images()], &[]);
        add("MaxPool", vec![images()], &window);
        add("AveragePool", vec![images()], &counting);
    }
    cases
});

fn bytes(shape: &[usize]) -> Tensor {
    let [values] = values(&[integers::<i32>(shape, 256)]);
    let values = Vec::from_iter(values.into_iter().map(|value| value as u8));
    Tensor::from_slice(shape, &values).expect("cases are small")
}

fn decode(input: &Tensor, [scale, zero_point]: [f32; 2]) -> Result<Tensor> {
    let [scale, zero_point] = match input.dtype() {
        DType::U8 => [scale, zero_point],
        DType::I32 => [INPUT_ENCODINGS[0][0] * INPUT_ENCODINGS[1][0], 0.0],
        _ => [1.0, 0.0],
    };
    let [values] = values(std::slice::from_ref(input));
    let real = values.into_iter().map(|value| (value as f32 - zero_point) * scale);
    Tensor::from_slice(input.shape(), &Vec::from_iter(real))
}

fn case(name: &str, namesake: &str, mut inputs: Vec<Tensor>, keys: &[(&str, ConfigValue)]) -> Case {
    let encodings = [&INPUT_ENCODINGS[..inputs.len()], &[OUTPUT_ENCODING]].concat();
    let encodings = Tensor::from_slice(&[encodings.len(), 2], encodings.as_flattened());
    inputs.insert(0, encodings.expect("cases are small"));
    let config = keys.iter().try_fold(FuncConfig::new(), |all, key| all.with(key.0, key.1.clone()));
    let config = config.expect("keys differ");
    let namesake = namesake.to_owned();
    let relu = name.ends_with("Relu") && !namesake.ends_with("Relu");
    let early = if name.contains("Conv") || name.contains("FC") { EARLY_HALF } else { 0.0 };
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let real = inputs[1..].iter().zip(INPUT_ENCODINGS).map(|(x, encoding)| decode(x, encoding));
        let real = real.collect::<Result<Vec<_>>>()?;
        let mut y = Tensor::default();
        BoundFunction::new(&namesake, Device::Cpu, &config)?
            .calc_into(&Vec::from_iter(real.iter().map(BufferArg::from)), &mut [&mut y])?;
        if outputs[0].dtype() == DType::F32 {
            return outputs[0].copy_from(&y);
        }
        for (byte, &y) in outputs[0].data_mut::<u8>()?.iter_mut().zip(y.data::<f32>()?) {
            let y = if relu { y.max(0.0) } else { y };
            *byte = (y / OUTPUT_ENCODING[0] + early.copysign(y) + OUTPUT_ENCODING[1]).round() as u8;
        }
        Ok(())
    };
    keys.iter().fold(Case::new(name, inputs, reference), |case, key| case.key(key.0, key.1.clone()))
}
