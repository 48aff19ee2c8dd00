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

// A row that is listed twice is updated twice, in order, while different rows are updated at once.
// To find the updates of one row without sorting, they are first chained in a hash table.

// `buckets` has a power of two of elements.
INLINE int& bucket_of(Array<int> buckets, Index row) {
    return buckets[(row * 0x9e3779b97f4a7c15ull >> 32) & (buckets.bytes / sizeof(int) - 1)];
}

// A link is one more than the number of an update, so the buckets start as zeros.
KERNEL(chain_updates, Indices indices, Array<int> buckets, Array<int> links) {
    FOR_ITEMS(update)
        links[update] = atomicExch(&bucket_of(buckets, indices[update]), int(update + 1));
}

struct Order {
    // Whether no earlier update has the same row.
    int is_first;
    // The next update of that row, or -1.
    int next;
};

KERNEL(order_updates, Indices indices, Array<int> buckets, Array<int> links, Array<Order> orders) {
    FOR_ITEMS(update) {
        Index row = indices[update];
        Order order = {true, -1};
        LOOP(int other = bucket_of(buckets, row) - 1; other >= 0; other = links[other] - 1) {
            if (indices[other] != row) continue;
            if (other < update) order.is_first = false;
            if (other > update && (order.next < 0 || other < order.next)) order.next = other;
        }
        orders[update] = order;
    }
}

// An item is one column of one update, and the first update of a row does them all. Without indices
// there is one update, of one row. `gradient` may be `steps`.
KERNEL(optimize, Rule rule, Indices indices, Array<Order> orders, Index columns, Floats gradient,
       Floats rates, Floats w, Floats m, Floats v, Floats steps, Floats effective_rates) {
    bool is_sparse = indices.present();
    FOR_ITEMS(i) {
        Index update = i / columns, column = i % columns;
        if (is_sparse && !orders[update].is_first) continue;
        Index at = (is_sparse ? indices[update] : 0) * columns + column;
        LOOP(; update >= 0; update = is_sparse ? orders[update].next : -1) {
            Index from = update * columns + column;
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
}
