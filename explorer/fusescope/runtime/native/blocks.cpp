// Spreads the blocks of a CPU-schedule kernel over the cores.
#include <pthread.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "job.h"

using namespace fusescope;

// OpenMP's threads do not survive a fork, and a child that waited for them would hang.
static bool forked = false;
static const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });

EXPORT int has_openmp() {
#ifdef _OPENMP
  return true;
#else
  return false;
#endif
}

EXPORT int thread_count() {
#ifdef _OPENMP
  if (!forked) return omp_get_max_threads();
#endif
  return 1;
}

EXPORT void run_blocks(const Job* job, void* const* table) {
  const Entry entry = *job->entry;
  void* arguments[max_arguments];
  job->gather(table, arguments);
  const long long count = 1ll * job->grid.x * job->grid.y * job->grid.z;
#pragma omp parallel for schedule(guided) if (count > 1 && !forked)
  for (long long index = 0; index < count; ++index) {
    entry.place(unflatten(index, job->grid), job->grid);
    entry.call(entry.function, arguments);
  }
}
