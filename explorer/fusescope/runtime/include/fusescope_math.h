// CUDA's math functions and intrinsics.
//
// exp, log, tanh and erf of floats are written here without branches, so that loops over them
// vectorise. Each is within 2 ulp, and gives the same bits in a vector lane as in scalar code.
// Their coefficients are minimax fits. The other functions come from the C library.
#pragma once

__forceinline__ float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
__forceinline__ float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
__forceinline__ int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__forceinline__ unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__forceinline__ double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
__forceinline__ long long __double_as_longlong(double x) {
  return __builtin_bit_cast(long long, x);
}

namespace fusescope {

__forceinline__ float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

// Coefficients run from the constant term up.
__forceinline__ float polynomial(float, float constant) { return constant; }
template <class... Higher>
__forceinline__ float polynomial(float x, float constant, Higher... higher) {
  return multiply_add(polynomial(x, higher...), x, constant);
}

// The high part has so few bits that its product with an exponent is exact.
constexpr float ln2_high = 0.693145751953125f, ln2_low = 1.42860677e-06f;

// exp(x) = fraction * 2^exponent
struct Scaled {
  float fraction;
  int exponent;
};

__forceinline__ Scaled split_exp(float x) {
  constexpr float shifter = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const float shifted = multiply_add(x, 1.44269504f, shifter), n = shifted - shifter;
  const float r = multiply_add(n, -ln2_low, multiply_add(n, -ln2_high, x));
  return {polynomial(r, 1.0f, 1.0f,
                     0.49999994f, 0.16666521f, 0.041668266f, 0.008368676f, 0.0013820743f),
          int(__float_as_uint(shifted) - __float_as_uint(shifter))};
}

__forceinline__ float power_of_two(int n) { return __uint_as_float((unsigned(n) + 127) << 23); }

// For arguments whose result is a normal number.
__forceinline__ float moderate_exp(float x) {
  const Scaled e = split_exp(x);
  return e.fraction * power_of_two(e.exponent);
}

template <class T, class Integer>
__forceinline__ T larger(T a, T b) {
  const T tie = bit_cast<T>(bit_cast<Integer>(a) & bit_cast<Integer>(b));  // +0 beats -0
  return a == b ? tie : ((a > b) | (b != b)) ? a : b;
}

}  // namespace fusescope

// Static, so that the compiler does not take these for the C library's.
static __forceinline__ float expf(float x) {
  using namespace fusescope;
  const Scaled e = split_exp(x);
  // Scaling in two steps reaches the subnormals and infinity with a single rounding.
  const int half = e.exponent >> 1;
  const float result = e.fraction * power_of_two(half) * power_of_two(e.exponent - half);
  return x < -104.0f ? 0.0f : x > 89.0f ? __builtin_inff() : result;
}

static __forceinline__ float logf(float x) {
  using namespace fusescope;
  const bool tiny = x < 0x1p-126f;
  const unsigned bits = __float_as_uint(x * (tiny ? 0x1p23f : 1.0f));
  // x = (1 + f) * 2^n, with 1 + f between sqrt(1/2) and sqrt(2).
  const int exponent = int(bits - 0x3f3504f3u) >> 23;
  const float f = __uint_as_float(bits - (unsigned(exponent) << 23)) - 1.0f;
  const float n = float(exponent) - (tiny ? 23.0f : 0.0f);
  const float tail = f * polynomial(f, -0.49999988f, 0.33333325f, -0.25001603f, 0.20002007f,
                                    -0.16608667f, 0.14180936f, -0.13245289f, 0.12910962f,
                                    -0.07624563f);
  const float result = multiply_add(n, ln2_high, f + multiply_add(tail, f, n * ln2_low));
  const float special = x == 0.0f ? -__builtin_inff() : x < 0.0f ? __builtin_nanf("") : x;
  return ((x > 0.0f) & (x < __builtin_inff())) ? result : special;
}

