// Where a window lies on images. It mirrors ../src/functions/window.rs.
#pragma once

// Tap `t` of output `o` reads input `o * stride + t * dilation + shift`.
struct Axis {
    Index input, output, kernel, stride, dilation, shift;
};

// A position in images or a filter, with the spatial axes flattened.
struct Place {
    Index sample, channel, pixel;
};

// `[samples, channels, pixels]`, or with the channels last.
struct Images {
    Index channels, pixels, channels_last;

    INLINE Index at(Index sample, Index channel, Index pixel) const {
        return channels_last ? (sample * pixels + pixel) * channels + channel
                             : (sample * channels + channel) * pixels + pixel;
    }

    INLINE Place place(Index i) const {
        if (channels_last) return {i / channels / pixels, i % channels, i / channels % pixels};
        return {i / pixels / channels, i / pixels % channels, i % pixels};
    }
};

struct Window {
    // The filter's samples are output channels, and its pixels are taps.
    Images x, y, filter;
    Index groups;
    Axis depth, height, width;

    // The input pixel that a tap of an output pixel reads, or -1 for padding.
    INLINE Index source(Index pixel, Index tap) const {
        Index result = 0, step = 1;
        auto along = [&](const Axis& a) {
            Index at = pixel % a.output * a.stride + tap % a.kernel * a.dilation + a.shift;
            result += at * step, step *= a.input, pixel /= a.output, tap /= a.kernel;
            return 0 <= at && at < a.input;
        };
        return along(width) && along(height) && along(depth) ? result : -1;
    }

    // The output pixel whose tap reads an input pixel, or -1 if there is none.
    INLINE Index target(Index pixel, Index tap) const {
        Index result = 0, step = 1;
        auto along = [&](const Axis& a) {
            Index start = pixel % a.input - tap % a.kernel * a.dilation - a.shift;
            Index at = start / a.stride;
            result += at * step, step *= a.output, pixel /= a.input, tap /= a.kernel;
            return start >= 0 && at * a.stride == start && at < a.output;
        };
        return along(width) && along(height) && along(depth) ? result : -1;
    }
};
