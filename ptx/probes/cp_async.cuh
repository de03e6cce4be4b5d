// cp.async. The input is rows with one chunk for each thread.
#pragma once
#include "isa/cp_async.cuh"
#include "probes/probe.cuh"

namespace pycutlass {

// Row 0 is copied plainly, row 1 by odd threads alone, and row 2 with every count of valid bytes.
// They land on rows 3 to 5. A copy that reads nothing is given no address.
template <class Config>
struct CpAsyncForms {
  static constexpr int bytes = Config::bytes, row_bytes = bytes * probe_threads;

  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    const int thread = isa::thread_index();
    char* shared = isa::shared_memory();
    copy_to_shared(shared, parameters.input + 3 * row_bytes, 3 * row_bytes);
    isa::sync_block();

    char* target = shared + thread * bytes;
    const char* source = parameters.input + thread * bytes;
    const bool wanted = thread % 2;
    const int valid = thread % (bytes + 1);
    isa::cp_async<bytes, Config::cache>(target, source);
    isa::cp_async_if<bytes, Config::cache>(target + row_bytes,
                                           wanted ? source + row_bytes : nullptr, wanted);
    isa::cp_async_zero_fill<bytes, Config::cache>(target + 2 * row_bytes,
                                                  valid ? source + 2 * row_bytes : nullptr, valid);
    isa::cp_async_wait_all();
    isa::sync_block();
    copy_from_shared(output, shared, 3 * row_bytes);
  }
};

// Copies four rows, and reads each right after the weakest wait that covers it.
template <class Config>
struct CpAsyncGroups {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    const auto place = [](int row) {
      return (row * probe_threads + isa::thread_index()) * Config::bytes;
    };
    const auto start = [&](int row) {
      isa::cp_async<Config::bytes, Config::cache>(isa::shared_memory() + place(row),
                                                  parameters.input + place(row));
    };
    const auto report = [&](int row) {
      using Chunk = isa::Bits<Config::bytes>;
      isa::store_global(output + place(row),
                        isa::load_shared<Chunk>(isa::shared_memory() + place(row)));
    };
    start(0);
    isa::cp_async_commit_group();
    start(1);
    isa::cp_async_commit_group();
    start(2);
    isa::cp_async_commit_group();
    isa::cp_async_commit_group();  // empty, and still counted
    start(3);                      // never committed

    isa::cp_async_wait_group<3>();
    report(0);
    isa::cp_async_wait_group<2>();
    report(1);
    isa::cp_async_wait_group<1>();
    report(2);
    isa::cp_async_wait_all();
    report(3);
  }
};

}  // namespace pycutlass
