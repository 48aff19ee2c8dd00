// Convolution. One group is unfolded into columns for cuBLAS; several are computed directly.

// How far apart the neighbours along each coordinate are, in the unfolded windows of an image.
struct Columns {
    Index sample, channel, tap, pixel;
};

KERNEL(unfold, Window w, Floats x, Columns strides, Floats columns) {
    FOR_ITEMS(i) {
        Index pixel = w.source(i / strides.pixel % w.y.pixels, i / strides.tap % w.filter.pixels);
        Index channel = i / strides.channel % w.x.channels;
        columns[i] = pixel < 0 ? 0 : x[w.x.at(i / strides.sample, channel, pixel)];
    }
}

// Gives each pixel the sum of the columns' elements that `unfold` takes from it.
KERNEL(fold, Window w, Floats columns, Columns strides, Floats x) {
    FOR_ITEMS(i) {
        Place own = w.x.place(i);
        Index first = own.sample * strides.sample + own.channel * strides.channel;
        float sum = 0;
        FOR_RANGE(tap, 0, w.filter.pixels) {
            Index pixel = w.target(own.pixel, tap);
            if (pixel >= 0) sum += columns[first + tap * strides.tap + pixel * strides.pixel];
        }
        x[i] = sum;
    }
}

KERNEL(convolve, Window w, Floats x, Floats filter, Floats y) {
    FOR_ITEMS(i) {
        Place own = w.y.place(i);
        Index first = own.channel / (w.y.channels / w.groups) * w.filter.channels;
        float sum = 0;
        FOR_RANGE(tap, 0, w.filter.pixels) {
            Index pixel = w.source(own.pixel, tap);
            if (pixel < 0) continue;
            FOR_RANGE(c, 0, w.filter.channels)
                sum += x[w.x.at(own.sample, first + c, pixel)] *
                       filter[w.filter.at(own.channel, c, tap)];
        }
        y[i] = sum;
    }
}

KERNEL(convolve_input_gradient, Window w, Floats dy, Floats filter, Floats dx) {
    FOR_ITEMS(i) {
        Place own = w.x.place(i);
        Index each = w.y.channels / w.groups, first = own.channel / w.filter.channels * each;
        Index c = own.channel % w.filter.channels;
        float sum = 0;
        FOR_RANGE(tap, 0, w.filter.pixels) {
            Index pixel = w.target(own.pixel, tap);
            if (pixel < 0) continue;
            FOR_RANGE(m, first, first + each)
                sum += dy[w.y.at(own.sample, m, pixel)] * filter[w.filter.at(m, c, tap)];
        }
        dx[i] = sum;
    }
}

// A row is one weight.
WARP_KERNEL(convolve_filter_gradient, Window w, Index samples, Floats x, Floats dy,
            Floats dfilter) {
    FOR_ROWS(i) {
        Place own = w.filter.place(i);
        Index channel = own.sample / (w.y.channels / w.groups) * w.filter.channels + own.channel;
        float sum = 0;
        FOR_LANES(j, samples * w.y.pixels) {
            Index sample = j / w.y.pixels, output = j % w.y.pixels,
                  pixel = w.source(output, own.pixel);
            if (pixel >= 0)
                sum += x[w.x.at(sample, channel, pixel)] * dy[w.y.at(sample, own.sample, output)];
        }
        sum = warp_sum(sum);
        if (lane() == 0) dfilter[i] = sum;
    }
}
