// What the twins ask of the emulated machine. Every kernel parses this, so it includes no library.
#pragma once
#include "isa/types.cuh"

#pragma GCC visibility push(default)
namespace pycutlass::machine {

// What a compiled kernel exports. KernelRecord in library.py mirrors it.
struct KernelRecord {
  void (*run)(const void* parameters);
  int parameter_bytes;
  int most_threads;
};

// `const`, because each answer is fixed for the life of the thread that asks.
[[gnu::const]] int thread_index();
[[gnu::const]] int block_index();
[[gnu::const]] int grid_blocks();
[[gnu::const]] int sm_index();
[[gnu::const]] int cluster_rank();
[[gnu::const]] char* shared_memory();

void sync_block();
void sync_warp();
void sync_warps(int run, int count);
void sync_last_warps(int count);
void sync_cluster();
uint32 shuffle_xor(uint32 value, int mask);
bool elect_one();
int warp_index();

// Each returns `pointer` if an access of that size and alignment is allowed there.
void* checked_global(const void* pointer, int bytes, const char* instruction);
void* checked_shared(const void* pointer, int bytes, const char* instruction);
const void* checked_operand(const void* pointer, int bytes);
uint32 shared_address(const void* pointer);
void wait_for_flag(const uint64* flag, uint64 value);

void cp_async(void* target, const void* source, int bytes, int valid);
void cp_async_commit();
void cp_async_wait(int pending);
void cp_async_arrive(uint64* barrier);

void mbarrier_init(uint64* barrier, int arrivals);
void mbarrier_arrive(uint64* barrier, int rank, int expected_bytes);
bool mbarrier_test(uint64* barrier, int parity);
void mbarrier_wait(uint64* barrier, int parity);

struct BoxOrigin {
  int along, line, inner_batch, outer_batch;
};
void fence_async_proxy();
void tma_check_map(const TensorMap& map);
void tma_load(void* target, const TensorMap& map, BoxOrigin at, uint64* barrier, uint32 ranks);
void tma_load_pixels(void* target, const TensorMap& map, BoxOrigin at, int x, int y,
                     uint64* barrier);
void tma_load_bytes(void* target, const void* source, int bytes, uint64* barrier);
void tma_store(const TensorMap& map, BoxOrigin at, const void* source);
void tma_store_commit();
void tma_store_wait(int pending);

enum class Element { s8, u8, e4m3, e5m2, f16, bf16, tf32, none };
template <class T>
inline constexpr Element element_of = is_same<T, int8>            ? Element::s8
                                      : is_same<T, uint8>         ? Element::u8
                                      : is_same<T, float8_e4m3fn> ? Element::e4m3
                                      : is_same<T, float8_e5m2>   ? Element::e5m2
                                      : is_same<T, float16>       ? Element::f16
                                      : is_same<T, bfloat16>      ? Element::bf16
                                      : is_same<T, tfloat32>      ? Element::tf32
                                                                  : Element::none;
template <class A, class B>
inline constexpr bool tensor_cores_multiply =
    element_of<A> != Element::none && element_of<B> != Element::none &&
    (is_same<A, B> || (is_integer<A> && is_integer<B>) || (is_float8<A> && is_float8<B>));

void ldmatrix(uint32* words, const void* row, bool transposed);
void stmatrix(void* row, const uint32* words, bool transposed);
void mma_sync(void* d, const uint32* a, const uint32* b, Element a_type, Element b_type);
void mma_sync(double* d, const double* a, const double* b);

struct WgmmaOperand {
  uint64 descriptor;
  Element type;
  bool transposed;
  const uint32* registers = nullptr;  // this thread's four, in place of a descriptor
};
void wgmma_fence();
void wgmma(uint32* d, int n, WgmmaOperand a, WgmmaOperand b, bool accumulate);
void wgmma_commit();
void wgmma_wait(int pending);

int32 dp4a_signed(uint32 a, uint32 b, int32 sum);
int32 dp4a_mixed(uint32 signed_bytes, uint32 unsigned_bytes, int32 sum);
int32 dp4a_unsigned(uint32 a, uint32 b, int32 sum);
uint32 permute_bytes(uint32 low, uint32 high, uint32 selector);
uint32 round_to_tf32(uint32 bits);
int32 round_to_int32(float value);
int64 round_to_int64(double value);

}  // namespace pycutlass::machine
#pragma GCC visibility pop
