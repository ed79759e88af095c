/// Streams run nothing until the host waits, and then only what it waits for.
#pragma once

#include "Driver/Driver.h"

#include <deque>
#include <thread>

namespace gpusim {

using Work = std::function<void()>;

struct Graph {
  struct Node {
    Work work;
    /// They are earlier nodes.
    std::vector<size_t> dependencies;
    Device *device;
  };

  std::vector<Node> nodes;
};

struct Stream;

struct Capture {
  Stream *origin;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  Graph graph;
  bool isInvalidated = false, hasEnded = false;
};

/// The point at which a stream has done so many tasks.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Task {
    Work work;
    std::vector<Mark> after;
  };

  enum Kind : uint8_t { Legacy, Blocking, NonBlocking };

  Stream(Device &device, Kind kind);

  /// Queues the work, or adds it to the graph that is being captured.
  void enqueue(Work work, std::vector<Mark> after = {});
  Mark getEnd() { return {shared_from_this(), doneCount + tasks.size()}; }
  /// If it is being captured, ends that in failure and refuses.
  void forbidCapture(const char *action) const;

  Device &device;
  const Kind kind;
  const uint64_t id;
  std::deque<Task> tasks;
  uint64_t doneCount = 0;
  /// The last point that was found not to have been reached. Asking again reaches it.
  uint64_t polledCount = 0;
  std::shared_ptr<Capture> capture;
  /// The nodes on which the next that is captured depends.
  std::vector<size_t> frontier;
};

/// The null stream is the legacy one of the current context.
Stream &getStream(CUstream handle);
/// Also refuses a stream that is not of the current context.
Stream &getCurrentStream(CUstream handle);
/// All that may have work, even if their handles have been destroyed.
std::vector<std::shared_ptr<Stream>> listStreams();

/// Runs all that is needed to reach the mark. Refuses if that fails.
void await(const Mark &mark);

[[noreturn]] void invalidate(Capture &capture, CUresult code, const std::string &message);
/// Refuses a call such as `cuMemAlloc` if a capture and this thread's mode forbid it.
void checkUnsafeCall();
/// Refuses the legacy stream while a stream that synchronises with it is being captured.
void checkLegacyUse(const Stream &stream, bool invalidates);

Handles<CUgraph, Graph> &getGraphs();
/// Checks a launch in the current context, and copies its arguments.
Work prepareLaunch(CUfunction function, Extent grid, Extent block, unsigned sharedBytes,
                   void **parameters, void **extra);

} // namespace gpusim
