//! Cases whose references are `ndarray`'s views.

use anyhow::{Context, Result};
use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, OutputGrad};
use doppio_function_registry::testing::{Case, integers, uniform};
use doppio_tensor::ndarray::{ArrayD, Axis, Slice, concatenate};
use doppio_tensor::{DType, Tensor, with_dtype};

register_cases!(transposes);
register_cases!(shuffles);
register_cases!(slices_and_repeats);
register_cases!(joins);
register_cases!(gathers);
register_cases!(resamplings);

/// A case of one `float32` input, whose reference may leave its result in any shape.
fn moving(
    function: &str,
    shape: &[usize],
    reference: impl Fn(ArrayD<f32>) -> Result<ArrayD<f32>> + 'static,
) -> Case {
    Case::new(function, [uniform(shape)], move |inputs, outputs| {
        let shape = outputs[0].shape().to_vec();
        let moved = reference(inputs[0].view::<f32>()?.to_owned())?;
        outputs[0].assign(&shape, &Vec::from_iter(moved))
    })
}

fn permuting(function: &str, x: Tensor, axes: &'static [usize]) -> Case {
    Case::new(function, [x], move |inputs, outputs| {
        with_dtype!(inputs[0].dtype(), T in [u8, i16, f32, i64] => {
            outputs[0].assign_array(&inputs[0].view::<T>()?.permuted_axes(axes))
        })
    })
}

fn transposes() -> Vec<Case> {
    let table: [(&[usize], &[usize]); 8] = [
        (&[], &[]),
        (&[2, 0, 3], &[2, 0, 1]),
        (&[19, 33], &[1, 0]),
        (&[2, 5, 3, 4], &[0, 2, 1, 3]),
        (&[2, 9, 3, 10], &[3, 2, 0, 1]),
        (&[2, 3, 2, 3, 2], &[4, 3, 2, 1, 0]),
        (&[5, 90, 100], &[0, 2, 1]),
        (&[50, 40, 20], &[1, 0, 2]),
    ];
    let mut cases = Vec::from(
        table.map(|(shape, axes)| permuting("Transpose", uniform(shape), axes).key("axes", axes)),
    );
    for dtype in [DType::U8, DType::I16, DType::I64] {
        let x = with_dtype!(dtype, T in [u8, i16, i64] => {
            Tensor::from_slice(&[2, 3, 4], &Vec::<T>::from_iter(0..24))
        });
        cases.push(permuting("Transpose", x.expect("24 values"), &[2, 1, 0]));
    }
    for channels in [1, 2, 3, 4, 17] {
        let forward = permuting("NCHW2NHWC", uniform(&[2, channels, 5, 7]), &[0, 2, 3, 1]);
        cases.push(forward.backward("NHWC2NCHW", &[OutputGrad(0)], &[0]));
    }
    cases.push(permuting("NHWC2NCHW", uniform(&[2, 9, 11]), &[0, 2, 1]));
    cases
}

fn shuffles() -> Vec<Case> {
    let table = [("NCHW", 1, 3), ("NHWC", 3, 2), ("NHWC", 3, 6), ("NHWC", 3, 12)];
    let case = |(order, axis, groups): (&str, usize, usize)| {
        let sources: Vec<_> = (0..12).map(|to| to % groups * (12 / groups) + to / groups).collect();
        moving("ChannelShuffle", &[2, 12, 3, 12], move |x| Ok(x.select(Axis(axis), &sources)))
            .key("group", groups)
            .key("order", order)
            .backward("ChannelShuffleGradient", &[OutputGrad(0)], &[0])
    };
    table.map(case).into()
}

fn slices_and_repeats() -> Vec<Case> {
    let slice = |(starts, ends): ([usize; 3], [usize; 3])| {
        let bounds = move |axis: usize| Slice::from(starts[axis]..ends[axis]);
        moving("Slice", &[3, 4, 5], move |x| {
            Ok(x.slice_each_axis(|axis| bounds(axis.axis.index())).to_owned())
        })
        .key("starts", starts)
        .key("ends", ends)
        .backward("SliceGradient", &[Input(0), OutputGrad(0)], &[0])
    };
    let tile = |axis: usize| {
        moving("Tile", &[2, 3, 1], move |x| Ok(concatenate(Axis(axis), &vec![x.view(); 3])?))
            .key("tiles", 3)
            .key("axis", axis)
    };
    let expand = |shape: &[usize]| {
        moving("Expand", shape, |x| Ok(x.broadcast(&[2, 3, 4][..]).context("shape")?.to_owned()))
            .key("shape", [2, 3, 4])
    };
    let boxes = [([0, 1, 0], [3, 3, 5]), ([1, 0, 2], [3, 3, 3]), ([0, 4, 0], [3, 4, 5])];
    let expanded = [&[][..], &[3, 1], &[2, 1, 4]];
    boxes.map(slice).into_iter().chain([0, 1, 2].map(tile)).chain(expanded.map(expand)).collect()
}

