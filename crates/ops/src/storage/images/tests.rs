use std::io::Cursor;

use anyhow::Result;
use doppio_net::WorkspaceExt;
use doppio_proto::{Definition, DeviceOption, OperatorDef, TensorProto, TensorProtos};
use doppio_storage::{DbType, DbWriter};
use doppio_tensor::{ByteString, DType, Element, Tensor};
use doppio_workspace::Workspace;
use image::{ImageFormat, RgbImage};
use prost::Message;

use super::picture::luma;
use super::record::Datum;

fn field<T: Element>(shape: &[usize], values: &[T]) -> TensorProto {
    TensorProto::from_tensor(&Tensor::from_slice(shape, values).unwrap()).unwrap()
}

/// A list without a shape, as many programs write it.
fn list<T: Element>(values: &[T]) -> TensorProto {
    let mut list = field(&[values.len()], values);
    list.dims.clear();
    list.segment = None;
    list
}

fn encoded(bytes: &[u8]) -> TensorProto {
    field(&[], &[ByteString::from(bytes)])
}

/// A grey picture whose pixels count up in tens.
fn ramp(height: usize, width: usize) -> TensorProto {
    field(&[height, width], &Vec::from_iter((0..height * width).map(|index| 10 * index as u8)))
}

fn record<const N: usize>(fields: [TensorProto; N]) -> Vec<u8> {
    TensorProtos::new(fields).to_binary()
}

fn labelled(picture: TensorProto) -> Vec<u8> {
    record([picture, list(&[7])])
}

/// Reads one batch of a database that holds `record`. The arguments are `name=number` pairs.
fn read(record: &[u8], outputs: usize, arguments: &str) -> Result<Vec<Tensor>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pictures");
    let mut writer = DbWriter::create(&path, DbType::MiniDb)?;
    writer.put("first", record)?;
    writer.commit()?;

    let names = Vec::from_iter((0..outputs).map(|index| format!("y{index}")));
    let mut op = OperatorDef::new("ImageInput", OperatorDef::NO_BLOBS, names.clone())
        .with_arg("db", path.to_str().unwrap())
        .with_arg("batch_size", 1);
    op.device_option.get_or_insert_with(DeviceOption::default).random_seed = Some(1);
    for (name, value) in arguments.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        let integers: Result<Vec<i64>, _> = value.split(',').map(str::parse).collect();
        match integers.as_deref() {
            Ok(&[one]) => op.set_arg(name, one),
            Ok(several) => op.set_arg(name, several.to_vec()),
            Err(_) => op.set_arg(name, value.parse::<f32>()?),
        };
    }
    let workspace = Workspace::new();
    workspace.run_operator_once(&op)?;
    names.iter().map(|name| workspace.fetch(name)).collect()
}

fn pixels(record: &[u8], arguments: &str) -> Vec<f32> {
    read(record, 2, arguments).unwrap()[0].data().unwrap().to_vec()
}

#[test]
fn a_picture_is_bounded_scaled_by_area_and_cropped_in_the_centre() {
    let boxed = "bounding_ymin=1 bounding_xmin=0 bounding_height=2 bounding_width=2";
    let cases: [(_, &str, &[u8]); 9] = [
        (ramp(2, 4), "scale=2 crop=2", &[10, 20, 50, 60]),
        (ramp(4, 4), "scale=2 crop=2", &[25, 45, 105, 125]),
        (ramp(3, 3), "scale=2 crop=2", &[13, 27, 53, 67]),
        (ramp(2, 2), "scale=3 crop=3", &[0, 5, 10, 10, 15, 20, 20, 25, 30]),
        (ramp(2, 4), "scale=2 crop=2 warp=1", &[5, 25, 45, 65]),
        (ramp(4, 4), "minsize=2 crop=2", &[50, 60, 90, 100]),
        (ramp(1, 2), "minsize=2 crop=2", &[0, 10, 0, 10]),
        (ramp(3, 3), &format!("scale=2 crop=2 {boxed}"), &[30, 40, 60, 70]),
        (ramp(2, 2), &format!("scale=2 crop=2 {boxed}"), &[0, 10, 20, 30]),
    ];
    for (picture, arguments, expected) in cases {
        let found = pixels(&labelled(picture), &format!("is_test=1 color=0 mirror=1 {arguments}"));
        assert_eq!(found, Vec::from_iter(expected.iter().copied().map(f32::from)), "{arguments}");
    }
    let with_box = record([ramp(3, 3), list(&[7]), list(&[0, 1, 2, 2])]);
    assert_eq!(pixels(&with_box, &format!("color=0 scale=2 crop=2 {boxed}")), [10., 20., 40., 50.]);
}

