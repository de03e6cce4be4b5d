// One thread's instructions, each applied to a list of operands.
#pragma once
#include "isa/cvt.cuh"
#include "isa/dp4a.cuh"
#include "isa/mma.cuh"
#include "isa/pairs.cuh"
#include "probes/probe.cuh"

namespace pycutlass {

template <class Operands, class Instruction>
DEVICE void apply_to_each(const ProbeParameters& parameters, char* output,
                          Instruction instruction) {
  const int count = parameters.input_bytes / sizeof(Operands);
  for (int i = isa::thread_index(); i < count; i += probe_threads) {
    write_item(output, i, instruction(read_item<Operands>(parameters.input, i)));
  }
}

// Three operands and a word of padding.
using ThreeWords = Packed<uint32, 4>;

template <class Config>
struct Dp4a {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<ThreeWords>(parameters, output, [](ThreeWords words) {
      return isa::dp4a<typename Config::A, typename Config::B>(words.at[0], words.at[1],
                                                               words.at[2]);
    });
  }
};

template <class Config>
struct PermuteBytes {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<ThreeWords>(parameters, output, [](ThreeWords words) {
      return isa::permute_bytes(words.at[0], words.at[1], words.at[2]);
    });
  }
};

template <class Config>
struct Widen {
  using T = typename Config::T;
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<T>(parameters, output, [](T value) { return isa::widen(value); });
  }
};

template <class Config>
struct WidenPair {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<uint16>(parameters, output,
                          [](uint16 pair) { return isa::widen_pair<typename Config::T>(pair); });
  }
};

template <class Config>
struct MaskAndSet {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<ThreeWords>(parameters, output, [](ThreeWords words) {
      return isa::mask_and_set(words.at[0], words.at[1], words.at[2]);
    });
  }
};

template <class Config>
struct MultiplyAddPairs {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<ThreeWords>(parameters, output, [](ThreeWords words) {
      return isa::multiply_add_pairs<typename Config::T>(words.at[0], words.at[1], words.at[2]);
    });
  }
};

template <class Config>
struct Narrow {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<Packed<float, 2>>(parameters, output, [](Packed<float, 2> pair) {
      return isa::narrow<typename Config::T>(pair.at[0], pair.at[1]);
    });
  }
};

template <class Config>
struct RoundToInteger {
  using T = typename Config::T;
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<T>(parameters, output, [](T value) {
      if constexpr (is_same<T, float>) {
        return isa::round_to_int32(value);
      } else {
        return isa::round_to_int64(value);
      }
    });
  }
};

template <class Config>
struct RoundToBytes {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<Packed<float, 2>>(parameters, output, [](Packed<float, 2> pair) {
      return isa::round_to_bytes<typename Config::T>(pair.at[0], pair.at[1]);
    });
  }
};

// The tensor cores ignore the 13 bits that are masked off.
template <class Config>
struct RoundToTf32 {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    apply_to_each<uint32>(parameters, output,
                          [](uint32 bits) { return isa::round_to_tf32(bits) & 0xffffe000; });
  }
};

}  // namespace pycutlass
