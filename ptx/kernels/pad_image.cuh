// Copies images or filters with any strides into channels-last order, with more channels and a
// border if need be. What is added holds `fill`.
#pragma once
#include "core/parameters.cuh"
#include "load/vector_iterator.cuh"

namespace pycutlass {

// A thread writes one chunk of one pixel's channels.
template <class Config>
struct PadImage {
  using Parameters = PadParameters;
  using T = typename Config::T;
  static constexpr int threads = Config::threads, blocks_per_sm = 4;
  static constexpr int elements = Config::chunk_bytes / sizeof(T);

  static DEVICE void run(const Parameters& parameters) {
    isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
    int place = isa::block_index() * threads + isa::thread_index();
    if (place >= parameters.all_chunks) return;
    const int channel = parameters.chunks.split(place) * elements;
    const int group = parameters.groups.split(place);
    const int x = parameters.padded_width.split(place), y = parameters.padded_height.split(place);
    const Batch batch{group, place};

    const int source_y = y - parameters.top, source_x = x - parameters.left;
    const bool inside =
        uint32(source_y) < uint32(parameters.height) && uint32(source_x) < uint32(parameters.width);
    const int count = inside ? parameters.channels - channel : 0;
    const char* source =
        parameters.source.at(batch, source_y, source_x) + channel * parameters.channel_stride;
    using Chunk = Packed<T, elements>;
    Chunk chunk;
    if (count >= elements && parameters.channel_stride == sizeof(T) &&
        uint64(source) % sizeof(Chunk) == 0) {
      chunk = isa::load_global<Chunk>(source);
    } else {
      const T fill = VectorIterator<int32>(parameters.fill, {}, 1).load(0).at[0];
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        chunk.at[i] =
            i < count ? isa::load_global<T>(source + i * parameters.channel_stride) : fill;
      }
    }
    isa::store_global(parameters.target.at(batch, y, x) + channel * sizeof(T), chunk);
  }
};

}  // namespace pycutlass