#[test]
fn every_kind_of_record_gives_the_same_bgr_pixels() -> Result<()> {
    let bgr = [1u8, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 200];
    let rgb = Vec::from_iter(bgr.chunks(3).flat_map(|pixel| pixel.iter().rev().copied()));
    let mut png = Vec::new();
    RgbImage::from_raw(2, 2, rgb)
        .unwrap()
        .write_to(&mut Cursor::new(&mut png), ImageFormat::Png)?;
    let planes = vec![1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 200];
    let datum = |data, encoded| Datum { channels: 3, height: 2, width: 2, data, label: 7, encoded };

    for (record, is_datum) in [
        (labelled(field(&[2, 2, 3], &bgr)), 0),
        (labelled(encoded(&png)), 0),
        (datum(planes.clone(), false).encode_to_vec(), 1),
        (datum(png, true).encode_to_vec(), 1),
    ] {
        let arguments = format!("scale=2 crop=2 use_caffe_datum={is_datum}");
        let batch = read(&record, 2, &arguments)?;
        assert_eq!(batch[0], Tensor::from_slice(&[1, 2, 2, 3], &bgr.map(f32::from))?);
        assert_eq!(batch[1], Tensor::from_slice(&[1], &[7])?);
        assert_eq!(pixels(&record, &format!("{arguments} color=0")), [2., 5., 8., 67.]);
        let planar = pixels(&record, &format!("{arguments} use_gpu_transform=1"));
        assert!(planar.into_iter().eq(planes.iter().copied().map(f32::from)));
    }
    Ok(())
}

#[test]
fn channels_are_normalised_and_may_be_halves() -> Result<()> {
    let record = labelled(field(&[1, 1, 3], &[10u8, 20, 30]));
    let arguments = "scale=1 crop=1 mean=9 mean_per_channel=2,4,6 std=4";
    assert_eq!(pixels(&record, arguments), [2., 4., 6.]);
    let halves = &read(&record, 2, &format!("{arguments} output_type=12"))?[0];
    assert_eq!(halves.dtype(), DType::F16);
    assert_eq!(halves.data::<doppio_tensor::f16>()?[2].to_f32(), 6.0);
    Ok(())
}

#[test]
fn labels_of_every_type_come_before_the_further_outputs() -> Result<()> {
    let cases = [
        (0, vec![list(&[2.5f32])], Tensor::from_slice(&[1], &[2.5f32])?),
        (1, vec![list(&[2, 0])], Tensor::from_slice(&[1, 3], &[1, 0, 1])?),
        (1, vec![list(&[1.0f32])], Tensor::from_slice(&[1, 3], &[0., 1., 0.0f32])?),
        (1, vec![list::<i32>(&[])], Tensor::from_slice(&[1, 3], &[0; 3])?),
        (2, vec![list(&[4, 5, 6])], Tensor::from_slice(&[1, 3], &[4, 5, 6])?),
        (3, vec![list(&[2]), list(&[0.5f32])], Tensor::from_slice(&[1, 3], &[0., 0., 0.5f32])?),
        (4, vec![list(&[2]), list(&[0.5f32])], Tensor::from_slice(&[1], &[2])?),
        (5, vec![list(&[0.5f32; 3])], Tensor::from_slice(&[1, 3], &[0.5f32; 3])?),
    ];
    for (label_type, label, expected) in cases {
        let fields = [vec![ramp(1, 1)], label, vec![list(&[8i64, 9]), list(&[3u8])]].concat();
        let arguments =
            format!("scale=1 crop=1 label_type={label_type} num_labels=3 output_sizes=2,1");
        let batch = read(&TensorProtos::new(fields).to_binary(), 4, &arguments)?;
        assert_eq!(batch[1], expected, "type {label_type}");
        assert_eq!(batch[2], Tensor::from_slice(&[1, 2], &[8i64, 9])?);
        assert_eq!(batch[3], Tensor::from_slice(&[1, 1], &[3u8])?);
    }
    Ok(())
}

