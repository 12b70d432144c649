/* Calls the export of `lookup` from C, rightly and wrongly, and prints what each call returns. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "lookup_kernels.h"

static void report(const char* label, int code) {
  printf("%s: %s\n", label, lookup_error_string(code));
}

int main(void) {
  _Alignas(16) float host[32] = {0};
  float *table, *out;
  int32_t *ids, good[4] = {0, 1, -1, 2}, bad[4] = {0, 1, 8, 2};
  void* workspace;
  cudaMalloc((void**)&table, LOOKUP_INPUT_0_BYTES + 16);
  cudaMalloc((void**)&ids, LOOKUP_INPUT_1_BYTES);
  cudaMalloc((void**)&out, LOOKUP_OUTPUT_0_BYTES);
  cudaMalloc(&workspace, LOOKUP_WORKSPACE_BYTES);
  cudaMemcpy(ids, bad, sizeof bad, cudaMemcpyHostToDevice);
  report("index", lookup_launch(table, ids, out, workspace, 0));
  cudaMemcpy(ids, good, sizeof good, cudaMemcpyHostToDevice);
  report("right", lookup_launch(table, ids, out, workspace, 0));
  report("null", lookup_launch(table, ids, out, 0, 0));
  report("misaligned", lookup_launch(table + 1, ids, out, workspace, 0));
  report("host", lookup_launch(host, ids, out, workspace, 0));
  report("overlap", lookup_launch(table, ids, table + 4, workspace, 0));

  int32_t* code;
  cudaMalloc((void**)&code, sizeof *code);
  const int* waits = dlsym(RTLD_DEFAULT, "synchronisations");
  const int before = *waits;
  cudaMemcpy(ids, bad, sizeof bad, cudaMemcpyHostToDevice);
  report("enqueued", lookup_enqueue(table, ids, out, workspace, code, 0));
  report("enqueued index", lookup_status(*code));
  report("enqueued without a code", lookup_enqueue(table, ids, out, workspace, 0, 0));
  cudaMemcpy(ids, good, sizeof good, cudaMemcpyHostToDevice);
  lookup_enqueue(table, ids, out, workspace, code, 0);
  report("enqueued right", lookup_status(*code));
  printf("waits: %d, then %d\n", before, *waits - before);
  return 0;
}
