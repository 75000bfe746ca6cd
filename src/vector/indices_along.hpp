#pragma once

#include <cstdint>

#include "core/checks.hpp"

namespace warpfuse::vector {

/// `indices` has the array's rank, and broadcasts to it along every axis but `axis`.
/// Returns that axis, counted from 0.
inline int check_indices_along(const Checks& checks, Named array, const View& indices,
                               std::int64_t axis) {
  checks.geometry(array);
  checks.input({"indices", &indices}, kIndexDTypes);
  const Shape& shape = array.view->shape;
  const int along = checks.axis(axis, shape.size());
  bool fits = !shape.empty() && indices.rank() == shape.size();
  for (int other = 0; fits && other < shape.size(); ++other) {
    fits = other == along || indices.shape[other] == 1 || indices.shape[other] == shape[other];
  }
  if (!fits) {
    checks.fail("indices has shape ", indices.shape, "; expected one that has axis ", along,
                " and along the others broadcasts to ", array.name, "'s shape ", shape);
  }
  return along;
}

}  // namespace warpfuse::vector
