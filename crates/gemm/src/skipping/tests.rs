use super::suits;
use crate::testing::{Cases, Terms, assert_close, for_each_isa};
use crate::{Epilogue, Finiteness, Matrix, gemm, gemm_packed, pack, packed_len, tile_shape};

#[test]
fn products_of_rectified_operands_match_the_reference() {
    let mut cases = Cases::new(3);
    for [m, k, n] in [[64, 256, 128], [49, 203, 217], [301, 37, 200], [150, 700, 65]].repeat(3) {
        let a = cases.rectified(m * k);
        let b = cases.values(k * n);
        let [a, b] = [(&a, m, k), (&b, k, n)].map(|(data, rows, columns)| match cases.flip() {
            true => Matrix::new(data, rows, columns),
            false => Matrix::new(data, columns, rows).t(),
        });
        let dot =
            |at: usize| (0..k).map(|i| f64::from(a.at(at / n, i) * b.at(i, at % n))).sum::<f64>();
        let product = Vec::from_iter((0..m * n).map(|at| dot(at) as f32));
        let terms = Terms::new(&mut cases, [m, n], true);
        let old = cases.values(m * (n + 3));
        let expected = terms.apply(&product, &old, n + 3);
        for_each_isa(|| {
            assert_eq!(suits(a, n), tile_shape().lanes >= 8);
            let mut plain = old.clone();
            let mut prepared = old.clone();
            gemm(a, b, &mut plain, n + 3, &terms.epilogue());
            let mut packed = vec![f32::NAN; packed_len(k, n)];
            pack(b, &mut packed);
            gemm_packed(
                a,
                &packed,
                Finiteness::of(&packed),
                n,
                &mut prepared,
                n + 3,
                &terms.epilogue(),
            );
            assert_close(&[plain, prepared].concat(), &expected.repeat(2), 1e-4, (m, k, n));
        });
    }
}

#[test]
fn zero_times_an_infinity_or_nan_is_nan() {
    let mut cases = Cases::new(5);
    let [m, k, n] = [70, 200, 200];
    for special in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN].repeat(4) {
        let a = cases.rectified(m * k);
        let mut b = cases.values(k * n);
        let row = cases.size(0..=k - 1);
        let column = cases.size(0..=n - 1);
        b[row * n + column] = special;
        let a = Matrix::new(&a, m, k);
        let b = Matrix::new(&b, k, n);
        let dot = |at: usize| (0..k).map(|i| a.at(at / n, i) * b.at(i, at % n)).sum::<f32>();
        let expected = Vec::from_iter((0..m * n).map(dot));
        for_each_isa(|| {
            let mut c = vec![0.0; m * n];
            gemm(a, b, &mut c, n, &Epilogue::ASSIGN);
            assert_close(&c, &expected, 1e-4, (special, row, column));
            let mut packed = vec![0.0; packed_len(k, n)];
            pack(b, &mut packed);
            gemm_packed(a, &packed, Finiteness::of(&packed), n, &mut c, n, &Epilogue::ASSIGN);
            assert_close(&c, &expected, 1e-4, ("packed", special, row, column));
        });
    }
}

#[test]
fn nan_is_not_skipped_and_dense_operands_are_left_alone() {
    let mut cases = Cases::new(4);
    let mut a = cases.rectified(128 * 128);
    let b = cases.values(128 * 128);
    let mut c = vec![0.0; 128 * 128];
    a[5] = f32::NAN;
    let [a, b] = [&a, &b].map(|data| Matrix::new(data, 128, 128));
    gemm(a, b, &mut c, 128, &Epilogue::ASSIGN);
    assert!(c.iter().enumerate().all(|(at, value)| value.is_nan() == (at < 128)));
    assert!(!suits(b, 128));
}
