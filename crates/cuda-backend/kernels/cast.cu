// Changing the type of elements, with the same rounding and wrapping as on the CPU.

enum class Element : Index { F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, Flag };

INLINE double read_float(Element type, Bytes x, Index i) {
    switch (type) {
    case Element::F16: return from_half(x.as<unsigned short>()[i]);
    case Element::Bf16: return from_bfloat(x.as<unsigned short>()[i]);
    case Element::F32: return x.as<float>()[i];
    default: return x.as<double>()[i];
    }
}

INLINE Index read_integer(Element type, Bytes x, Index i) {
    switch (type) {
    case Element::I8: return x.as<signed char>()[i];
    case Element::I16: return x.as<short>()[i];
    case Element::I32: return x.as<int>()[i];
    case Element::I64: return x.as<Index>()[i];
    case Element::U16: return x.as<unsigned short>()[i];
    default: return x[i];
    }
}

// Rounds towards 0 and saturates at `bits`. NaN gives 0.
INLINE Index truncated(double x, int bits) {
    Index highest = ~0ull >> (65 - bits);
    return x != x ? 0 : x >= highest ? highest : x <= -highest - 1 ? -highest - 1 : Index(x);
}

// Floats are first limited to [-limit, limit].
KERNEL(cast, Element from, Bytes x, double limit, Element to, Bytes y) {
    FOR_ITEMS(i) {
        bool is_float = from <= Element::F64;
        Index integer = is_float ? 0 : read_integer(from, x, i);
        double real = is_float ? smaller(larger(read_float(from, x, i), -limit), limit) : integer;
        if (is_float) integer = truncated(real, to == Element::I64 ? 64 : 32);
        switch (to) {
        case Element::F16:
        case Element::Bf16:
            y.as<unsigned short>()[i] = to_16_bits(real, to == Element::F16 ? 10 : 7);
            break;
        case Element::F32: y.as<float>()[i] = is_float ? float(real) : float(integer); break;
        case Element::F64: y.as<double>()[i] = real; break;
        case Element::I8:
        case Element::U8: y[i] = integer; break;
        case Element::I16:
        case Element::U16: y.as<unsigned short>()[i] = integer; break;
        case Element::I32: y.as<int>()[i] = integer; break;
        case Element::I64: y.as<Index>()[i] = integer; break;
        case Element::Flag: y[i] = real != 0; break;
        }
    }
}
