// The work of a block that is not persistent.
#pragma once
#include "epilogue/clear.cuh"
#include "schedule/grouped.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

// Calls `run(tile)` if the block has one to multiply.
template <class Config, int threads, class Run>
DEVICE void with_own_tile(const MultistageParameters& parameters, Run run) {
  if constexpr (Config::grouped) {
    // The grid has a block for as many tiles as any groups could make.
    isa::wait_for_previous_kernel();
    const GroupedSchedule<Config::tile_m, result_columns<Config>> at(parameters.groups);
    if (at.has_work()) run(at.tile(0));
    if (at.has_unused_tile())
      clear_tile<Config>(parameters.epilogue, at.tile(0), isa::thread_index(), threads);
  } else {
    run(tile_of<Config::tile_m, result_columns<Config>>(parameters.raster, isa::block_index()));
  }
}

}  // namespace pycutlass
