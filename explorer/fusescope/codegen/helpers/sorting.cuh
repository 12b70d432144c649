//: SortEntry
// A value as an unsigned key that sorts as the value does, with NaN as the largest. If PLACED, its
// position breaks ties, so equal values keep their order.
template <typename T, bool DESCENDING, bool PLACED>
struct alignas((sizeof(T) == 8 ? 8 : 4) * (1 + PLACED)) SortEntry {
  using Key = decltype(as_unsigned(T()));
  static constexpr Key ALL = ~Key(0), SIGN = ~(ALL >> 1), FLIP = DESCENDING ? ALL : 0;
  static constexpr bool IS_FLOAT = T(0) < T(0.5) && T(0.5) < T(1), IS_SIGNED = T(-1) < T(0);
  Key words[1 + PLACED];  // the last is the key

  __device__ __forceinline__ static SortEntry of(T value, int position) {
    Key key = 0, is_minus_zero = 0;
    if constexpr (IS_FLOAT) {
      memcpy(&key, &value, sizeof key);
      is_minus_zero = PLACED && key == SIGN;  // it ties with 0.0, so its sign travels apart
      key = value != value ? ALL : (key & SIGN) && !is_minus_zero ? ~key : key | SIGN;
    } else {
      key = as_unsigned(value) ^ (IS_SIGNED ? SIGN : 0);
    }
    SortEntry entry;
    entry.words[0] = static_cast<Key>(position) << 1 | is_minus_zero;
    entry.words[PLACED] = key ^ FLIP;
    return entry;
  }

  __device__ __forceinline__ static SortEntry last() {
    SortEntry entry;
    entry.words[0] = entry.words[PLACED] = ALL;
    return entry;
  }

  __device__ __forceinline__ Key key() const { return words[PLACED]; }

  __device__ __forceinline__ T value() const {
    const Key key = words[PLACED] ^ FLIP;
    if constexpr (IS_FLOAT) {
      const Key bits = PLACED && (words[0] & 1) ? SIGN : key & SIGN ? key ^ SIGN : ~key;
      T value;
      memcpy(&value, &bits, sizeof value);
      return value;
    } else {
      return static_cast<T>(key ^ (IS_SIGNED ? SIGN : 0));
    }
  }

  __device__ __forceinline__ int position() const { return static_cast<int>(words[0] >> 1); }

  __device__ __forceinline__ bool operator<(const SortEntry& other) const {
    const unsigned long long key = words[PLACED], other_key = other.words[PLACED];
    if constexpr (!PLACED) return key < other_key;
    else if constexpr (sizeof(Key) == 4) return (key << 32 | words[0]) < (other_key << 32 | other.words[0]);
    else return key < other_key || (key == other_key && words[0] < other.words[0]);
  }
};

//: BlockSorter
// Sorts rows of LENGTH in shared memory with a bitonic network. Each row is padded to WIDTH, a power
// of two, and each thread takes N adjacent entries. Its pairs meet in registers if they are less
// than N apart, by shuffles inside a warp, and otherwise through shared memory.
template <typename Entry, int LENGTH, int WIDTH, int THREADS, int N>
struct BlockSorter {
  Entry entries[THREADS * N];

  // Swizzled, so that threads N entries apart use different banks.
  __device__ __forceinline__ Entry& slot(int i) { return entries[i ^ (i / (128 / sizeof(Entry)) % 8)]; }
  __device__ __forceinline__ Entry& at(int row, int column) { return slot(row * WIDTH + column); }

