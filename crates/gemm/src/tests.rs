use crate::testing::{Cases, Terms, assert_close, for_each_isa};
use crate::*;

/// The data and strides of a dense, transposed, padded or scattered matrix.
fn operand(cases: &mut Cases, rows: usize, columns: usize) -> (Vec<f32>, [usize; 2]) {
    let strides =
        cases.pick(&[[columns, 1], [1, rows], [columns + 3, 1], [1, rows + 2], [2 * columns, 2]]);
    (cases.values(extent([rows, columns], strides)), strides)
}

fn reference(a: Matrix, b: Matrix) -> Vec<f32> {
    let dot =
        |i, j| (0..a.columns).map(|k| f64::from(a.at(i, k)) * f64::from(b.at(k, j))).sum::<f64>();
    (0..a.rows * b.columns).map(|index| dot(index / b.columns, index % b.columns) as f32).collect()
}

fn check(cases: &mut Cases, [m, k, n]: [usize; 3]) {
    let (a, a_strides) = operand(cases, m, k);
    let (b, b_strides) = operand(cases, k, n);
    let a = Matrix::strided(&a, m, k, a_strides[0], a_strides[1]);
    let b = Matrix::strided(&b, k, n, b_strides[0], b_strides[1]);
    let terms = Terms::new(cases, [m, n], true);
    let stride = n + cases.pick(&[0, 0, 5]);
    let old = cases.values(extent([m, n], [stride, 1]));
    let expected = terms.apply(&reference(a, b), &old, stride);
    let case = (m, k, n, a_strides, b_strides, stride);
    let tolerance = 3e-7 * (k + 8) as f32;
    for_each_isa(|| {
        let mut c = old.clone();
        gemm(a, b, &mut c, stride, &terms.epilogue());
        assert_close(&c, &expected, tolerance, ("gemm", case));

        let mut c = old.clone();
        let mut packed = vec![f32::NAN; packed_len(k, n)];
        pack(b, &mut packed);
        gemm_packed(a, &packed, Finiteness::Unknown, n, &mut c, stride, &terms.epilogue());
        assert_close(&c, &expected, tolerance, ("packed", case));
    });
}

#[test]
fn small_products_match_the_reference() {
    let mut cases = Cases::new(1);
    for _ in 0..1500 {
        let m = cases.size(0..=20);
        let k = cases.size(0..=70);
        let n = cases.size(0..=140);
        let shape = [m, k, cases.pick(&[n, n, n % 5, 1])];
        check(&mut cases, shape);
    }
}

#[test]
fn products_cut_into_blocks_and_parts_match_the_reference() {
    let mut cases = Cases::new(2);
    let shapes = [
        [7, 9001, 70],
        [601, 530, 21],
        [1, 700, 1003],
        [900, 333, 1],
        [40, 300, 515],
        [3, 2100, 90],
    ];
    for shape in shapes.repeat(4) {
        check(&mut cases, shape);
    }
}

#[test]
fn batches_match_the_reference() {
    let mut cases = Cases::new(3);
    for [batch, m, k, n] in
        [[128, 9, 64, 9], [2, 100, 120, 101], [5, 1, 17, 3], [3, 2, 0, 2], [0, 1, 1, 1]]
    {
        let a = cases.values(batch * m * k);
        let b = cases.values(batch * k * n);
        let operands =
            |i| (Matrix::new(&a[i * m * k..], m, k), Matrix::new(&b[i * k * n..], n, k).t());
        let product: Vec<f32> =
            (0..batch).map(operands).flat_map(|(a, b)| reference(a, b)).collect();
        let terms = Terms::new(&mut cases, [batch * m, n], true);
        let old = cases.values(product.len());
        for_each_isa(|| {
            let mut c = old.clone();
            gemm_batched(batch, operands, &mut c, &terms.epilogue());
            assert_close(&c, &terms.apply(&product, &old, n), 1e-4, [batch, m, k, n]);
        });
    }
}

#[test]
fn assigning_ignores_the_old_value_and_clamping_keeps_nan() {
    for_each_isa(|| {
        let mut c = [f32::NAN; 2 * 67];
        let relu = Epilogue { min: 0.0, ..Epilogue::ASSIGN };
        gemm(
            Matrix::new(&[-1.0, f32::NAN], 2, 1),
            Matrix::new(&[1.0; 67], 1, 67),
            &mut c,
            67,
            &relu,
        );
        assert!(c[..67] == [0.0; 67] && c[67..].iter().all(|value| value.is_nan()));
    });
}

#[test]
#[should_panic(expected = "output too short")]
fn a_short_output_is_refused() {
    let a = Matrix::new(&[0.0; 4], 2, 2);
    gemm(a, a, &mut [0.0; 3], 2, &Epilogue::ASSIGN);
}
