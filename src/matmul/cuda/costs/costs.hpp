// Estimates of each kernel's time on an H100, in microseconds. Those of a route with several
// splits include the kernel that adds them up.
#pragma once

#include <cstdint>

#include "matmul/cuda/library_call.hpp"
#include "matmul/cuda/packing.hpp"
#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {

double microseconds(const Survey& survey, const Direct& direct, std::int64_t splits);
double microseconds(const Survey& survey, const Shallow& shallow);
double microseconds(const Survey& survey, const Tiles& tiles, std::int64_t splits);
double microseconds(const Survey& survey, const Warpgroups& warpgroups, std::int64_t splits);
double microseconds(const Survey& survey, const LibraryShape& shape, std::int64_t splits);
/// Of the copies in and out.
double microseconds(const Packed& packed);

/// No kernel is estimated to take less.
double least_microseconds();

}  // namespace warpfuse::matmul_family