static __forceinline__ float tanhf(float x) {
  using namespace fusescope;
  const float a = __builtin_fabsf(x), s = a * a;
  const float tail = s * polynomial(s, -0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f,
                                    -0.005716203f);
  const float near = multiply_add(tail, a, a);
  const float far = 1.0f - 2.0f / (moderate_exp(a + a) + 1.0f);
  return __builtin_copysignf(a < 0.625f ? near : a > 10.0f ? 1.0f : far, x);
}

static __forceinline__ float erff(float x) {
  using namespace fusescope;
  const float a = __builtin_fabsf(x);
  const float tail = polynomial(a * a, 0.12837917f, -0.3761263f, 0.11283618f, -0.026855126f,
                                0.005190734f, -0.00080307614f, 7.920368e-05f);
  const float log_erfc = polynomial(a - 1.0f, -1.8496056f, -2.638962f, -0.84319556f, -0.041069444f,
                                    0.008822193f, -0.000549959f, -0.0005279822f, 0.0001487124f);
  const float near = multiply_add(tail, a, a), far = 1.0f - moderate_exp(log_erfc);
  return __builtin_copysignf(a < 1.0f ? near : a > 4.0f ? 1.0f : far, x);
}

static __forceinline__ float fmaxf(float a, float b) { return fusescope::larger<float, int>(a, b); }
static __forceinline__ float fminf(float a, float b) { return -fmaxf(-a, -b); }
static __forceinline__ double fmax(double a, double b) {
  return fusescope::larger<double, long long>(a, b);
}
static __forceinline__ double fmin(double a, double b) { return -fmax(-a, -b); }
__forceinline__ float fmax(float a, float b) { return fmaxf(a, b); }
__forceinline__ float fmin(float a, float b) { return fminf(a, b); }

