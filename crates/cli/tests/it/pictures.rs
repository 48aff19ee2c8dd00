use image::{Rgb, RgbImage};
use serde_json::json;

use crate::Folder;

/// A net that returns its input, and a picture of a reddish pixel beside a bluish one.
fn folder() -> (Folder, RgbImage) {
    let folder = Folder::new();
    folder.write("copy.pbtxt", "op { type: 'Copy' input: 'x' output: 'y' }");
    let picture = RgbImage::from_vec(2, 1, vec![200, 20, 10, 30, 40, 250]).unwrap();
    picture.save(folder.path("in.png")).unwrap();
    (folder, picture)
}

#[test]
fn options_give_the_order_and_scale_of_the_values() {
    let (folder, _) = folder();
    let cases = [
        ("", json!([1, 3, 1, 2]), json!([10.0, 250.0, 20.0, 40.0, 200.0, 30.0])),
        (
            "--channels rgba --layout nhwc --pixels uint8",
            json!([1, 1, 2, 4]),
            json!([200, 20, 10, 255, 30, 40, 250, 255]),
        ),
        (
            "--channels rgb --mean 100,-20,10 --scale 1/2",
            json!([1, 3, 1, 2]),
            json!([50.0, -35.0, 20.0, 30.0, 0.0, 120.0]),
        ),
        ("--channels gray", json!([1, 1, 1, 2]), json!([73.0, 61.0])),
        ("--size 1", json!([1, 3, 1, 1]), json!([130.0, 30.0, 115.0])),
        ("--size 1 --crop", json!([1, 3, 1, 1]), json!([10.0, 20.0, 200.0])),
    ];
    for (options, shape, values) in cases {
        let output = &folder.json(&format!("run copy.pbtxt -i in.png {options}"))["outputs"][0];
        assert_eq!((&output["shape"], &output["values"]), (&shape, &values), "{options}");
    }
}

#[test]
fn a_written_picture_undoes_the_options() {
    let (folder, picture) = folder();
    for options in [
        "",
        "--channels rgb --mean 1,2,3 --scale 1/255",
        "--layout nhwc --channels bgra --pixels uint8",
    ] {
        folder.run(&format!("run copy.pbtxt -i in.png -o out.png {options}"));
        assert_eq!(image::open(folder.path("out.png")).unwrap().into_rgb8(), picture, "{options}");
    }
    folder.assert_fails("run copy.pbtxt -i [1,2] -o out.png", "is not one picture");
}

#[test]
fn a_photograph_is_turned_as_its_camera_says_and_must_be_whole() {
    let (folder, _) = folder();
    RgbImage::from_pixel(16, 8, Rgb([90; 3])).save(folder.path("flat.jpg")).unwrap();
    let jpeg = folder.read("flat.jpg");
    // An Exif segment with one entry: orientation 6, a quarter turn clockwise.
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    folder.write("turned.jpg", [&jpeg[..2], exif, &jpeg[2..]].concat());
    let result = folder.json("run copy.pbtxt -i turned.jpg --channels gray");
    assert_eq!(result["outputs"][0]["shape"], json!([1, 1, 16, 8]));
    assert_eq!(result["outputs"][0]["values"][0], json!(90.0));

    folder.write("cut.jpg", &jpeg[..jpeg.len() - 4]);
    folder.assert_fails("run copy.pbtxt -i cut.jpg", "truncated");
}
