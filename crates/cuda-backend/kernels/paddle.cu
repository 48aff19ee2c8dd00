// Paddle's functions on sparse matrices, sequences and boxes.

// Line `i` of a matrix starts at `i * across`, and its elements are `along` apart.
struct Lines {
    Index across, along;

    INLINE Index at(Index line, Index j) const { return line * across + j * along; }
};

// For each stored element, adds its multiple of line `from` of `dense` to line `to` of `c`.
KERNEL(sparse_product, Index width, Array<Index> from, Array<Index> to, Floats values, Floats dense,
       Lines in_dense, Floats c, Lines in_c) {
    FOR_ITEMS(i) {
        Index element = i / width, j = i % width;
        float term = dense[in_dense.at(from[element], j)];
        atomicAdd(&c[in_c.at(to[element], j)], values.present() ? values[element] * term : term);
    }
}

// The product, only at the places that `rows` and `columns` list.
KERNEL(sampled_product, Index depth, Array<Index> rows, Array<Index> columns, Floats a, Lines in_a,
       Floats b, Lines in_b, Floats c) {
    FOR_ITEMS(i) {
        float sum = 0;
        FOR_RANGE(k, 0, depth) sum += a[in_a.at(rows[i], k)] * b[in_b.at(columns[i], k)];
        c[i] = sum;
    }
}

// Each lane gets a·b, a·a and b·b of the rows that start at these positions.
INLINE void dots(Floats a, Index at_a, Floats b, Index at_b, Index width, double& ab, double& aa,
                 double& bb) {
    ab = aa = bb = 0;
    FOR_LANES(j, width) {
        double left = a[at_a + j], right = b[at_b + j];
        ab += left * right, aa += left * left, bb += right * right;
    }
    ab = warp_sum(ab), aa = warp_sum(aa), bb = warp_sum(bb);
}

// `b_stride` is 0 if `b` has one row.
WARP_KERNEL(cosine, Floats a, Floats b, Index width, Index b_stride, float scale, Floats y) {
    FOR_ROWS(row) {
        double ab, aa, bb;
        dots(a, row * width, b, row * b_stride, width, ab, aa, bb);
        if (lane() == 0) y[row] = scale * ab / sqrt(aa * bb);
    }
}

// Adds to `db`.
WARP_KERNEL(cosine_gradient, Floats dy, Floats y, Floats a, Floats b, Index width, Index b_stride,
            float scale, Floats da, Floats db) {
    FOR_ROWS(row) {
        double ab, aa, bb;
        dots(a, row * width, b, row * b_stride, width, ab, aa, bb);
        double across = dy[row] * scale / sqrt(aa * bb), along = dy[row] * y[row];
        FOR_LANES(j, width) {
            Index at_a = row * width + j, at_b = row * b_stride + j;
            da[at_a] = across * b[at_b] - along / aa * a[at_a];
            atomicAdd(&db[at_b], float(across * a[at_a] - along / bb * b[at_b]));
        }
    }
}

// `bounds` has the first and the end row of each row's sequence. Looking `backward` gives `dx`.
KERNEL(row_conv, Floats x, Floats filter, Index width, Index taps, Array<Index> bounds,
       Index backward, Floats y) {
    FOR_ITEMS(i) {
        Index row = i / width,
              room = backward ? row - bounds[2 * row] + 1 : bounds[2 * row + 1] - row;
        float sum = 0;
        FOR_RANGE(tap, 0, smaller(taps, room))
            sum += x[i + (backward ? -tap : tap) * width] * filter[tap * width + i % width];
        y[i] = sum;
    }
}

KERNEL(row_conv_filter_gradient, Floats dy, Floats x, Index width, Index rows, Array<Index> bounds,
       Floats dfilter) {
    FOR_ITEMS(i) {
        Index tap = i / width, column = i % width;
        float sum = 0;
        FOR_RANGE(row, 0, rows)
            if (row + tap < bounds[2 * row + 1])
                sum += dy[row * width + column] * x[(row + tap) * width + column];
        dfilter[i] = sum;
    }
}

// A source is a row of `x`, or the complement of a row of `padding`.
KERNEL(project_context, Floats x, Floats padding, Index width, Array<Index> sources, Floats y) {
    FOR_ITEMS(i) {
        Index source = sources[i / width], column = i % width;
        y[i] = source >= 0         ? x[source * width + column]
               : padding.present() ? padding[~source * width + column]
                                   : 0;
    }
}

// Adds to those of `dx` and `dpadding` that are present.
KERNEL(project_context_gradient, Floats dy, Index width, Array<Index> sources, Floats dx,
       Floats dpadding) {
    FOR_ITEMS(i) {
        Index source = sources[i / width];
        Floats target = source >= 0 ? dx : dpadding;
        if (target.present())
            atomicAdd(&target[(source >= 0 ? source : ~source) * width + i % width], dy[i]);
    }
}

// A box is the first and last channel, row and column, counted from 1.
KERNEL(scale_sub_region, Floats x, Index channels, Index height, Index width, Floats boxes,
       float value, Floats y) {
    FOR_ITEMS(i) {
        Index plane = i / width / height, box = plane / channels * 6;
        auto within = [&](int axis, Index at) {
            return truncf(boxes[box + 2 * axis]) <= at + 1 && at + 1 <= boxes[box + 2 * axis + 1];
        };
        bool inside =
            within(0, plane % channels) && within(1, i / width % height) && within(2, i % width);
        y[i] = inside ? value * x[i] : x[i];
    }
}
