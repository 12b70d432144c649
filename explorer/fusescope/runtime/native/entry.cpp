// Follows a kernel's text, with its name and arguments filled in.
#line 1 "launcher"

#ifdef __FUSESCOPE_CPU__

extern "C" __attribute__((visibility("default"))) void fusescope_run_block(
    void* const* fusescope_arguments, const uint3* fusescope_block, const uint3* fusescope_grid) {
  ::fusescope::position = {{0, 0, 0}, *fusescope_block, {1, 1, 1}, *fusescope_grid};
  ::$name($arguments);
}

#else

__unwatched__ static void fusescope_run_thread(void* const* fusescope_arguments) {
  ::$name($arguments);
}

extern "C" __attribute__((visibility("default"))) __unwatched__ void fusescope_describe(
    ::fusescope::Kernel* fusescope_description) {
  *fusescope_description = {
      fusescope_run_thread,
      &::fusescope::position,
      &::fusescope::services,
      ::fusescope::dynamic_shared,
      &::fusescope::shared_anchor,
  };
}

#endif