#[test]
fn training_takes_every_crop_and_its_mirror_image() {
    let batch = pixels(&labelled(ramp(2, 3)), "batch_size=64 color=0 scale=2 crop=2 mirror=1");
    let mut crops = Vec::from_iter(batch.chunks(4).map(|crop| [crop[0] as u8, crop[3] as u8]));
    crops.sort_unstable();
    crops.dedup();
    assert_eq!(crops, [[0, 40], [10, 30], [10, 50], [20, 40]]);
}

#[test]
fn a_seed_fixes_the_augmentation_with_any_number_of_threads() {
    let record = labelled(ramp(5, 4));
    let plain = "batch_size=9 crop=4 minsize=4";
    for option in ["scale_jitter_type=1", "random_scale=4,9", "color_jitter=1", "color_lighting=1"]
    {
        let with = |threads| pixels(&record, &format!("{plain} {option} decode_threads={threads}"));
        assert_eq!(with(1), with(3), "{option}");
        assert_ne!(with(1), pixels(&record, plain), "{option}");
    }
}

#[test]
fn each_jitter_moves_colours_along_its_own_line() {
    let bgr = [10u8, 100, 200];
    let record = labelled(field(&[1, 1, 3], &bgr));
    let bgr = bgr.map(f32::from);
    let off = "color_jitter=1 img_saturation=0 img_brightness=0 img_contrast=0";
    for (name, grey) in [("brightness", 0.0), ("saturation", luma(bgr)), ("contrast", luma(bgr))] {
        let batch = pixels(&record, &format!("batch_size=50 scale=1 crop=1 {off} img_{name}=0.25"));
        let factor =
            |pixel: &[f32], channel: usize| (pixel[channel] - grey) / (bgr[channel] - grey);
        assert!(batch.chunks(3).all(|pixel| (factor(pixel, 0) - factor(pixel, 2)).abs() < 1e-4));
        let reach = batch.chunks(3).map(|pixel| (factor(pixel, 0) - 1.0).abs()).fold(0.0, f32::max);
        assert!((0.2..0.2501).contains(&reach), "{name}: {reach}");
    }
}

#[test]
fn a_damaged_picture_is_black_unless_there_are_too_many() {
    let record = labelled(encoded(b"\xff\xd8\xff and no more"));
    assert_eq!(pixels(&record, "scale=2 crop=1 mean=5"), [-5.0; 3]);
    let error = read(&record, 2, "scale=2 crop=1 max_decode_error_ratio=0.5").unwrap_err();
    assert!(format!("{error:#}").contains("1 of the 1 pictures cannot be decoded"), "{error:#}");
}

#[test]
fn bad_records_and_arguments_are_named() {
    let good = labelled(ramp(2, 2));
    let short = Datum { channels: 3, height: 9, width: 9, data: vec![0], label: 0, encoded: false };
    let cases = [
        (good.clone(), "crop=3", "`crop` must be 1 to 2"),
        (good.clone(), "minsize=2", "give either `scale`"),
        (good.clone(), "label_type=1", "needs a positive `num_labels`"),
        (good.clone(), "label_type=1 num_labels=3", "7 is not among the 3 labels"),
        (good, "label_type=2 num_labels=3", "record `first`: the label: expected 3 values"),
        (record([ramp(2, 2)]), "color=1", "expected 2 tensors, found 1"),
        (labelled(field(&[1, 1, 2], &[0u8; 2])), "color=1", "1 or 3 channels"),
        (labelled(encoded(b"GIF89a")), "color=1", "image/gif, and not JPEG or PNG"),
        (short.encode_to_vec(), "use_caffe_datum=1", "cannot have 1 bytes"),
    ];
    for (record, arguments, expected) in cases {
        let error = read(&record, 2, &format!("scale=2 crop=2 {arguments}")).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}
