use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

use super::*;

fn random_channels(cases: &mut Cases) -> Channels {
    let (outer, inner) = cases.pick(&[(1, 1), (700, 1), (3, 5), (2, 19), (1, 5000)]);
    Channels { outer, count: cases.pick(&[1, 2, 6, 18, 34]), inner }
}

#[test]
fn groups_far_from_zero_come_out_standard() {
    let mut cases = Cases::new(1);
    for_each_isa(|| {
        for _ in 0..20 {
            let channels = random_channels(&mut cases);
            let size = if channels.count.is_multiple_of(2) { cases.size(1..=2) } else { 1 };
            let x: Vec<_> = cases.values(channels.elements()).iter().map(|x| x + 300.0).collect();
            let group_of = |at: usize| at / channels.inner % channels.count / size;
            let average = |term: &dyn Fn(usize) -> f64| {
                let mut sums = vec![0.0; channels.count / size];
                (0..x.len()).for_each(|at| sums[group_of(at)] += term(at));
                Vec::from_iter(
                    sums.iter().map(|sum| (sum * sums.len() as f64 / x.len() as f64) as f32),
                )
            };
            let mean = average(&|at| x[at].into());
            let variance = average(&|at| f64::from(x[at] - mean[group_of(at)]).powi(2));

            let groups = Groups { channels, size };
            let mut found = [mean.clone(), mean.clone()];
            let [found_mean, found_variance] = &mut found;
            groups.moments(&x, found_mean, found_variance);
            assert_close(found_mean, &mean, 1e-4, groups);
            assert_close(found_variance, &variance, 1e-5, groups);

            let statistics = Statistics { mean: &mean, inverse_deviation: &variance };
            let mut y = x.clone();
            groups.normalize(None, statistics, None, &mut y);
            let expected =
                (0..x.len()).map(|at| (x[at] - mean[group_of(at)]) * variance[group_of(at)]);
            assert_close(&y, &Vec::from_iter(expected), 1e-4, groups);
        }
    });
}

#[test]
fn response_windows_stop_at_the_first_and_last_channel() {
    let mut cases = Cases::new(2);
    for_each_isa(|| {
        for _ in 0..20 {
            let channels @ Channels { count, inner, .. } = random_channels(&mut cases);
            let reach = [cases.size(0..=3), cases.pick(&[0, 2, usize::MAX / 2])];
            let power = cases.pick(&[0.5, 0.75, 1.3]);
            let response = Response { channels, reach, bias: 2.0, scale: 0.3, power };
            let x = cases.values(channels.elements());
            let expected = (0..x.len()).map(|at| {
                let channel = at / inner % count;
                let window = channel.saturating_sub(reach[0])..count.min(channel + reach[1] + 1);
                let sum: f32 =
                    window.map(|other| x[at + other * inner - channel * inner].powi(2)).sum();
                x[at] * (2.0 + 0.3 * sum).powf(-power)
            });
            let mut denominators = x.clone();
            let mut y = x.clone();
            response.denominators(&x, &mut denominators);
            response.normalize(&x, &denominators, &mut y);
            assert_close(&y, &Vec::from_iter(expected), 1e-5, response);
        }
    });
}
