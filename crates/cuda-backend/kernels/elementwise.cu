// Functions that treat each element on its own. The enums mirror those in ../src/functions.

enum class Unary : Index {
    Abs,
    Ceil,
    Clip,
    Cube,
    Erf,
    Exp,
    Floor,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    Log,
    Log1p,
    Pow,
    Reciprocal,
    Rsqrt,
    Scale,
    Selu,
    Sigmoid,
    Sign,
    Softplus,
    Softsign,
    Sqr,
    Sqrt,
    Swish,
    Tanh,
    FastGelu,
};

constexpr float INVERSE_ROOT_2 = 0.70710678f, INVERSE_ROOT_PI = 0.56418958f;
// The fast GELU is x sigmoid(x (GELU_LINEAR + GELU_CUBIC x²)).
constexpr float GELU_LINEAR = 1.59576912f, GELU_CUBIC = 0.044715f * GELU_LINEAR;

INLINE float normal_cdf(float x) { return 0.5f * erfcf(-x * INVERSE_ROOT_2); }
INLINE float gelu_gate(float x) { return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }

INLINE float apply(Unary op, float x, float a, float b) {
    switch (op) {
    case Unary::Abs: return fabsf(x);
    case Unary::Ceil: return ceilf(x);
    case Unary::Clip: return clip(x, a, b);
    case Unary::Cube: return x * x * x;
    case Unary::Erf: return erff(x);
    case Unary::Exp: return expf(x);
    case Unary::FastGelu: return x * gelu_gate(x);
    case Unary::Floor: return floorf(x);
    case Unary::Gelu: return x * normal_cdf(x);
    case Unary::HardSigmoid: return clip(a * x + b, 0, 1);
    case Unary::HardSwish: return a * x * clip(x + 3, 0, 6) / 6 + b;
    case Unary::LeakyRelu: return x < 0 ? a * x : x;
    case Unary::Log: return logf(x);
    case Unary::Log1p: return log1pf(x);
    case Unary::Pow: return powf(x, a);
    case Unary::Reciprocal: return 1 / x;
    case Unary::Rsqrt: return 1 / sqrtf(x);
    case Unary::Scale: return a * x;
    case Unary::Selu: return b * (x < 0 ? a * expm1f(x) : x);
    case Unary::Sigmoid: return sigmoid(x);
    case Unary::Sign: return sign_of(x);
    case Unary::Softplus: return softplus(x);
    case Unary::Softsign: return x / (1 + fabsf(x));
    case Unary::Sqr: return x * x;
    case Unary::Sqrt: return sqrtf(x);
    case Unary::Swish: return x * sigmoid(x);
    case Unary::Tanh: return tanhf(x);
    }
    return NAN;
}

// `v` is the forward call's input or its output, as the function's signature says.
INLINE float gradient(Unary op, float v, float dy, float a, float b) {
    switch (op) {
    case Unary::Abs: return dy * sign_of(v);
    case Unary::Clip: return a < v && v < b ? dy : 0;
    case Unary::Erf: return dy * 2 * INVERSE_ROOT_PI * expf(-v * v);
    case Unary::FastGelu: {
        float gate = gelu_gate(v);
        return dy * gate * (1 + (1 - gate) * v * (GELU_LINEAR + 3 * GELU_CUBIC * v * v));
    }
    case Unary::Gelu:
        return dy * (normal_cdf(v) + v * INVERSE_ROOT_2 * INVERSE_ROOT_PI * expf(-v * v / 2));
    case Unary::HardSigmoid: return 0 < v && v < 1 ? a * dy : 0;
    case Unary::LeakyRelu: return v >= 0 ? dy : a * dy;
    case Unary::Log1p: return dy / (1 + v);
    case Unary::Reciprocal: return -dy * v * v;
    case Unary::Rsqrt: return -0.5f * dy * v * v * v;
    case Unary::Selu: return dy * (v > 0 ? b : a * b + v);
    case Unary::Sigmoid: return dy * v * (1 - v);
    case Unary::Softplus: return -dy * expm1f(-v);
    case Unary::Softsign: return dy / ((1 + fabsf(v)) * (1 + fabsf(v)));
    case Unary::Swish: return dy * sigmoid(v) * (1 + v * sigmoid(-v));
    case Unary::Tanh: return dy * (1 - v * v);
    default: return NAN;
    }
}

KERNEL(unary, Unary op, float a, float b, Floats x, Floats y) {
    FOR_ITEMS(i) y[i] = apply(op, x[i], a, b);
}

KERNEL(unary_gradient, Unary op, float a, float b, Floats forward, Floats dy, Floats dx) {
    FOR_ITEMS(i) dx[i] = gradient(op, forward[i], dy[i], a, b);
}

// The few that also take doubles or integers.
KERNEL(unary_of_any_type, Number type, Unary op, double a, Bytes x, Bytes y) {
    FOR_ITEMS(i)
        with_type(type, [&](auto zero) {
            using T = decltype(zero);
            T value = x.as<T>()[i];
            y.as<T>()[i] = op == Unary::Cube   ? value * value * value
                           : op == Unary::Sign ? sign_of(value)
                           : op == Unary::Sqrt ? T(sqrt(double(value)))
                                               : T(a) * value;
        });
}

