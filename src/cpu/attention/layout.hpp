// How attention's kernel finds its operands' elements.
//
// A "head" is one matrix of keys and one of values, with every row of queries that shares them.
// Those rows come in groups, within which they are evenly spaced.
#pragma once

#include <vector>

#include "cpu/gemm/arithmetic.hpp"
#include "cpu/gemm/microkernels.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

// Neighbouring rows of one group: those of a tile.
struct QueryRows {
  int64_t head, group, first;
  int count;
};

// Where a tensor's elements are, in elements.
struct Addressing {
  Dims heads;
  Dims groups;
  int64_t row_step = 0;
  int64_t column_step = 0;

  int64_t at(const QueryRows& rows, int64_t row = 0) const {
    return heads[rows.head] + groups[rows.group] + (rows.first + row) * row_step;
  }
};

class AttentionLayout {
 public:
  // Quick if only the number of keys has changed.
  void update(const runtime::Call& call);

  int64_t tiles() const { return groups * tiles_of_group_; }  // Of a head.
  QueryRows rows_of(int64_t head, int64_t tile) const {
    const Interval own = part_of(rows, tiles_of_group_, tile % tiles_of_group_);
    return {head, tile / tiles_of_group_, own.begin, static_cast<int>(own.size())};
  }
  // Counts the rows head by head.
  int64_t number_of(const QueryRows& tile) const {
    return (tile.head * groups + tile.group) * rows + tile.first;
  }

  int64_t heads = 0;
  int64_t groups = 0;  // Of a head.
  int64_t rows = 0;    // Of a group.
  std::vector<Addressing> operands;
  Addressing result;

 private:
  int64_t tiles_of_group_ = 0;
  Dims signature_, next_signature_;  // All that the layout depends on.
};

}  // namespace ringlet::cpu
