// Merges the parts that warps left of a reduction, always in the same order. A row of `source` has
// the parts of one value, and `across` threads share it.
#pragma once
#include "core/parameters.cuh"
#include "epilogue/reducers.cuh"

namespace pycutlass {

template <class Config>
struct ReduceParts {
  using Parameters = PassParameters;
  using Reducer = typename Config::Reducer;
  static constexpr int threads = Config::threads, blocks_per_sm = 4, parts_at_once = 8;

  static DEVICE void run(const PassParameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    // Neighbouring threads have neighbouring rows, as those are neighbours in memory.
    const int slices = parameters.across.value, block_rows = threads / slices;
    const int row = block * block_rows + isa::thread_index() % block_rows;
    const int slice = isa::thread_index() / block_rows;
    parameters.begin();

    Reducer own;
    if (row < parameters.rows) own = merged(parameters, batch, row, slice);
    Reducer* const shared = reinterpret_cast<Reducer*>(isa::shared_memory()) + isa::thread_index();
#pragma unroll 1
    for (int half = slices / 2; half > 0; half /= 2) {
      if (slice >= half && slice < 2 * half) isa::store_shared(shared, own);
      isa::sync_block();
      if (slice < half) own.merge(isa::load_shared<Reducer>(shared + half * block_rows));
    }
    if (slice == 0 && row < parameters.rows)
      isa::store_global(parameters.target.at(batch, row, 0), typename Config::Out(own.result()));
  }

 private:
  static DEVICE Reducer merged(const PassParameters& parameters, Batch batch, int row, int slice) {
    const int slices = parameters.across.value;
    Reducer own;
#pragma unroll 1
    for (uint32 first = slice; first < uint32(parameters.columns);
         first += parts_at_once * slices) {
      Reducer parts[parts_at_once];
#pragma unroll
      for (int i = 0; i < parts_at_once; ++i) {
        if (first + i * slices < uint32(parameters.columns))
          parts[i] =
              isa::load_global<Reducer>(parameters.source.at(batch, row, first + i * slices));
      }
#pragma unroll
      for (const Reducer& part : parts) own.merge(part);
    }
    return own;
  }
};

}  // namespace pycutlass
