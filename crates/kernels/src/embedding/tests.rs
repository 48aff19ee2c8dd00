use doppio_gemm::testing::{Cases, assert_close, for_each_isa};
use half::f16;

use super::*;

#[test]
fn every_kind_of_table_sums_at_every_width() {
    const ROWS: usize = 9;
    let mut cases = Cases::new(1);
    for_each_isa(|| {
        for width in [1, 3, 8, 17, 64, 125, 255] {
            let halves: Vec<_> =
                cases.values(ROWS * width).into_iter().map(f16::from_f32).collect();
            let floats: Vec<_> = halves.iter().map(|half| half.to_f32()).collect();
            let mut codes = vec![0; ROWS * RowFormat::BYTES.row_len(width)];
            let mut decoded = floats.clone();
            quantize_rows(&floats, width, RowFormat::BYTES, Fit::Bytes, &mut codes);
            dequantize_rows(&codes, width, RowFormat::BYTES, &mut decoded);
            assert_close(&decoded, &floats, 1.01 / 255.0, width);

            let starts = [0, 0, 5, 6, 6, 40];
            let weights = cases.values(40);
            let rows: Vec<_> = (0..40).map(|_| cases.size(0..=ROWS - 1) as i64).collect();
            let indices = Some(Indices::I64(&rows));
            let mean = cases.flip();
            let lookup = Lookup { width, indices, weights: Some(&weights), starts: &starts, mean };
            for (table, values) in [
                (Table::F32(&floats), &floats),
                (Table::F16(&halves), &floats),
                (Table::Quantized(&codes), &decoded),
            ] {
                let expected = (0..5 * width).map(|at| {
                    let segment = starts[at / width]..starts[at / width + 1];
                    let count = if mean { segment.len().max(1) } else { 1 };
                    let terms =
                        segment.map(|i| weights[i] * values[rows[i] as usize * width + at % width]);
                    terms.sum::<f32>() / count as f32
                });
                let mut sums = vec![f32::NAN; 5 * width];
                lookup.sum(table, &mut sums);
                assert_close(&sums, &Vec::from_iter(expected), 1e-5, width);
            }
        }
    });
}

#[test]
fn packed_rows_sum_as_their_decoded_values_do() {
    const ROWS: usize = 5;
    let mut cases = Cases::new(2);
    for_each_isa(|| {
        for bits in [2, 4, 8] {
            for width in [4, 20, 64, 100, 132, 268] {
                let format = RowFormat { bits, half_scales: true };
                let values = cases.values(ROWS * width);
                let mut bytes = vec![0; ROWS * format.row_len(width)];
                let mut decoded = values.clone();
                let fit = Fit::Coarse { bits, search: false };
                quantize_rows(&values, width, format, fit, &mut bytes);
                dequantize_rows(&bytes, width, format, &mut decoded);
                assert_close(&decoded, &values, 1.2 / ((1 << bits) - 1) as f32, width);

                let indices = Some(Indices::I32(&[4, 0, 1, 4, 2, 3]));
                let weights = Some(&cases.values(6)[..]);
                let lookup = Lookup { width, indices, weights, starts: &[0, 0, 5, 6], mean: true };
                let mut found = vec![f32::NAN; 3 * width];
                let mut expected = found.clone();
                lookup.sum(Table::Packed(Packed { bytes: &bytes, bits, scales: None }), &mut found);
                lookup.sum(Table::F32(&decoded), &mut expected);
                assert_close(&found, &expected, 1e-5, width);
            }
        }
    });
}

#[test]
fn searching_clips_an_outlier_and_lowers_the_error() {
    let mut values = Cases::new(3).values(200);
    // As in Caffe2, the search keeps only a local minimum, which must lie within a sixth of the range.
    values[7] = 1.1;
    let format = RowFormat { bits: 4, half_scales: true };
    let [plain, searched] = [false, true].map(|search| {
        let mut bytes = vec![0; format.row_len(200)];
        let mut decoded = values.clone();
        quantize_rows(&values, 200, format, Fit::Coarse { bits: 4, search }, &mut bytes);
        dequantize_rows(&bytes, 200, format, &mut decoded);
        crate::distance::squared(&values, &decoded)
    });
    assert!(searched < plain, "{searched} against {plain}");
}

#[test]
fn the_first_stray_index_is_found() {
    assert_eq!(Indices::I32(&[0, 2]).find_outside(3), None);
    assert_eq!(Indices::I32(&[0, 3, -1]).find_outside(3), Some((1, 3)));
    assert_eq!(Indices::I64(&[1, i64::MIN]).find_outside(3), Some((1, i64::MIN)));
    assert_eq!(Indices::I64(&[0]).find_outside(0), Some((0, 0)));
}
