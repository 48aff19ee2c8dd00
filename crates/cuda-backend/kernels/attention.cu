// The step between attention's two matrix products, which turns scores into weights.

enum class Guard : Index { None, Blind, Nan };
enum class Stage : Index { Scaled, Capped, Masked, Weights };

// Which keys the queries see. Rows are numbered by sample, head and query.
struct Visibility {
    Index heads, queries;
    // The window around a query's own position. A negative side has no limit.
    Index before, after;
    // Each has a number for each sample, or one for all, or none.
    Array<Index> offsets, lengths;
    // No query sees a key from this one on.
    Index end;
    Bytes mask;
    Walk mask_rows;
    Index mask_step, mask_has_flags;

    // Positions are limited, so that no sum of them overflows.
    INLINE static Index of_sample(Array<Index> numbers, Index sample, Index otherwise) {
        if (!numbers.present()) return otherwise;
        Index number = numbers[numbers.bytes > sizeof(Index) ? sample : 0], far = Index(1) << 60;
        return larger(smaller(number, far), -far);
    }

    INLINE void keys_of(Index row, Index& first, Index& last) const {
        Index sample = row / queries / heads;
        Index position = of_sample(offsets, sample, 0) + row % queries;
        first = before < 0 ? 0 : position - before;
        last = smaller(of_sample(lengths, sample, end), end) - 1;
        if (after >= 0) last = smaller(last, position + after);
    }

    INLINE float bias(Index at) const {
        if (!mask.present()) return 0;
        return !mask_has_flags ? mask.as<float>()[at] : mask[at] ? 0 : -INFINITY;
    }
};

// Works in place on the rows from `first_row` on. `reported`, if present, gets them at `stage`.
WARP_KERNEL(attention_weights, Index first_row, Index keys, float scale, float softcap,
            Visibility visibility, Floats sinks, Guard guard, Stage stage, Floats reported,
            Floats scores) {
    FOR_ROWS(i) {
        Index row = first_row + i, mask_row = visibility.mask_rows(row), first, last;
        visibility.keys_of(row, first, last);
        auto report = [&](Stage reached, Index key, float score) {
            if (reported.present() && stage == reached) reported[row * keys + key] = score;
        };
        Index head = row / visibility.queries % visibility.heads;
        float sink = sinks.present() ? sinks[head] : -INFINITY, top = sink;
        int seen = 0;
        FOR_LANES(key, keys) {
            float score = scale * scores[i * keys + key], bias = -INFINITY;
            report(Stage::Scaled, key, score);
            if (softcap > 0) score = softcap * tanhf(score / softcap);
            report(Stage::Capped, key, score);
            if (first <= key && key <= last)
                bias = visibility.bias(mask_row + key * visibility.mask_step);
            score = bias == -INFINITY ? bias : score + bias;
            report(Stage::Masked, key, score);
            scores[i * keys + key] = score;
            seen |= score != -INFINITY, top = fmaxf(top, score);
        }
        top = warp_max(top), seen = warp_sum(seen);

        float sum = 0;
        FOR_LANES(key, keys) sum += scores[i * keys + key] = expf(scores[i * keys + key] - top);
        sum = warp_sum(sum) + expf(sink - top);
        bool gives_zeros = guard == Guard::Nan ? sum != sum : guard == Guard::Blind && !seen;
        FOR_LANES(key, keys) {
            float weight = scores[i * keys + key] / sum;
            report(Stage::Weights, key, seen ? weight : 0);
            scores[i * keys + key] = gives_zeros ? 0 : weight;
        }
    }
}
