// Shows the label sweeper (history/label_sweeper.h) every label that a pool still carries, so that none of them is
// reclaimed and loses its name. The sweeper may scan from any thread, for as long as this lives.
#ifndef BFC_ALLOCATOR_POOL_LABEL_SOURCES_H_
#define BFC_ALLOCATOR_POOL_LABEL_SOURCES_H_

#include "allocator/history/label_sweeper.h"
#include "allocator/state/pool_state.h"

namespace bfc {

class LabelSources {
 public:
  // `state` must outlive this.
  explicit LabelSources(const PoolState& state);

 private:
  // A free passes a label from its block to the trace's actions. The blocks have to be scanned first, or a label that
  // moved between the two scans would be seen by neither.
  const LabelSource blocks_;
  const LabelSource actions_;
  const LabelSource failures_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_POOL_LABEL_SOURCES_H_