  // Each RUN of entries is already in order.
  template <int RUN>
  __device__ __forceinline__ void sort(long long rows) {
    const int first = threadIdx.x * N;
    Entry own[N];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const int i = first + k;
      own[k] = i % WIDTH < LENGTH && i / WIDTH < rows ? slot(i) : Entry::last();
    }
    // Two runs merge by comparing one with the other's mirror image, and then at halving distances.
#pragma unroll
    for (int run = RUN; run < N && run < WIDTH; run *= 2) {
      in_thread(own, 2 * run - 1);
#pragma unroll
      for (int apart = run / 2; apart > 0; apart /= 2) in_thread(own, apart);
    }
    for (int run = RUN < N ? 1 : RUN / N; run < WIDTH / N; run *= 2) {  // counted in threads
      with_thread<true>(own, 2 * run - 1);
      for (int apart = run / 2; apart > 0; apart /= 2) with_thread<false>(own, apart);
#pragma unroll
      for (int apart = N / 2; apart > 0; apart /= 2) in_thread(own, apart);
    }
    share(own);
  }

  __device__ __forceinline__ void share(const Entry (&own)[N]) {
#pragma unroll
    for (int k = 0; k < N; ++k) slot(threadIdx.x * N + k) = own[k];
    __syncthreads();
  }

  // Orders entries k and k ^ mask.
  __device__ __forceinline__ static void in_thread(Entry (&own)[N], int mask) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if ((k ^ mask) < k) continue;
      const Entry low = own[k], high = own[k ^ mask];
      const bool swaps = high < low;
      own[k] = swaps ? high : low;
      own[k ^ mask] = swaps ? low : high;
    }
  }

  // Of threads t and t ^ mask, the lower keeps the smaller entry of each pair.
  template <bool MIRRORED>
  __device__ __forceinline__ void with_thread(Entry (&own)[N], int mask) {
    const unsigned partner = threadIdx.x ^ mask;
    Entry other[N];
    if (WIDTH <= 32 * N || mask < 32) {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        other[k] = own[MIRRORED ? N - 1 - k : k];
        for (auto& word : other[k].words) word = __shfl_xor_sync(0xffffffff, word, mask);
      }
    } else {
      share(own);
#pragma unroll
      for (int k = 0; k < N; ++k) other[k] = slot(partner * N + (MIRRORED ? N - 1 - k : k));
      __syncthreads();
    }
#pragma unroll
    for (int k = 0; k < N; ++k) own[k] = (other[k] < own[k]) == (threadIdx.x < partner) ? other[k] : own[k];
  }
};

//: SerialSorter
// Sorts rows of LENGTH on the CPU: short ones by insertion, and others by one byte of their keys at
// a time (a radix sort), through a spare row. Both keep equal keys in order.
template <typename Entry, int LENGTH, int ROWS>
struct SerialSorter {
#ifdef __CUDA_ARCH__  // an edited kernel is checked in the simulator, which has no heap
  Entry entries[(ROWS + 1) * LENGTH];
#else
  Entry* const entries = static_cast<Entry*>(__builtin_malloc(sizeof(Entry) * (ROWS + 1) * LENGTH));
  ~SerialSorter() { __builtin_free(entries); }
#endif

  __device__ Entry& at(int row, int column) { return entries[1LL * row * LENGTH + column]; }

  template <int RUN>
  __device__ void sort(long long rows) {
    for (int row = 0; row < rows && row < ROWS; ++row) {
      if (LENGTH <= 48) {
        by_insertion(&at(row, 0));
        continue;
      }
      for (unsigned shift = 0; shift < 8 * sizeof(typename Entry::Key); shift += 16) {
        by_byte(&at(row, 0), &at(ROWS, 0), shift);
        by_byte(&at(ROWS, 0), &at(row, 0), shift + 8);
      }
    }
  }

  __device__ static void by_insertion(Entry* row) {
    for (int i = 1; i < LENGTH; ++i) {
      const Entry entry = row[i];
      int place = i;
      for (; place > 0 && entry < row[place - 1]; --place) row[place] = row[place - 1];
      row[place] = entry;
    }
  }

  __device__ static void by_byte(const Entry* from, Entry* to, unsigned shift) {
    int starts[257] = {};
    for (int i = 0; i < LENGTH; ++i) ++starts[(from[i].key() >> shift & 255) + 1];
    for (int byte = 1; byte < 256; ++byte) starts[byte] += starts[byte - 1];
    for (int i = 0; i < LENGTH; ++i) to[starts[from[i].key() >> shift & 255]++] = from[i];
  }
};
