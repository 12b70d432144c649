//: as_unsigned
// Signed overflow is undefined in C++, and unsigned arithmetic wraps as NumPy's integers do.
template <typename T>
__device__ __forceinline__ auto as_unsigned(T x) {
  if constexpr (sizeof(T) == 8) return static_cast<unsigned long long>(x);
  else return static_cast<unsigned>(x);
}

//: wrapping_add
template <typename T>
__device__ __forceinline__ T wrapping_add(T a, T b) { return T(as_unsigned(a) + as_unsigned(b)); }

//: wrapping_sub
template <typename T>
__device__ __forceinline__ T wrapping_sub(T a, T b) { return T(as_unsigned(a) - as_unsigned(b)); }

//: wrapping_mul
template <typename T>
__device__ __forceinline__ T wrapping_mul(T a, T b) { return T(as_unsigned(a) * as_unsigned(b)); }

//: wrapping_neg
template <typename T>
__device__ __forceinline__ T wrapping_neg(T x) { return T(0 - as_unsigned(x)); }

//: wrapping_abs
template <typename T>
__device__ __forceinline__ T wrapping_abs(T x) { return x < 0 ? wrapping_neg(x) : x; }

//: is_negative
template <typename T>
__device__ __forceinline__ bool is_negative(T x) { return x < T(1) && x != T(0); }

//: truncated_mod
// C's %, but safe for a divisor of 0 and for the lowest integer over -1.
template <typename T>
__device__ __forceinline__ T truncated_mod(T a, T b) {
  return b == T(0) || (is_negative(b) && b == T(-1)) ? T(0) : T(a % b);
}

//: floor_mod
// Python's %: the result has the sign of the divisor.
template <typename T>
__device__ __forceinline__ T floor_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  return rest != T(0) && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

//: floor_div
// Python's //, which rounds down where C rounds to zero. As in NumPy, a // 0 is 0.
template <typename T>
__device__ __forceinline__ T floor_div(T a, T b) {
  if (b == T(0)) return T(0);
  if (is_negative(b) && b == T(-1)) return wrapping_neg(a);
  return T(a / b - ((a % b != 0) & (is_negative(a) != is_negative(b))));
}

//: integer_power
// By squaring, so that it is exact. A negative exponent gives 1 / base**n, truncated.
template <typename T>
__device__ __forceinline__ T integer_power(T base, T exponent) {
  if (is_negative(exponent)) return base == T(1) || base == T(-1) ? (exponent & 1 ? base : T(1)) : T(0);
  T result = 1;
  for (; exponent != T(0); exponent >>= 1) {
    if (exponent & 1) result = wrapping_mul(result, base);
    base = wrapping_mul(base, base);
  }
  return result;
}

//: shift_left
// C++ leaves a shift by the whole width or more undefined. NumPy shifts every bit out.
template <typename T>
__device__ __forceinline__ T shift_left(T x, T bits) {
  return as_unsigned(bits) < 8 * sizeof(T) ? T(as_unsigned(x) << bits) : T(0);
}

//: shift_right
// C++ leaves a shift by the whole width or more undefined. NumPy shifts every bit out.
template <typename T>
__device__ __forceinline__ T shift_right(T x, T bits) {
  return as_unsigned(bits) < 8 * sizeof(T) ? T(x >> bits) : is_negative(x) ? T(-1) : T(0);
}

//: Divisor
// A GPU has no instruction that divides integers. The host has worked out a multiplier and a shift
// for this size, which give the exact quotient of any int that is not negative.
struct Divisor {
  int value;
  unsigned long long inverse;  // the shift in the upper half, and the multiplier in the lower
};
__device__ __forceinline__ int operator/(int n, Divisor d) {
  const unsigned long long product = (unsigned long long)(unsigned)n * (unsigned)d.inverse;
  return (int)(product >> (unsigned)(d.inverse >> 32));
}
__device__ __forceinline__ int operator%(int n, Divisor d) {
  return (int)((unsigned)n - (unsigned)(n / d) * (unsigned)d.value);
}

//: WideDivisor
// An index may be worked out before the guard that rules out an empty axis, so 0 must not trap.
struct WideDivisor {
  long long value;
};
__device__ __forceinline__ long long operator/(long long n, WideDivisor d) {
  return d.value > 0 ? n / d.value : 0;
}
__device__ __forceinline__ long long operator%(long long n, WideDivisor d) {
  return n - n / d * d.value;
}
