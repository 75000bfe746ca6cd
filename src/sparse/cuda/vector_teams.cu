// A small matrix times a vector. Its time is the length of a chain of loads, so a team of up to a
// block takes each row straight from memory, with no cuts and no second launch.
//
// All teams have one size, unless there is a roster. Then each grade has its own blocks and size.
#include "sparse/cuda/teams.cuh"

namespace warpfuse::sparse_family {
namespace {

struct VectorTeamParams : TeamParams {
  const Roster* roster;
  int threads_log2;
  int entries_log2;
  SmallDivisor by_blocks;

  __device__ __forceinline__ int team_log2_of(int grade) const {
    return min(max(Roster::length_log2(grade) - entries_log2, 0), threads_log2);
  }
};

/// A team's row. It may be read while the predecessor still writes, so it keeps what it saw.
class TeamRow {
 public:
  struct Seen {
    unsigned grade_end = 0;
    unsigned first = 0;
    unsigned second = 0;

    bool operator==(const Seen&) const = default;
  };

  __device__ __forceinline__ TeamRow(const VectorTeamParams& p, unsigned block)
      : team_log2(p.turns_log2) {
    unsigned first_listed = 0;
    unsigned count = p.row_count;
    if (p.roster != nullptr) {
      // A lane for each grade.
      const int lane = threadIdx.x % kWarp;
      seen.grade_end = grade_end(p);
      const unsigned end = min(seen.grade_end, p.row_count);
      const unsigned earlier = cuda::shuffle_up(end, 1);
      const unsigned begin = lane == 0 ? 0 : min(earlier, end);
      const unsigned blocks =
          (((end - begin) << p.team_log2_of(lane)) + blockDim.x - 1) >> p.threads_log2;
      const unsigned last = cuda::warp_running_sum(blocks);
      const int grade = min(__popc(__ballot_sync(cuda::kAllLanes, last <= block)), kWarp - 1);
      first_listed = cuda::shuffle(begin, grade);
      count = cuda::shuffle(end - begin, grade);
      block -= cuda::shuffle(last - blocks, grade);
      team_log2 = p.team_log2_of(grade);
    }
    number = (block << p.threads_log2 | threadIdx.x) >> team_log2;
    exists = number < count;
    const unsigned index = exists ? first_listed + number : 0;
    words_ = p.roster != nullptr ? reinterpret_cast<const unsigned*>(p.roster->rows() + index)
                                 : RowFinder<unsigned, int>(p.starts, p.start_words)[index];
    read_words(p, seen);
    begin = seen.first;
    end = seen.second;
    if (p.roster != nullptr) {
      const ListedRow listed(std::uint64_t{seen.second} << 32 | seen.first);
      number = min(listed.row(), p.row_count - 1);
      begin = listed.begin();
      end = begin + listed.length();
    }
    p.confine(begin, end);
    if (!exists) end = 0;
  }

  __device__ __forceinline__ Seen look_again(const VectorTeamParams& p) const {
    Seen now;
    if (p.roster != nullptr) now.grade_end = grade_end(p);
    read_words(p, now);
    return now;
  }

  __device__ __forceinline__ int member() const { return threadIdx.x & ((1 << team_log2) - 1); }

  Seen seen;
  int team_log2;
  bool exists;
  unsigned number;
  unsigned begin;
  unsigned end;

 private:
  static __device__ __forceinline__ unsigned grade_end(const VectorTeamParams& p) {
    return __ldcg(p.roster->ends + min(threadIdx.x % kWarp, Roster::kGrades - 1));
  }

  __device__ __forceinline__ void read_words(const VectorTeamParams& p, Seen& into) const {
    into.first = __ldcg(words_);
    into.second = __ldcg(words_ + (p.roster != nullptr ? 1 : p.start_words));
  }

