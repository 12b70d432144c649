/* Calls the export of `scores` from C with sizes that it must refuse, and with none of work. */
#include <stdio.h>

#include "scores_kernels.h"

static void report(int64_t batch, int64_t length) {
  int code = scores_enqueue(0, 0, 0, 0, batch, length, 0, 0, 0, 0);
  printf("%d %d %s\n", code, scores_check_sizes(batch, length), scores_error_string(code));
}

int main(void) {
  report(-1, 4);
  report(2, 101);
  report(INT64_MAX, 4);
  report(0, 0);
  printf("%zu %zu\n", scores_output_1_bytes(1ll << 30, 99), scores_workspace_bytes(3, 33));
  return 0;
}
