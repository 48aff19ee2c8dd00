// Softmax, batch normalisation and local response normalisation.

WARP_KERNEL(softmax, Floats x, Index columns, Floats y) {
    FOR_ROWS(row) {
        Index first = row * columns;
        float top = -INFINITY, sum = 0;
        FOR_LANES(j, columns) top = fmaxf(top, x[first + j]);
        top = warp_fold(top, [](float a, float b) { return fmaxf(a, b); });
        FOR_LANES(j, columns) sum += y[first + j] = expf(x[first + j] - top);
        sum = warp_sum(sum);
        FOR_LANES(j, columns) y[first + j] /= sum;
    }
}

WARP_KERNEL(softmax_gradient, Floats y, Floats dy, Index columns, Floats dx) {
    FOR_ROWS(row) {
        Index first = row * columns;
        float dot = 0;
        FOR_LANES(j, columns) dot += y[first + j] * dy[first + j];
        dot = warp_sum(dot);
        FOR_LANES(j, columns) dx[first + j] = y[first + j] * (dy[first + j] - dot);
    }
}

// An array seen as `[outer, channels, inner]`.
struct Channels {
    Index outer, channels, inner;

    INLINE Index of(Index element) const { return element / inner % channels; }
    INLINE Index size() const { return outer * inner; }
    INLINE Index element(Index channel, Index member) const {
        return (member / inner * channels + channel) * inner + member % inner;
    }
};

// Gives each channel's mean and inverse deviation, and updates the running statistics. `sums` and
// `squares`, if present, are over that many `batches`.
WARP_KERNEL(batch_statistics, Floats x, Channels view, Floats sums, Floats squares, Index batches,
            float momentum, float epsilon, Floats running_mean, Floats running_variance,
            Floats means, Floats spreads) {
    FOR_ROWS(channel) {
        double n = double(batches) * view.size(), mean = 0, variance = 0;
        if (sums.present()) {
            mean = sums[channel] / n;
            variance = squares[channel] / n - mean * mean;
        } else {
            FOR_LANES(j, view.size()) mean += x[view.element(channel, j)];
            mean = warp_sum(mean) / n;
            FOR_LANES(j, view.size()) {
                double deviation = x[view.element(channel, j)] - mean;
                variance += deviation * deviation;
            }
            variance = warp_sum(variance) / n;
        }
        if (lane() != 0) continue;
        double unbiased = variance * n / larger(n - 1, 1.0);
        running_mean[channel] = momentum * running_mean[channel] + (1 - momentum) * mean;
        running_variance[channel] =
            momentum * running_variance[channel] + (1 - momentum) * unbiased;
        means[channel] = mean;
        spreads[channel] = 1 / sqrt(variance + epsilon);
    }
}

// A spread is a variance in a test, and otherwise an inverse deviation.
INLINE float inverse_deviation(float spread, bool is_test, float epsilon) {
    return is_test ? 1 / sqrtf(spread + epsilon) : spread;
}

KERNEL(batch_norm, Floats x, Channels view, Floats scale, Floats bias, Floats mean, Floats spread,
       Index is_test, float epsilon, Floats y) {
    FOR_ITEMS(i) {
        Index c = view.of(i);
        y[i] =
            (x[i] - mean[c]) * inverse_deviation(spread[c], is_test, epsilon) * scale[c] + bias[c];
    }
}

WARP_KERNEL(batch_norm_parameter_gradients, Floats x, Floats dy, Channels view, Floats mean,
            Floats spread, Index is_test, float epsilon, Floats dscale, Floats dbias) {
    FOR_ROWS(c) {
        double sum = 0, weighted = 0;
        FOR_LANES(j, view.size()) {
            Index at = view.element(c, j);
            sum += dy[at], weighted += dy[at] * (x[at] - mean[c]);
        }
        sum = warp_sum(sum), weighted = warp_sum(weighted);
        if (lane() != 0) continue;
        dbias[c] = sum;
        dscale[c] = view.size() ? weighted * inverse_deviation(spread[c], is_test, epsilon) : 0;
    }
}

KERNEL(batch_norm_input_gradient, Floats x, Floats dy, Channels view, Floats scale, Floats mean,
       Floats spread, Index is_test, float epsilon, Floats dscale, Floats dbias, Floats dx) {
    FOR_ITEMS(i) {
        Index c = view.of(i);
        float inverse = inverse_deviation(spread[c], is_test, epsilon);
        float through_statistics =
            (dbias[c] + (x[i] - mean[c]) * inverse * dscale[c]) / view.size();
        dx[i] = scale[c] * inverse * (dy[i] - (is_test ? 0 : through_statistics));
    }
}

// Calls `visit` with the element at the same pixel in each channel of a window around `element`.
template <class Visit>
INLINE void for_window(Channels view, Index element, Index back, Index forward, Visit visit) {
    Index c = view.of(element);
    FOR_RANGE(step, -smaller(back, c), smaller(forward, view.channels - 1 - c) + 1)
        visit(element + step * view.inner);
}

// Either output may be absent.
KERNEL(response_norm, Floats x, Channels view, Index back, Index forward, float bias, float scale,
       float power, Floats denominators, Floats y) {
    FOR_ITEMS(i) {
        float squares = 0;
        for_window(view, i, back, forward, [&](Index at) { squares += x[at] * x[at]; });
        float denominator = bias + scale * squares;
        if (denominators.present()) denominators[i] = denominator;
        if (y.present()) y[i] = x[i] * powf(denominator, -power);
    }
}

KERNEL(response_norm_gradient, Floats x, Floats y, Floats dy, Floats denominators, Channels view,
       Index back, Index forward, float scale, float power, Floats dx) {
    FOR_ITEMS(i) {
        float sum = 0;
        for_window(view, i, forward, back,
                   [&](Index at) { sum += dy[at] * y[at] / denominators[at]; });
        dx[i] = dy[i] * powf(denominators[i], -power) - 2 * scale * power * x[i] * sum;
    }
}
