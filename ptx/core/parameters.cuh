// The parts of a kernel's parameter block. pycutlass/codegen/parameters.py reads these structs to
// lay them out for the host, so each line of fields is plain: one type, then names.
#pragma once
#include "core/window.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

// Which matrix of a batch of up to two dimensions.
struct Batch {
  int inner, outer;
};

// Strides are in bytes, and 0 where a dimension is broadcast. Both operands have K along columns.
struct Matrix {
  char* data;
  int64 row_stride, column_stride, inner_stride, outer_stride;

  DEVICE char* at(Batch batch, int row, int column) const {
    return data + batch.outer * outer_stride + batch.inner * inner_stride + row * row_stride +
           column * column_stride;
  }

  // The same in half of the instructions, for a thread with little else to do. No index is
  // negative.
  DEVICE char* corner(Batch batch, uint32 row, uint32 column) const {
    return data + uint32(batch.outer) * outer_stride + uint32(batch.inner) * inner_stride +
           row * row_stride + column * column_stride;
  }
};

union Scalar {
  double real;
  int64 integer;

  template <class Math>
  DEVICE Math as() const {
    return is_integer<Math> ? Math(integer) : Math(real);
  }
};

// Vectors are small, so their type is a run-time value and costs no extra kernel.
enum class VectorType : int32 {
  int8,
  uint8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64
};

// One value a row or column: `factor` times what is stored, or `factor` alone without data.
struct Vector {
  const char* data;
  int64 stride, inner_stride, outer_stride;
  Scalar factor;
  VectorType type;
  int32 element_bytes;
  Divisor repeats;  // how many rows in a run share a value, as an image's pixels share its scale
};

// The order of work, as the Launcher laid it out. See schedule/raster.cuh.
struct Raster {
  int32 work_items;
  Divisor tiles, inner_batches, slices;
  Divisor strip_tiles, strip_width, last_strip_width;
  int32 whole_strips, strip_length, strips_of_columns;
  int32 slice_k, k;
};

// Whose work each cluster does, and how many come first and do none. See
// pycutlass/planning/placement.py.
struct Placement {
  int32 idle_clusters, is_used;
  uint8 places[144];
};

// A row of a grouped product's tiles. It says where its strip begins, in the result and in the
// table of such rows, and where its group ends.
struct alignas(16) TileRow {
  static constexpr int strip_height = 16;
  int32 group, top, end, strip_start;
};

// See schedule/grouped.cuh.
struct Groups {
  const TileRow* tile_rows;
  int32 count, most_items, k;
  Divisor tiles_across;
};

// An epilogue's inputs are numbered by its expression: see pycutlass/model/epilogue.py.
struct EpilogueParameters {
  Matrix out;
  int32 m, n, k;
  int32 out_overflows_l2;
  Vector vectors[18];
  Scalar scalars[33];
  Matrix tiles[9];
  Matrix further[4];  // any matrices after `out`, and then each reduction's parts
};

// Where each block notes its SM, if anywhere. Burn-in reads it to name a faulty one.
struct SmRecord {
  int32* sms;

  DEVICE void write() const {
    if (sms) isa::store_global(sms + isa::block_index(), isa::sm_index());
  }
};

// Scales and zero points that change along K. A row is a block of the operand's rows, and a column
// a block of K.
struct BlockScales {
  Matrix a, weights[2], zero_points[2];
};

// The memory from an array's first byte to its last, gaps included.
struct Span {
  const char *begin, *end;
};

// A gated product has a second weight, a grouped one `groups` and a convolution `window`.
struct MultistageParameters {
  Matrix a, weights[2];
  BlockScales scales;
  Raster raster;
  EpilogueParameters epilogue;
  SmRecord record;
  Groups groups;
  Window window;
  Span readable[2];  // of A and of B, if they are shifted
};

// `edge` has a shorter box, for the last rows. See load/tma_stream.cuh.
struct OperandMaps {
  TensorMap whole, edge;
};

struct WarpSpecializedParameters {
  OperandMaps a_maps, weight_maps[2];
  TensorMap out_map;
  Matrix a, weights[2];
  BlockScales scales;
  Raster raster;
  int32 prefetch_k, b_is_read_once;
  Placement placement;
  EpilogueParameters epilogue;
  SmRecord record;
  Groups groups;
  Window window;
};

// See kernels/narrow_conv.cuh. Rows and columns are an image's or a filter's; batches are channels,
// and then images or filters.
struct NarrowConvParameters {
  Matrix image, filters;
  Vector image_zero_point, filter_zero_points;
  int32 runs;  // of one matrix
  Divisor line_runs;
  Window window;
  Raster raster;
  EpilogueParameters epilogue;
};

struct FinishParameters {
  Matrix partial_sums;
  int32 slices;
  Raster raster;
  EpilogueParameters epilogue;
};

// See kernels/pad_image.cuh. Rows and columns are an image's; batches are groups, then images.
struct PadParameters {
  Matrix source, target;
  int64 channel_stride;
  Vector fill;
  int32 height, width, channels, top, left, all_chunks;
  Divisor chunks, groups, padded_width, padded_height;
};

// See kernels/list_tile_rows.cuh.
struct TileRowParameters {
  const char* ends;
  int64 stride;
  TileRow* tile_rows;
  int32 end_bytes, groups, rows, tile_m, entries;
};

// See kernels/fold_norm.cuh.
struct FoldParameters {
  Vector scale, bias, gain, shift, mean, variance, epsilon;
  char *folded_scale, *folded_bias;
  int32 channels;
};

struct ComplexMatrix {
  Matrix matrix;
  int32 is_conjugate;
};

struct ComplexNumber {
  double real, imaginary;
};

// See kernels/complex_pass.cuh. A band is as many rows as a thread has.
struct ComplexParameters {
  ComplexMatrix source, c, bias, target;
  ComplexNumber alpha, beta, offset;  // the last is a bias that is one number
  int32 other_is_conjugate, rows, work_items;
  Divisor columns, bands, inner_batches;
};

// For the passes that rearrange, add up or quantise one operand.
struct PassParameters {
  Matrix source, target, scales;
  Span readable;
  int32 rows, columns;
  int32 runs_beside;  // it needs nothing from the pass before it, which has itself waited
  Divisor across, blocks_per_matrix, inner_batches;

  // Returns this block's matrix, and leaves its place among that matrix's blocks in `block`.
  DEVICE Batch locate(int& block) const {
    int matrix = isa::block_index();
    block = blocks_per_matrix.split(matrix);
    const int inner = inner_batches.split(matrix);
    return {inner, matrix};
  }

  DEVICE void begin() const {
    if (!runs_beside) isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
  }

  // The next kernel waits for this one alone, so this one must not end before the one before it.
  DEVICE void end() const {
    if (isa::block_index() == isa::grid_blocks() - 1) isa::wait_for_previous_kernel();
  }
};

}  // namespace pycutlass