// Each name has three forms, as in CUDA: sin(double), sinf(float) and sin(float).
#define FUSESCOPE_DOUBLE(name)     \
  extern "C" double name(double);  \
  __forceinline__ float name(float x) { return name##f(x); }
#define FUSESCOPE_UNARY(name) extern "C" float name##f(float); FUSESCOPE_DOUBLE(name)
#define FUSESCOPE_BINARY(name)             \
  extern "C" float name##f(float, float);  \
  extern "C" double name(double, double);  \
  __forceinline__ float name(float a, float b) { return name##f(a, b); }

FUSESCOPE_DOUBLE(exp) FUSESCOPE_DOUBLE(log) FUSESCOPE_DOUBLE(tanh) FUSESCOPE_DOUBLE(erf)
FUSESCOPE_UNARY(fabs) FUSESCOPE_UNARY(floor) FUSESCOPE_UNARY(ceil) FUSESCOPE_UNARY(trunc)
FUSESCOPE_UNARY(rint) FUSESCOPE_UNARY(nearbyint) FUSESCOPE_UNARY(round) FUSESCOPE_UNARY(sqrt)
FUSESCOPE_UNARY(cbrt) FUSESCOPE_UNARY(exp2) FUSESCOPE_UNARY(expm1) FUSESCOPE_UNARY(log2)
FUSESCOPE_UNARY(log10) FUSESCOPE_UNARY(log1p) FUSESCOPE_UNARY(sin) FUSESCOPE_UNARY(cos)
FUSESCOPE_UNARY(tan) FUSESCOPE_UNARY(asin) FUSESCOPE_UNARY(acos) FUSESCOPE_UNARY(atan)
FUSESCOPE_UNARY(sinh) FUSESCOPE_UNARY(cosh) FUSESCOPE_UNARY(asinh) FUSESCOPE_UNARY(acosh)
FUSESCOPE_UNARY(atanh) FUSESCOPE_UNARY(erfc) FUSESCOPE_UNARY(lgamma) FUSESCOPE_UNARY(tgamma)
FUSESCOPE_BINARY(pow) FUSESCOPE_BINARY(fmod) FUSESCOPE_BINARY(remainder) FUSESCOPE_BINARY(atan2)
FUSESCOPE_BINARY(hypot) FUSESCOPE_BINARY(copysign) FUSESCOPE_BINARY(nextafter)
FUSESCOPE_BINARY(fdim)
#undef FUSESCOPE_DOUBLE
#undef FUSESCOPE_UNARY
#undef FUSESCOPE_BINARY

extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);
extern "C" float frexpf(float, int*);
extern "C" double frexp(double, int*);
__forceinline__ float fma(float a, float b, float c) { return fmaf(a, b, c); }
__forceinline__ float pow(float a, int b) { return powf(a, float(b)); }
__forceinline__ double pow(double a, int b) { return pow(a, double(b)); }
__forceinline__ float rsqrtf(float x) { return 1.0f / sqrtf(x); }
__forceinline__ float rsqrt(float x) { return rsqrtf(x); }
__forceinline__ double rsqrt(double x) { return 1.0 / sqrt(x); }
static __forceinline__ void sincosf(float x, float* sine, float* cosine) {
  *sine = sinf(x), *cosine = cosf(x);
}

static __forceinline__ bool isnan(float x) { return x != x; }
static __forceinline__ bool isnan(double x) { return x != x; }
static __forceinline__ bool isinf(float x) { return fabsf(x) == __builtin_inff(); }
static __forceinline__ bool isinf(double x) { return fabs(x) == __builtin_inf(); }
static __forceinline__ bool isfinite(float x) { return fabsf(x) < __builtin_inff(); }
static __forceinline__ bool isfinite(double x) { return fabs(x) < __builtin_inf(); }
static __forceinline__ bool signbit(float x) { return __float_as_int(x) < 0; }
static __forceinline__ bool signbit(double x) { return __double_as_longlong(x) < 0; }

// Mixed operands are promoted first. Of floats, min and max skip a NaN.
template <class A, class B, class T = decltype(A() + B())>
__forceinline__ T max(A a, B b) {
  if constexpr (T(0.5) != 0) return fmax(T(a), T(b));
  else return T(a) > T(b) ? a : b;
}
template <class A, class B, class T = decltype(A() + B())>
__forceinline__ T min(A a, B b) {
  if constexpr (T(0.5) != 0) return fmin(T(a), T(b));
  else return T(a) < T(b) ? a : b;
}
static __forceinline__ int abs(int x) { return x < 0 ? 0u - x : x; }
static __forceinline__ long long llabs(long long x) { return x < 0 ? 0ull - x : x; }
__forceinline__ long long abs(long long x) { return llabs(x); }
__forceinline__ float abs(float x) { return fabsf(x); }
__forceinline__ double abs(double x) { return fabs(x); }

// A GPU approximates the first six; here they are as accurate as the plain functions.
__forceinline__ float __expf(float x) { return expf(x); }
__forceinline__ float __logf(float x) { return logf(x); }
__forceinline__ float __sinf(float x) { return sinf(x); }
__forceinline__ float __cosf(float x) { return cosf(x); }
__forceinline__ float __powf(float a, float b) { return powf(a, b); }
__forceinline__ float __fdividef(float a, float b) { return a / b; }
__forceinline__ float __fadd_rn(float a, float b) { return a + b; }
__forceinline__ float __fsub_rn(float a, float b) { return a - b; }
__forceinline__ float __fmul_rn(float a, float b) { return a * b; }
__forceinline__ float __fdiv_rn(float a, float b) { return a / b; }
__forceinline__ float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
__forceinline__ float __frcp_rn(float x) { return 1.0f / x; }
__forceinline__ float __fsqrt_rn(float x) { return sqrtf(x); }
__forceinline__ float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }

__forceinline__ int __popc(unsigned x) { return __builtin_popcount(x); }
__forceinline__ int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__forceinline__ int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__forceinline__ int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__forceinline__ int __ffs(int x) { return __builtin_ffs(x); }
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return (1ull * a * b) >> 32; }