enum class Binary : Index { Add, Sub, Mul, Div, Pow, PRelu, Max, Min, SwiGlu };

// The host has ruled out integer divisors of zero. The lowest integer over -1 wraps.
template <class T> INLINE T quotient(T a, T b) { return IS_INTEGER<T> && b == -1 ? -a : a / b; }

template <class T> INLINE T combine(Binary op, T a, T b) {
    switch (op) {
    case Binary::Add: return a + b;
    case Binary::Sub: return a - b;
    case Binary::Mul: return a * b;
    case Binary::Div: return quotient(a, b);
    case Binary::PRelu: return a < 0 ? a * b : a;
    case Binary::Max: return larger(a, b);
    default: return smaller(a, b);
    }
}

KERNEL(binary, Number type, Binary op, Bytes a, Walk in_a, Bytes b, Walk in_b, Bytes y) {
    FOR_ITEMS(i) {
        Index at_a = in_a(i), at_b = in_b(i);
        if (op == Binary::Pow || op == Binary::SwiGlu) {
            float left = a.as<float>()[at_a], right = b.as<float>()[at_b];
            y.as<float>()[i] = op == Binary::Pow ? powf(left, right) : left * sigmoid(left) * right;
            continue;
        }
        with_type(type, [&](auto zero) {
            using T = decltype(zero);
            y.as<T>()[i] = combine(op, a.as<T>()[at_a], b.as<T>()[at_b]);
        });
    }
}

enum class Logic : Index { And, Or, Xor };

// An item is one byte of a flag or of an integer, which has `size` of them.
KERNEL(logic, Logic op, Index size, Bytes a, Walk in_a, Bytes b, Walk in_b, Bytes y) {
    FOR_ITEMS(i) {
        int left = a[in_a(i / size) * size + i % size], right = b[in_b(i / size) * size + i % size];
        y[i] = op == Logic::And ? left & right : op == Logic::Or ? left | right : left ^ right;
    }
}

enum class Comparison : Index { Equal, NotEqual, Less, LessOrEqual };

// With `are_flags`, the operands are bytes whatever the type.
KERNEL(compare, Number type, Index are_flags, Comparison op, Bytes a, Walk in_a, Bytes b, Walk in_b,
       Bytes y) {
    FOR_ITEMS(i) {
        Index at_a = in_a(i), at_b = in_b(i);
        auto test = [&](auto zero) {
            using T = decltype(zero);
            T left = a.as<T>()[at_a], right = b.as<T>()[at_b];
            y[i] = op == Comparison::Equal      ? left == right
                   : op == Comparison::NotEqual ? left != right
                   : op == Comparison::Less     ? left < right
                                                : left <= right;
        };
        are_flags ? test('\0') : with_type(type, test);
    }
}

KERNEL(rotate_halves, Floats x, Walk in_x, Floats cosines, Floats sines, Walk in_angles,
       Index width, Floats y) {
    FOR_ITEMS(i) {
        Index at = in_x(i), angle = in_angles(i), half = width / 2;
        float partner = i % width < half ? -x[at + half] : x[at - half];
        y[i] = x[at] * cosines[angle] + partner * sines[angle];
    }
}

// What each element of the result adds to the gradient of `a`, or of `b`.
KERNEL(binary_terms, Number type, Binary op, Index of_b, Bytes dy, Bytes a, Walk in_a, Bytes b,
       Walk in_b, Bytes y, Bytes terms) {
    FOR_ITEMS(i) {
        Index at_a = in_a(i), at_b = in_b(i);
        with_type(type, [&](auto zero) {
            using T = decltype(zero);
            T term = dy.as<T>()[i], left = a.as<T>()[at_a], right = b.as<T>()[at_b];
            if (op == Binary::Sub && of_b) term = -term;
            if (op == Binary::Mul) term *= of_b ? left : right;
            if (op == Binary::Div) term = quotient(of_b ? -term * y.as<T>()[i] : term, right);
            if (op == Binary::PRelu) term *= left > 0 ? T(!of_b) : of_b ? left : right;
            terms.as<T>()[i] = term;
        });
    }
}

// y = weight x, plus `before` if there is one.
KERNEL(add_weighted, Floats before, Floats x, Floats weight, Floats y) {
    FOR_ITEMS(i) y[i] = weight[0] * x[i] + (before.present() ? before[i] : 0);
}

// Sets each element to `factor`, times the one element of `value` if there is one.
KERNEL(fill, Floats value, float factor, Floats y) {
    FOR_ITEMS(i) y[i] = value.present() ? factor * value[0] : factor;
}

// Adds any bias to the channels of `[.., channels, inner]`, and limits the sums.
KERNEL(add_bias, Floats bias, Index channels, Index inner, float low, float high, Floats y) {
    FOR_ITEMS(i) y[i] = clip(y[i] + (bias.present() ? bias[i / inner % channels] : 0), low, high);
}
