// Losses. A row's label is a class if `classes` is present, and otherwise a row of `targets`.

constexpr float MIN_PROBABILITY = 1e-20f;

INLINE float target_of(Indices classes, Floats targets, Index columns, Index element) {
    if (!classes.present()) return targets[element];
    return classes[element / columns] == element % columns;
}

// Each row's weighted cross-entropy. With the `logits` of `p`, a probability may have underflowed.
WARP_KERNEL(cross_entropy, Floats p, Floats logits, Index columns, Indices classes, Floats targets,
            Floats weights, Floats y) {
    FOR_ROWS(row) {
        Index first = row * columns;
        float loss = 0;
        if (!classes.present()) {
            FOR_LANES(j, columns)
                loss -= targets[first + j] * logf(larger(p[first + j], MIN_PROBABILITY));
            loss = warp_sum(loss);
        } else if (Index at = first + classes[row]; logits.present() && p[at] < MIN_PROBABILITY) {
            Index top = first;
            FOR_RANGE(other, first, first + columns)
                if (logits[other] > logits[top]) top = other;
            loss = logits[top] - logits[at] - logf(p[top]);
        } else {
            loss = -logf(larger(p[at], MIN_PROBABILITY));
        }
        if (lane() == 0) y[row] = weights.present() ? weights[row] * loss : loss;
    }
}

KERNEL(cross_entropy_gradient, Floats p, Index columns, Indices classes, Floats targets, Floats dy,
       Floats dp) {
    FOR_ITEMS(i) {
        float target = target_of(classes, targets, columns, i);
        dp[i] = target == 0 ? 0 : -dy[i / columns] * target / larger(p[i], MIN_PROBABILITY);
    }
}

// What the weighted sum of the rows' losses is multiplied by. Absent weights add up to `rows`.
INLINE float loss_factor(Floats total_weight, Index rows, Index by_rows, float scale) {
    float total = total_weight.present() ? total_weight[0] : rows;
    return total == 0 ? 0 : scale / (by_rows ? rows : total);
}

WARP_KERNEL(mean_loss, Floats losses, Floats total_weight, Index rows, Index by_rows, float scale,
            Floats y) {
    FOR_ROWS(only) {
        double sum = 0;
        FOR_LANES(row, rows) sum += losses[row];
        sum = warp_sum(sum);
        if (lane() == 0) y[0] = sum * loss_factor(total_weight, rows, by_rows, scale);
    }
}

KERNEL(softmax_loss_gradient, Floats p, Index columns, Indices classes, Floats targets,
       Floats weights, Floats total_weight, Index by_rows, float scale, Floats dloss, Floats dx) {
    FOR_ITEMS(i) {
        float factor = dloss[0] * loss_factor(total_weight, count / columns, by_rows, scale);
        if (weights.present()) factor *= weights[i / columns];
        dx[i] = factor * (p[i] - target_of(classes, targets, columns, i));
    }
}

// 1 for each row whose class is among the `top_k` scores, and otherwise 0.
WARP_KERNEL(hits, Floats scores, Index columns, Indices classes, Index top_k, Floats y) {
    FOR_ROWS(row) {
        Index first = row * columns, label = classes[row], ahead = 0;
        float own = scores[first + label];
        FOR_LANES(j, columns)
            ahead += j < label ? scores[first + j] >= own : scores[first + j] > own;
        ahead = warp_sum(ahead);
        if (lane() == 0) y[row] = ahead < top_k && own == own;
    }
}

enum class SigmoidLoss : Index { Plain, LogD, Unjoined };

WARP_KERNEL(sigmoid_loss, SigmoidLoss kind, Floats logits, Floats targets, Index columns,
            Floats y) {
    FOR_ROWS(row) {
        float sum = 0;
        FOR_LANES(j, columns) {
            float x = logits[row * columns + j], t = targets[row * columns + j];
            float up = softplus(x), down = softplus(-x);
            sum += kind == SigmoidLoss::Plain  ? (1 - t) * up + t * down
                   : kind == SigmoidLoss::LogD ? (2 * t - 1) * down
                                               : (1 - t) * up - t * x;
        }
        sum = warp_sum(sum);
        if (lane() == 0) y[row] = sum / larger(columns, Index(1));
    }
}

KERNEL(sigmoid_loss_gradient, SigmoidLoss kind, Floats dy, Floats logits, Floats targets,
       Index columns, Floats dx) {
    FOR_ITEMS(i) {
        float x = logits[i], t = targets[i];
        float slope = kind == SigmoidLoss::Plain  ? sigmoid(x) - t
                      : kind == SigmoidLoss::LogD ? (1 - 2 * t) * sigmoid(-x)
                                                  : (1 - t) * sigmoid(x) - t;
        dx[i] = slope * dy[i / columns] / columns;
    }
}
