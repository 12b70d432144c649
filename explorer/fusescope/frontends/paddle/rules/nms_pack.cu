// Non-maximum suppression, step 3 of 3: a thread finds the score that one row of the result
// stands for. Rows go by image, class and falling score, and those after the last hold -1.
constexpr int THREADS = $threads;
constexpr int ${images}CLASSES = $classes, BOXES = $boxes;
constexpr int CANDIDATES = $candidates, BEST = $best;

extern "C" __global__ void __launch_bounds__(THREADS)
nms_pack(const int* __restrict__ kept, const int* __restrict__ lengths, int* __restrict__ places$sizes) {
  const int row = blockIdx.x * THREADS + threadIdx.x;
  if (row >= IMAGES * BEST) return;

  // There is a list for each image and class. Find the one that this row falls in.
  int list = 0, rank = row;
  for (; list < IMAGES * CLASSES && rank >= lengths[list]; ++list) rank -= lengths[list];
  places[row] = list < IMAGES * CLASSES ? list * BOXES + kept[list * CANDIDATES + rank] : -1;
}
