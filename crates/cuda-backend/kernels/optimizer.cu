// Steps of gradient descent. `Rule` mirrors ../src/functions/optimizer.rs.

enum class Method : Index { Momentum, Adagrad, Adam, Adadelta, RmsProp };

struct Rule {
    Method method;
    // Nesterov's look ahead, or Adam's division by the root of the second moment.
    Index variant;
    // The shares of `m` and of `v` that are kept.
    float keep_m, keep_v;
    float epsilon;
    // Adagrad's weight decay, or Adam's correction.
    float factor;
};

INLINE float average(float& mean, float keep, float value) {
    return mean = keep * mean + (1 - keep) * value;
}

// An item is one column of the parameter, so a row that is listed twice is updated twice, in
// order. Without indices there is one update, of one row. `gradient` may be `steps`.
KERNEL(optimize, Rule rule, Indices indices, Index updates, Floats gradient, Floats rates, Floats w,
       Floats m, Floats v, Floats steps, Floats effective_rates) {
    FOR_ITEMS(column)
        FOR_RANGE(update, 0, updates) {
            Index from = update * count + column;
            Index at = (indices.present() ? indices[update] : 0) * count + column;
            float g = gradient[from], rate = rates[0], step = 0;
            switch (rule.method) {
            case Method::Momentum:
                m[at] = rule.keep_m * m[at] + rate * g;
                step = rule.variant ? rule.keep_m * m[at] + rate * g : m[at];
                if (w.present()) w[at] -= step;
                break;
            case Method::Adagrad:
                g += rule.factor * w[at];
                m[at] = rule.keep_m * m[at] + g * g;
                rate /= sqrtf(m[at]) + rule.epsilon;
                w[at] += step = rate * g;
                break;
            case Method::Adam:
                step = rule.factor * average(m[at], rule.keep_m, g);
                average(v[at], rule.keep_v, g * g);
                if (rule.variant) step /= sqrtf(v[at]) + rule.epsilon;
                w[at] += rate * step;
                break;
            case Method::Adadelta:
                average(m[at], rule.keep_m, g * g);
                step = g * sqrtf((v[at] + rule.epsilon) / (m[at] + rule.epsilon));
                average(v[at], rule.keep_v, step * step);
                w[at] += rate * step;
                break;
            case Method::RmsProp:
                average(m[at], rule.keep_m, g * g);
                step = v[at] = rule.keep_v * v[at] + rate * g / sqrtf(m[at] + rule.epsilon);
                break;
            }
            if (steps.present()) steps[from] = step;
            if (effective_rates.present()) effective_rates[from] = rate;
        }
}