fn joins() -> Vec<Case> {
    let table: [(usize, [usize; 3], &[usize]); 5] = [
        (0, [0, 3, 2], &[2, 1]),
        (1, [3, 0, 2], &[2, 0, 5]),
        (2, [0, 3, 0], &[1, 1]),
        (1, [1, 0, 1000], &[40, 3]),
        (2, [30, 30, 0], &[3, 40]),
    ];
    let case = |(axis, mut shape, sizes): (usize, [usize; 3], &[usize])| {
        let parts = sizes.iter().map(|&size| {
            shape[axis] = size;
            uniform(&shape)
        });
        let reference = move |parts: &[Tensor], outputs: &mut [Tensor]| {
            let views = parts.iter().map(Tensor::view::<f32>).collect::<Result<Vec<_>>>()?;
            outputs[0].assign_array(&concatenate(Axis(axis), &views)?)
        };
        let small = sizes.iter().sum::<usize>() < 10;
        let differentiated = Vec::from_iter(0..sizes.len());
        let case = Case::new("Concat", Vec::from_iter(parts), reference)
            .key("axis", axis)
            .key("split", sizes);
        if small { case.backward("Split", &[OutputGrad(0)], &differentiated) } else { case }
    };
    table.map(case).into()
}

fn gathers() -> Vec<Case> {
    let table: [(&str, usize, &[usize], usize); 5] = [
        ("Gather", 0, &[5, 3], 4),
        ("Gather", 0, &[5, 70], 600),
        ("Gather", 2, &[2, 3, 5], 7),
        ("Gather", 0, &[5, 3], 0),
        ("BatchGather", 1, &[3, 5, 2], 6),
    ];
    let case = |(function, axis, shape, count): (&str, usize, &[usize], usize)| {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let indices = Vec::from_iter(inputs[1].data::<i32>()?.iter().map(|&at| at as usize));
            outputs[0].assign_array(&inputs[0].view::<f32>()?.select(Axis(axis), &indices))
        };
        let case = Case::new(function, [uniform(shape), integers::<i32>(&[count], 5)], reference)
            .key("axis", axis);
        let operands = [Input(0), Input(1), OutputGrad(0)];
        if count < 10 { case.backward("BatchGatherGradient", &operands, &[0]) } else { case }
    };
    table.map(case).into()
}

fn resamplings() -> Vec<Case> {
    let mut cases = Vec::new();
    for (order, shape, height) in [("NCHW", [2, 2, 3, 4], 2), ("NHWC", [2, 3, 4, 2], 1)] {
        let picking = |function, rows: &'static [usize], columns: &'static [usize]| {
            let pick = move |x: ArrayD<f32>| {
                Ok(x.select(Axis(height), rows).select(Axis(height + 1), columns))
            };
            moving(function, &shape, pick).key("order", order)
        };
        let framed = move |x: ArrayD<f32>| {
            let mut shape = x.shape().to_vec();
            (shape[height], shape[height + 1]) = (5, 6);
            let mut y = ArrayD::from_elem(shape, 0.5);
            let mut rows = y.slice_axis_mut(Axis(height), Slice::from(1..4));
            rows.slice_axis_mut(Axis(height + 1), Slice::from(1..5)).assign(&x);
            Ok(y)
        };
        let pads = [
            moving("PadImage", &shape, framed).key("order", order).key("pad", 1).key("value", 0.5),
            picking("PadImage", &[0, 0, 0, 1, 2], &[1, 2, 3, 3])
                .key("mode", "edge")
                .key("pads", [2, -1, 0, 1]),
            picking("PadImage", &[1, 0, 1, 2, 1, 0, 1], &[2, 1, 0, 1, 2, 3])
                .key("mode", "reflect")
                .key("pads", [1, 2, 3, 0]),
        ];
        cases.extend(pads.map(|case| case.backward("PadImageGradient", &[OutputGrad(0)], &[0])));
        cases.push(
            picking("ResizeNearest", &[0, 0, 1, 1, 2, 2], &[0, 0, 1, 2, 2, 3])
                .key("height_scale", 2.0)
                .key("width_scale", 1.5)
                .backward("ResizeNearestGradient", &[OutputGrad(0), Input(0)], &[0]),
        );
    }
    // Two rows become three, and then three columns five, by putting means between neighbours.
    let halfway = |mut x: ArrayD<f32>| {
        for (axis, low, high) in
            [(2, &[0, 0, 1][..], &[0, 1, 1][..]), (3, &[0, 0, 1, 1, 2], &[0, 1, 1, 2, 2])]
        {
            x = (x.select(Axis(axis), low) + x.select(Axis(axis), high)) / 2.0;
        }
        Ok(x)
    };
    cases.push(
        moving("UpsampleBilinear", &[2, 2, 2, 3], halfway)
            .key("height_scale", 1.5)
            .key("width_scale", 1.7)
            .backward("UpsampleBilinearGradient", &[OutputGrad(0), Input(0)], &[0]),
    );
    cases
}
