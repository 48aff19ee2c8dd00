// Softmax, and the normalisation of rows, batches, groups and local responses.

WARP_KERNEL(softmax, Floats x, Index columns, Floats y) {
    FOR_ROWS(row) {
        Index first = row * columns;
        float top = -INFINITY, sum = 0;
        FOR_LANES(j, columns) top = fmaxf(top, x[first + j]);
        top = warp_max(top);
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

// Layer normalisation, or without `centres` that by the root of the mean square. The scale, the
// bias and the two statistics may be absent.
WARP_KERNEL(row_norm, Number type, Bytes input, Index columns, Index centres, float epsilon,
            Bytes scale, Bytes bias, Bytes output, Bytes means, Bytes deviations) {
    FOR_ROWS(row) {
        auto normalise = [&](auto zero) {
            using T = decltype(zero);
            Array<T> x = input.as<T>();
            Index first = row * columns;
            T n = larger(columns, Index(1)), mean = 0, squares = 0;
            if (centres) {
                // Summing differences keeps the digits of a row that lies far from zero.
                FOR_LANES(j, columns) mean += x[first + j] - x[first];
                mean = warp_sum(mean) / n + (columns ? x[first] : zero);
            }
            FOR_LANES(j, columns) squares += (x[first + j] - mean) * (x[first + j] - mean);
            T deviation = sqrt(warp_sum(squares) / n + epsilon), inverse = 1 / deviation;
            FOR_LANES(j, columns) {
                T y = (x[first + j] - mean) * inverse;
                if (scale.present()) y *= scale.as<T>()[j];
                output.as<T>()[first + j] = bias.present() ? y + bias.as<T>()[j] : y;
            }
            if (lane() == 0 && means.present())
                means.as<T>()[row] = mean, deviations.as<T>()[row] = deviation;
        };
        type == Number::F64 ? normalise(0.0) : normalise(0.0f);
    }
}

struct Moments {
    double sum, product;
};

// For each part of each group, the sum of w and of w (x - centre). Given `dy` and `means`, those
// are w and the centre. Otherwise the centre is the group's first element, and w is x - centre.
WARP_KERNEL(partial_moments, Groups groups, Floats x, Floats dy, Floats means,
            Array<Moments> partials) {
    FOR_ROWS(i) {
        Index group = i / groups.parts, first = groups.kept(group);
        double centre = means.present() ? means[group] : groups.size ? x[first] : 0;
        double sum = 0, product = 0;
        LOOP(Index j = i % groups.parts * WARP + lane(); j < groups.size;
             j += groups.parts * WARP) {
            Index at = first + groups.members(j);
            double difference = x[at] - centre, weight = dy.present() ? dy[at] : difference;
            sum += weight, product += weight * difference;
        }
        sum = warp_sum(sum), product = warp_sum(product);
        if (lane() == 0) partials[i] = {sum, product};
    }
}

INLINE Moments total_moments(Array<Moments> partials, Index group, Index parts) {
    double sum = 0, product = 0;
    FOR_LANES(part, parts) {
        Moments own = partials[group * parts + part];
        sum += own.sum, product += own.product;
    }
    sum = warp_sum(sum), product = warp_sum(product);
    return {sum, product};
}

INLINE void mean_and_variance(const Groups& groups, Floats x, Array<Moments> partials, Index group,
                              double& mean, double& variance) {
    Moments total = total_moments(partials, group, groups.parts);
    double n = larger(groups.size, Index(1)), shift = total.sum / n;
    mean = groups.size ? x[groups.kept(group)] + shift : 0;
    variance = larger(total.product / n - shift * shift, 0.0);
}

// An array seen as `[outer, channels, inner]`.
struct Channels {
    Index outer, channels, inner;

    INLINE Index of(Index element) const { return element / inner % channels; }
    INLINE Index size() const { return outer * inner; }
};

// Gives each channel's mean and inverse deviation, and updates the running statistics. `sums` and
// `squares`, if present, are over that many `batches`, and take the place of the partial moments.
WARP_KERNEL(batch_statistics, Groups channels, Floats x, Array<Moments> partials, Floats sums,
            Floats squares, Index batches, float momentum, float epsilon, Floats running_mean,
            Floats running_variance, Floats means, Floats spreads) {
    FOR_ROWS(channel) {
        double n = double(batches) * channels.size, mean, variance;
        if (sums.present()) {
            mean = sums[channel] / n;
            variance = squares[channel] / n - mean * mean;
        } else {
            mean_and_variance(channels, x, partials, channel, mean, variance);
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

WARP_KERNEL(batch_norm_parameter_gradients, Groups channels, Array<Moments> partials, Floats spread,
            Index is_test, float epsilon, Floats dscale, Floats dbias) {
    FOR_ROWS(c) {
        Moments total = total_moments(partials, c, channels.parts);
        if (lane() != 0) continue;
        dbias[c] = total.sum;
        dscale[c] =
            channels.size ? total.product * inverse_deviation(spread[c], is_test, epsilon) : 0;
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

WARP_KERNEL(group_statistics, Groups groups, Floats x, Array<Moments> partials, float epsilon,
            Floats means, Floats inverses) {
    FOR_ROWS(group) {
        double mean, variance;
        mean_and_variance(groups, x, partials, group, mean, variance);
        if (lane() == 0) means[group] = mean, inverses[group] = 1 / sqrt(variance + epsilon);
    }
}

// Scales and shifts each channel. Given `means`, it first normalises each of a sample's `groups`.
KERNEL(affine, Floats x, Channels view, Index sample_size, Index groups, Floats means,
       Floats inverses, Floats scale, Floats bias, Floats y) {
    FOR_ITEMS(i) {
        Index c = view.of(i);
        float value = x[i];
        if (means.present()) {
            Index group = i / sample_size * groups + c / (view.channels / groups);
            value = (value - means[group]) * inverses[group];
        }
        y[i] = value * scale[c] + bias[c];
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
