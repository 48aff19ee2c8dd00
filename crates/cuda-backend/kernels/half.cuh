// Floats of 16 bits. They are converted by arithmetic, which the emulator can run too.
#pragma once

INLINE float from_half(unsigned short bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? ldexpf(fraction, -24)
                                      : ldexpf(fraction + 1024, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

INLINE float from_bfloat(unsigned short bits) {
    unsigned wide = unsigned(bits) << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

// The nearest float with so many bits of fraction: 10 for float16, and 7 for bfloat16.
INLINE unsigned short to_16_bits(double x, int fraction_bits) {
    int infinity = 0x7fff >> fraction_bits << fraction_bits, bias = infinity >> (fraction_bits + 1);
    int sign = copysign(1.0, x) < 0 ? 0x8000 : 0;
    if (x != x) return sign | infinity | 1 << (fraction_bits - 1);
    if (fabs(x) > FLT_MAX) return sign | infinity;
    int exponent = x == 0 ? 1 - bias : larger(ilogb(x), 1 - bias);
    // The leading one carries into the exponent, and so does a fraction that rounds up.
    int significand = int(rint(ldexp(fabs(x), fraction_bits - exponent)));
    return sign | smaller(((exponent + bias - 1) << fraction_bits) + significand, infinity);
}
