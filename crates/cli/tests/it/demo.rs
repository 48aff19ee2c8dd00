use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::Folder;

#[test]
fn the_demo_learns_digits_and_keeps_a_model_that_loads() {
    let folder = Folder::new();
    let result = folder.json("demo --epochs 3 --output model");
    assert_eq!(result["held_out"], 360);
    assert!(result["accuracy"].as_f64().unwrap() > 0.8, "{result}");
    let summary = folder.run("inspect model/predict_net.pb --init model/init_net.pb");
    assert!(summary.contains("probabilities"), "{summary}");
}

#[test]
fn the_demo_reads_idx_files_gzipped_or_not() {
    let folder = Folder::new();
    folder.assert_fails("demo --data .", "has no train-images-idx3-ubyte or");

    // Twenty images of 20 by 22 pixels, bright at the top or at the bottom.
    let labels = Vec::from_iter((0..20).map(|at| at % 2));
    let pixels = labels.iter().flat_map(|&label| [[255 * label; 220], [255 - 255 * label; 220]]);
    let mut images = vec![0, 0, 8, 3, 0, 0, 0, 20, 0, 0, 0, 20, 0, 0, 0, 22];
    images.extend(pixels.flatten());
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&images).unwrap();
    folder.write("train-images-idx3-ubyte.gz", gzip.finish().unwrap());
    folder.write("t10k-images-idx3-ubyte", &images);
    for part in ["train", "t10k"] {
        folder.write(
            &format!("{part}-labels-idx1-ubyte"),
            [&[0, 0, 8, 1, 0, 0, 0, 20], &*labels].concat(),
        );
    }
    assert_eq!(folder.json("demo --data . --epochs 10")["accuracy"], 1.0);

    folder.write("t10k-images-idx3-ubyte", &images[..100]);
    folder.assert_fails("demo --data .", "needs 8800 bytes, found 84");
}
