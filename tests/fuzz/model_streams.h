// Streams and graph captures that know which work each point is ordered after, and can fail on cue.
// A call that a driver would refuse, or that would spoil a capture, ends the run. Not thread-safe.
#ifndef BFC_TESTS_FUZZ_MODEL_STREAMS_H_
#define BFC_TESTS_FUZZ_MODEL_STREAMS_H_

#include <algorithm>
#include <array>
#include <bitset>
#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "bfc/timeline.h"
#include "tests/fuzz/require.h"
#include "tests/survival/fault.h"

namespace bfc {

// A set of pieces of work: a bit for each launch, and one for each graph.
using Work = std::bitset<1024>;

class ModelStreams final : public Timeline {
 public:
  // Handles count from 0, which is permanent. A new stream takes the handle of the one that it replaces.
  static constexpr uintptr_t kStreams = 4;

  struct Graph {
    Work work;
    bool open = true;
    bool gone = false;
  };

  struct Queue {
    uint64_t id = 0;
    Work after;
    Graph* graph = nullptr;  // While it is being captured.
    uint64_t capture = 0;
  };

  ModelStreams() {
    for (Queue& queue : queues_) queue.id = ++serial_;
  }

  Queue& operator[](Stream stream) { return queues_.at(stream.handle); }

  // Returns the work that may touch memory as a result.
  Work Launch(Stream stream) {
    Queue& queue = (*this)[stream];
    if (queue.graph != nullptr) return queue.graph->work;
    const Work work = Work().set(launches_++);
    queue.after |= work;
    launched_ |= work;
    return work;
  }

  // What has finished before anything that is now given to the stream can start. A graph may be launched anywhere.
  Work Precedes(Stream stream) {
    const Queue& queue = (*this)[stream];
    return done | (queue.graph != nullptr ? queue.graph->work : queue.after);
  }

  void Replace(Stream stream) { (*this)[stream] = {.id = ++serial_}; }

  void BeginCapture(Stream stream) {
    (*this)[stream].graph = &graphs_.emplace_back(Graph{Work().set(launches_++)});
    (*this)[stream].capture = ++serial_;
  }

  void EndCapture(Stream stream) {
    if (Graph* graph = std::exchange((*this)[stream].graph, nullptr)) graph->open = false;
    (*this)[stream].capture = 0;
  }

  void DestroyEndedGraphs() {
    for (Graph& graph : graphs_) {
      graph.gone = !graph.open;
      if (graph.gone) done |= graph.work;
    }
  }

  bool HasGraphs() const {
    return std::any_of(graphs_.begin(), graphs_.end(), [](const Graph& graph) { return !graph.gone; });
  }

  // For a CounterTimeline: the launches so far, and how many of the first are done.
  uint64_t launches() const { return launches_; }
  uint64_t frontier() const {
    size_t count = 0;
    while (count < launches_ && done[count]) ++count;
    return count;
  }

  size_t fences() const { return fences_.size(); }

  HandleKind KindOf(Stream stream) const override {
    return stream.handle == 0 ? HandleKind::kPermanent : HandleKind::kOrdinary;
  }

  absl::StatusOr<uint64_t> CaptureId(Stream stream) override {
    if (fault.Strikes()) return error_;
    return (*this)[stream].capture;
  }

  absl::StatusOr<uint64_t> StreamId(Stream stream) override {
    REQUIRE((*this)[stream].graph == nullptr);
    if (fault.Strikes()) return error_;
    return (*this)[stream].id;
  }

  absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream stream) override {
    REQUIRE((*this)[stream].graph != nullptr);
    if (fault.Strikes()) return error_;
    return std::make_unique<Watch>(*(*this)[stream].graph);
  }

  absl::StatusOr<Fence> Record(Stream stream, Fence reuse) override {
    REQUIRE((*this)[stream].graph == nullptr && (reuse == 0 || fences_.contains(reuse)));
    if (fault.Strikes()) return error_;
    const Fence fence = reuse != 0 ? reuse : ++serial_;
    fences_[fence] = (*this)[stream].after;
    return fence;
  }

  void Discard(Fence fence) override { REQUIRE(fences_.erase(fence) == 1); }

  absl::StatusOr<bool> HasPassed(Fence fence) override {
    if (fault.Strikes()) return error_;
    return (fences_.at(fence) & ~done).none();
  }

  absl::Status Wait(Stream stream, Fence fence) override {
    REQUIRE((*this)[stream].graph == nullptr);
    return Join((*this)[stream].after, fences_.at(fence));
  }

  absl::Status Block(Fence fence) override { return Join(done, fences_.at(fence)); }
  absl::Status BlockOnAll() override { return Join(done, launched_); }

  Work done;
  Fault fault;

 private:
  class Watch final : public Capture {
   public:
    explicit Watch(const Graph& graph) : graph_(graph) {}

    bool IsOpen() override { return graph_.open; }
    bool IsGone() const override { return graph_.gone; }

   private:
    const Graph& graph_;
  };

  absl::Status Join(Work& into, const Work& work) {
    if (fault.Strikes()) return error_;
    into |= work;
    return absl::OkStatus();
  }

  const absl::Status error_ = absl::DataLossError("the stream has failed");
  std::array<Queue, kStreams> queues_;
  std::deque<Graph> graphs_;
  std::map<Fence, Work> fences_;
  Work launched_;
  size_t launches_ = 0;
  uint64_t serial_ = 0;
};

}  // namespace bfc

#endif  // BFC_TESTS_FUZZ_MODEL_STREAMS_H_
