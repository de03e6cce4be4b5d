// What the instruction probes share. Every block does the same work on the same input and writes
// an output of its own, so that a wrong answer points at one SM.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass {

// pycutlass/validation/probes/probe.py mirrors this.
struct ProbeParameters {
  TensorMap map;
  const char* input;
  char* outputs;
  int32* sms;
  int32 input_bytes, output_bytes;
  int32 origin[4];
};

// Four warps reach all four quarters of an SM.
inline constexpr int probe_threads = 128;

// `Config::Body::run(parameters, output)` as a kernel.
template <class Config>
struct Probe {
  using Parameters = ProbeParameters;
  static constexpr int threads = probe_threads, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    const int block = isa::block_index();
    isa::wait_for_previous_kernel();
    if (isa::thread_index() == 0) isa::store_global(parameters.sms + block, isa::sm_index());
    Config::Body::run(parameters, parameters.outputs + int64(block) * parameters.output_bytes);
  }
};

template <class T>
DEVICE T read_item(const char* array, int index) {
  return isa::load_global<T>(array + index * sizeof(T));
}
template <class T>
DEVICE void write_item(char* array, int index, T value) {
  isa::store_global(array + index * sizeof(T), value);
}

// The whole block copies, a word a thread, and neither function ends with a barrier.
DEVICE void copy_to_shared(char* shared, const char* global, int bytes) {
  for (int word = isa::thread_index(); word < bytes / 4; word += probe_threads) {
    isa::store_shared(shared + 4 * word, read_item<uint32>(global, word));
  }
}
DEVICE void copy_from_shared(char* global, const char* shared, int bytes) {
  for (int word = isa::thread_index(); word < bytes / 4; word += probe_threads) {
    write_item(global, word, isa::load_shared<uint32>(shared + 4 * word));
  }
}

}  // namespace pycutlass
