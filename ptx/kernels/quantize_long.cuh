// Quantises rows that are too long for one block, in three launches. A block takes as much of a row
// as its threads can hold. The codes' own memory keeps those pieces' magnitudes in between.
#pragma once
#include "kernels/quantize.cuh"

namespace pycutlass {

enum class Finds { magnitudes, scales, codes };

template <class Config>
struct QuantizeLong : Quantize<Config> {
  using Base = Quantize<Config>;
  using Codes = typename Base::Codes;
  static constexpr int threads = Base::threads, piece_length = Base::held * Base::sweep;

  static DEVICE void run(const PassParameters& parameters) {
    int row;
    const Batch batch = parameters.locate(row);
    const int piece = parameters.across.split(row), thread = isa::thread_index();
    const uint32 column = uint32(piece) * piece_length + thread * Base::elements;
    char* const codes = parameters.target.at(batch, row, 0);
    uint32* const magnitudes = reinterpret_cast<uint32*>(codes + -uint64(codes) % 4);
    char* const scale = parameters.scales.at(batch, row, 0);
    parameters.begin();

    if constexpr (Config::finds == Finds::magnitudes) {
      const uint32 largest = Codes::template largest_among<threads>(
          Base::magnitude(Base::load_run(parameters, batch, row, column)));
      if (thread == 0) isa::store_global(magnitudes + piece, largest);
    } else if constexpr (Config::finds == Finds::scales) {
      uint32 largest = 0;
      for (int i = thread; i < ceil_div(parameters.columns, piece_length); i += threads)
        largest = most(largest, isa::load_global<uint32>(magnitudes + i));
      largest = Codes::template largest_among<threads>(largest);
      if (thread == 0) isa::store_global(scale, Codes::scale_for(largest));
    } else {
      Base::store_run(codes + column, Base::load_run(parameters, batch, row, column),
                      CodeScale(isa::load_global<float>(scale)), parameters.columns - column);
    }
  }
};

}  // namespace pycutlass
