// Shows the label sweeper the labels that a pool carries, so that they keep their names. Thread-safe.
#ifndef BFC_ALLOCATOR_POOL_LABELS_H_
#define BFC_ALLOCATOR_POOL_LABELS_H_

#include "allocator/history/label_sweeper.h"

namespace bfc {

struct PoolState;

class PoolLabels {
 public:
  // `state` must outlive this.
  explicit PoolLabels(const PoolState& state);

 private:
  // A free passes a label from a block to the trace's actions, so the blocks come first.
  const LabelSource blocks_;
  const LabelSource actions_;
  const LabelSource failures_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_LABELS_H_
