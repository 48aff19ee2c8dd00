// Pooled lookups. An item is one column of one segment.

KERNEL(lookup, Bytes table, Index halves, Index width, Indices indices, Floats weights,
       Array<Index> starts, Index mean, Floats y) {
    FOR_ITEMS(i) {
        Index start = starts[i / width], end = starts[i / width + 1], column = i % width;
        float sum = 0;
        FOR_RANGE(j, start, end) {
            Index at = (indices.present() ? indices[j] : j) * width + column;
            float value =
                halves ? from_half(table.as<unsigned short>()[at]) : table.as<float>()[at];
            sum += weights.present() ? weights[j] * value : value;
        }
        y[i] = mean && end > start ? sum / (end - start) : sum;
    }
}

KERNEL(lookup_gradient, Floats dy, Index width, Floats weights, Array<Index> starts, Index mean,
       Floats rows) {
    FOR_ITEMS(i) {
        Index start = starts[i / width], end = starts[i / width + 1], column = i % width;
        FOR_RANGE(j, start, end) {
            float share = mean ? dy[i] / (end - start) : dy[i];
            rows[j * width + column] = weights.present() ? weights[j] * share : share;
        }
    }
}

// A row is one segment.
WARP_KERNEL(lookup_weight_gradient, Floats dy, Floats table, Index width, Indices indices,
            Array<Index> starts, Floats dweights) {
    FOR_ROWS(segment)
        FOR_LANES(member, starts[segment + 1] - starts[segment]) {
            Index j = starts[segment] + member;
            float dot = 0;
            FOR_RANGE(k, 0, width) dot += table[indices[j] * width + k] * dy[segment * width + k];
            dweights[j] = dot;
        }
}
