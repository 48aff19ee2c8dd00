// Pooling, whose windows are never dilated. The enum mirrors ../src/functions/pooling.rs.

enum class Pooling : Index { Max, Average, AverageWithPadding };

struct Range {
    Index start, end;

    INLINE Index len() const { return larger(end - start, Index(0)); }
};

// The inputs that an output reads.
INLINE Range under(const Axis& a, Index output) {
    Index start = output * a.stride + a.shift;
    return {larger(start, Index(0)), smaller(start + a.kernel, a.input)};
}

// The outputs that read an input.
INLINE Range over(const Axis& a, Index input) {
    Index padded = input - a.shift;
    if (padded < 0) return {0, 0};
    return {padded < a.kernel ? 0 : (padded - a.kernel) / a.stride + 1,
            smaller(padded / a.stride + 1, a.output)};
}

INLINE float divisor(const Window& w, Pooling kind, Index d, Index h, Index c) {
    if (kind == Pooling::AverageWithPadding)
        return float(w.depth.kernel) * w.height.kernel * w.width.kernel;
    return larger(under(w.depth, d).len() * under(w.height, h).len() * under(w.width, c).len(),
                  Index(1));
}

KERNEL(pool, Window w, Pooling kind, Floats x, Floats y) {
    FOR_ITEMS(i) {
        Place own = w.y.place(i);
        Index line = own.pixel / w.width.output, column = own.pixel % w.width.output;
        Index plane = line / w.height.output, row = line % w.height.output;
        Range planes = under(w.depth, plane), rows = under(w.height, row),
              columns = under(w.width, column);
        // A window of only padding gives the lowest finite float, as on the CPU.
        bool is_empty = planes.len() == 0 || rows.len() == 0 || columns.len() == 0;
        float total = kind != Pooling::Max ? 0 : is_empty ? -FLT_MAX : -INFINITY;
        FOR_RANGE(d, planes.start, planes.end)
            FOR_RANGE(h, rows.start, rows.end)
                FOR_RANGE(c, columns.start, columns.end) {
                    float value = x[w.x.at(own.sample, own.channel,
                                           (d * w.height.input + h) * w.width.input + c)];
                    total = kind == Pooling::Max ? larger(total, value) : total + value;
                }
        y[i] = kind == Pooling::Max ? total : total / divisor(w, kind, plane, row, column);
    }
}

KERNEL(pool_gradient, Window w, Pooling kind, Floats x, Floats y, Floats dy, Floats dx) {
    FOR_ITEMS(i) {
        Place own = w.x.place(i);
        Index line = own.pixel / w.width.input;
        Range planes = over(w.depth, line / w.height.input),
              rows = over(w.height, line % w.height.input);
        Range columns = over(w.width, own.pixel % w.width.input);
        float sum = 0;
        FOR_RANGE(d, planes.start, planes.end)
            FOR_RANGE(h, rows.start, rows.end)
                FOR_RANGE(c, columns.start, columns.end) {
                    Index at = w.y.at(own.sample, own.channel,
                                      (d * w.height.output + h) * w.width.output + c);
                    if (kind != Pooling::Max) sum += dy[at] / divisor(w, kind, d, h, c);
                    else if (x[i] == y[at]) sum += dy[at];
                }
        dx[i] = sum;
    }
}
