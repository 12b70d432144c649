// Non-maximum suppression, step 3 of 3: a thread writes one row of (class, score, box), in order
// of image, class and falling score. The rows after the last detection hold -1.
constexpr int THREADS = $threads;
constexpr int IMAGES = $images, CLASSES = $classes, BOXES = $boxes;
constexpr int CANDIDATES = $candidates, BEST = $best;

extern "C" __global__ void __launch_bounds__(THREADS)
nms_pack(const float* __restrict__ boxes, const float* __restrict__ scores,
         const int* __restrict__ kept, const int* __restrict__ lengths, float* __restrict__ rows,
         int* __restrict__ index, int* __restrict__ counts, int* __restrict__ total) {
  const int row = blockIdx.x * THREADS + threadIdx.x;
  if (row >= IMAGES * BEST) return;

  // There is a list for each image and class. Find the one that this row falls in.
  int list = 0, place = row;
  for (; list < IMAGES * CLASSES && place >= lengths[list]; ++list) place -= lengths[list];

  if (list < IMAGES * CLASSES) {
    const int box = kept[list * CANDIDATES + place];
    const int source = list / CLASSES * BOXES + box;
    index[row] = source;
    rows[row * 6] = static_cast<float>(list % CLASSES);
    rows[row * 6 + 1] = scores[list * BOXES + box];
    for (int k = 0; k < 4; ++k) rows[row * 6 + 2 + k] = boxes[source * 4 + k];
  } else {
    index[row] = -1;
    for (int k = 0; k < 6; ++k) rows[row * 6 + k] = -1.0f;
  }

  if (row < IMAGES) {
    int count = 0;
    for (int label = 0; label < CLASSES; ++label) count += lengths[row * CLASSES + label];
    counts[row] = count;
  }
  if (row == 0) {
    int count = 0;
    for (int k = 0; k < IMAGES * CLASSES; ++k) count += lengths[k];
    *total = count;
  }
}
