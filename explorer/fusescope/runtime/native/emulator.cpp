// The emulator's entry points. Callers take turns: there is one launch at a time.
#include "scheduler.h"

using namespace fusescope;

static void trap(Trap, const void* code) {
  stop(0, code, "Crash: thread %d of block %lld called __trap().", run.current, run.block);
}

EXPORT int static_shared_bytes(const Job* job) {
  Kernel kernel;
  reinterpret_cast<void (*)(Kernel*)>(job->entry)(&kernel);
  // Without the anchor's byte and the padding beside it.
  const size_t size = layout_of(kernel).shared.size;
  return size ? (size - 1) / 16 * 16 : 0;
}

// Runs blocks `first` up to `last`, and says whether a fault stopped them.
EXPORT int emulate(const Job* job, void* const* table, long long first, long long last,
                    Fault* fault) {
  static const Services services = {barrier, collective, [] {}, nullptr, trap};
  begin_launch(*job, table, &services);
  run.backwards = false, run.poison = 0xff, run.fault = fault;
  for (long long block = first; block < last && !run.stopped; ++block) run_block(block);
  fflush(stdout);
  return run.stopped;
}