  const unsigned* words_;
};

/// The sum of this thread's terms. A team's threads take the entries in turn.
template <class Stored, class Column>
__device__ __forceinline__ Computed<Stored> add_terms(const VectorTeamParams& p, const TeamRow& row,
                                                      RowFinder<Stored, int> values,
                                                      RowFinder<Stored, int> x) {
  using T = Computed<Stored>;
  const int team = 1 << row.team_log2;
  const auto window = static_cast<unsigned>(p.window.start(row.number));
  T sum{};
#pragma unroll 1
  for (unsigned first = row.begin + row.member(); first < row.end; first += team * kGroup) {
    const int count = (row.end - first + team - 1) >> row.team_log2;
    const auto read = [&]<class Element, class Out>(RowFinder<Element, int> array,
                                                    Out(&out)[kGroup]) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (i == 0 || i < count) out[i] = load(array[first + i * team]);
      }
    };
    unsigned columns[kGroup] = {};
    Stored factors[kGroup] = {};
    read(RowFinder<Column, int>(static_cast<const Column*>(p.columns), 1), columns);
    if (p.order != nullptr) {
      unsigned positions[kGroup] = {};
      read(RowFinder<unsigned, int>(p.order, 1), positions);
#pragma unroll
      for (int i = 0; i < kGroup; ++i)
        factors[i] = load(values[min(positions[i], p.entry_count - 1)]);
    } else {
      read(values, factors);
    }
    Stored gathered[kGroup] = {};
    bool counts[kGroup];
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const unsigned column = p.column<Column>(columns[i], window);
      counts[i] = i < count && column < p.column_count;
      if (counts[i]) gathered[i] = load(x[column]);
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const T factor = convert<T>(factors[i]);
      if (counts[i])
        sum = sum + (p.values.conjugate ? conjugate(factor) : factor) * convert<T>(gathered[i]);
    }
  }
  return sum;
}

/// The team's first thread gets it.
template <class T>
__device__ __forceinline__ T team_sum(T sum, int team_log2) {
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    if (mask < 1 << team_log2) sum = sum + cuda::shuffle_xor(sum, mask);
  }
  if (team_log2 <= cuda::kWarpLog2) return sum;
  __shared__ T parts[kLargestTeam / kWarp];
  const int warp = threadIdx.x / kWarp;
  const int warps = 1 << (team_log2 - cuda::kWarpLog2);
  if (threadIdx.x % kWarp == 0) parts[warp] = sum;
  __syncthreads();
  if ((warp & (warps - 1)) != 0) return sum;
#pragma unroll 4
  for (int other = 1; other < warps; ++other) sum = sum + parts[warp + other];
  return sum;
}

template <class Stored, class Column>
__global__ void __launch_bounds__(kLargestTeam, sizeof(Stored) <= 4 ? 2 : 1)
multiply_by_teams(const __grid_constant__ VectorTeamParams p) {
  const auto [matrix, block] = p.by_blocks.divide(blockIdx.x);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const RowFinder<Stored, int> values(p.values.as<Stored>() + offsets[kValues], p.values.stride);
  const RowFinder<Stored, int> x(p.x.as<Stored>() + offsets[kIn], p.x.row_stride);
  const RowFinder<Stored, int> out(p.out.as<Stored>() + offsets[kOut], p.out.row_stride);
  if (threadIdx.x == 0) p.x_portions.prefetch(p.x.data);

#pragma unroll 1
  for (bool early = true;; early = false) {
    const TeamRow row(p, block);
    TeamRow::Seen now = row.seen;
    if (early) {
#pragma unroll 1
      for (unsigned entry = row.begin + row.member() * kGroup; entry < row.end;
           entry += kGroup << row.team_log2) {
        cuda::prefetch_to_l2(static_cast<const Column*>(p.columns) + entry);
        cuda::prefetch_to_l2(p.order != nullptr ? static_cast<const void*>(p.order + entry)
                                                : values[entry]);
      }
      cuda::await_predecessor();
      now = row.look_again(p);
    }
    const auto own = add_terms<Stored, Column>(p, row, values, x);
    if (!__all_sync(cuda::kAllLanes, now == row.seen)) continue;

    auto sum = team_sum(own, row.team_log2);
    if (p.values.negated) sum = -sum;
    if (p.out.conjugate) sum = conjugate(sum);
    if (row.exists && row.member() == 0) store(out.writable(row.number), convert<Stored>(sum));
    return;
  }
}

}  // namespace

void multiply_vector_by_teams(const Context& context, const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const Teams& teams = *plan.teams;
  const VectorTeamParams params{TeamParams(plan), product.roster, ceil_log2(plan.threads),
                                teams.entries_log2,
                                SmallDivisor(static_cast<int>(teams.blocks_per_panel))};
  visit_inexact(product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    cuda::Launcher{context}(
        product.rows.columns.width == 2 ? multiply_by_teams<Stored, std::uint16_t>
                                        : multiply_by_teams<Stored, unsigned>,
        {.blocks = teams.blocks_per_panel * plan.panels, .threads = plan.threads}, params);
  });
}

}  // namespace warpfuse::sparse_family
