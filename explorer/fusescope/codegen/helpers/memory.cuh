//: Pack
// N adjacent values, aligned so that the compiler moves up to 16 bytes in one instruction.
template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T at[N];
};

//: load
template <typename R, typename T, int N>
__device__ __forceinline__ void load(R (&values)[N], const T* address) {
  const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(address);
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] = static_cast<R>(pack.at[k]);
}

//: store
template <typename R, typename T, int N>
__device__ __forceinline__ void store(T* address, const R (&values)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) pack.at[k] = static_cast<T>(values[k]);
  *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

//: load_first
// The last thread's vector may run past the end of the array, so it goes value by value.
template <typename R, typename T, int N>
__device__ __forceinline__ void load_first(int count, R (&values)[N], const T* address) {
  if (count == N) return load(values, address);
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] = k < count ? static_cast<R>(address[k]) : R(0);
}

//: store_first
template <typename R, typename T, int N>
__device__ __forceinline__ void store_first(int count, T* address, const R (&values)[N]) {
  if (count == N) return store(address, values);
#pragma unroll
  for (int k = 0; k < N; ++k)
    if (k < count) address[k] = static_cast<T>(values[k]);
}

//: prefetch
// Asks a CPU to bring `count` values into its cache. It is only a hint, and reads nothing.
template <typename T>
__device__ __forceinline__ void prefetch(const T* address, int count) {
#if !defined(__CUDA_ARCH__)
  for (int k = 0; k < count; k += 64 / sizeof(T)) __builtin_prefetch(address + k, 0, 2);
#endif
}

//: checked_index
// A negative index counts from the end. One out of range gives -1, and tells the host.
template <typename Position, typename T>
__device__ __forceinline__ Position checked_index(T index, Position size, int* status, int code) {
  const long long wide = static_cast<long long>(index);
  const long long position = T(-1) < T(1) && wide < 0 ? wide + size : wide;
  if (position >= 0 && position < size) return static_cast<Position>(position);
  atomicMax(status, code);
  return -1;
}

//: atomic_combine
// For an op that has no atomic instruction: retry until no other thread came between.
template <typename Bits, typename T, typename Op>
__device__ __forceinline__ void atomic_combine(T* address, T value, Op op) {
  Bits* const word = reinterpret_cast<Bits*>(address);
  Bits seen = 0, expected;
  do {
    expected = seen;
    T current;
    memcpy(&current, &expected, sizeof(T));
    const T combined = op(current, value);
    Bits wanted;
    memcpy(&wanted, &combined, sizeof(T));
    seen = atomicCAS(word, expected, wanted);
  } while (seen != expected);
}
