/// Streams and events.
#include "Driver/Streams.h"

#include <algorithm>

using namespace gpusim;

namespace {

struct Event {
  Device &device;
  /// It has no stream if the event has not been recorded.
  Mark mark;
  std::shared_ptr<Capture> capture;
  std::vector<size_t> frontier;
  int resetCount = device.resetCount;
};

} // namespace

static auto &streams = makeLasting<Handles<CUstream, Stream>>("stream");
static auto &events = makeLasting<Handles<CUevent, Event>>("event");
/// The legacy streams, and destroyed ones that had work left.
static auto &unnamedStreams = makeLasting<std::vector<std::shared_ptr<Stream>>>();
static uint64_t lastStreamId = 0;

static Event &getEvent(CUevent handle) {
  Event &event = *events[handle];
  if (event.resetCount != event.device.resetCount)
    refuse(CUDA_ERROR_INVALID_HANDLE, "a reset of its context has destroyed the event");
  return event;
}

Stream::Stream(Device &device, Kind kind) : device(device), kind(kind), id(++lastStreamId) {}

std::vector<std::shared_ptr<Stream>> gpusim::listStreams() {
  std::erase_if(unnamedStreams, [](const std::shared_ptr<Stream> &stream) {
    return stream->kind != Stream::Legacy && stream->tasks.empty();
  });
  std::vector<std::shared_ptr<Stream>> all = unnamedStreams;
  for (const auto &[handle, stream] : streams.objects)
    all.push_back(stream);
  return all;
}

Stream &gpusim::getStream(CUstream handle) {
  if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
    return *streams[handle];
  Device &device = getCurrentDevice();
  if (handle == CU_STREAM_PER_THREAD) {
    thread_local std::map<Device *, CUstream> own;
    if (!own.contains(&device))
      own[&device] = streams.add(std::make_shared<Stream>(device, Stream::Blocking));
    return *streams[own[&device]];
  }
  for (const std::shared_ptr<Stream> &stream : unnamedStreams)
    if (stream->kind == Stream::Legacy && &stream->device == &device)
      return *stream;
  return *unnamedStreams.emplace_back(std::make_shared<Stream>(device, Stream::Legacy));
}

Stream &gpusim::getCurrentStream(CUstream handle) {
  Stream &stream = getStream(handle);
  if (&stream.device != &getCurrentDevice())
    refuse(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
  return stream;
}

void Stream::enqueue(Work work, std::vector<Mark> after) {
  if (capture) {
    if (capture->isInvalidated)
      refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has ended the capture");
    capture->graph.nodes.push_back({std::move(work), frontier, &device});
    frontier = {capture->graph.nodes.size() - 1};
    return;
  }
  checkLegacyUse(*this, /*invalidates=*/true);
  if (kind != NonBlocking)
    for (const std::shared_ptr<Stream> &other : listStreams())
      if (&other->device == &device && other->kind == (kind == Legacy ? Blocking : Legacy) &&
          !other->tasks.empty())
        after.push_back(other->getEnd());
  tasks.push_back({std::move(work), std::move(after)});
}

void Stream::forbidCapture(const char *action) const {
  if (capture)
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               fmt::format("{} is not allowed during a capture", action));
}

/// All the context's work is lost with it.
static void fail(Device &device, const Refusal &refusal) {
  recordRefusal(refusal.what());
  device.failure = refusal.code;
  for (const std::shared_ptr<Stream> &stream : listStreams()) {
    if (&stream->device != &device)
      continue;
    stream->doneCount += stream->tasks.size();
    stream->tasks.clear();
  }
}

void gpusim::await(const Mark &mark) {
  std::vector<Mark> wanted = {mark};
  while (!wanted.empty()) {
    Stream &stream = *wanted.back().stream;
    if (stream.doneCount >= wanted.back().count) {
      wanted.pop_back();
    } else if (std::vector<Mark> &after = stream.tasks.front().after; !after.empty()) {
      wanted.push_back(std::move(after.back()));
      after.pop_back();
    } else {
      Work work = std::move(stream.tasks.front().work);
      stream.tasks.pop_front();
      ++stream.doneCount;
      try {
        work();
      } catch (const Refusal &refusal) {
        fail(stream.device, refusal);
      }
    }
  }
  checkIsUsable(mark.stream->device);
}

/// The first poll finds that work is under way, so a caller must cope with both answers.
static void poll(const Mark &mark) {
  Stream &stream = *mark.stream;
  if (stream.doneCount < mark.count && stream.polledCount <= stream.doneCount) {
    stream.polledCount = mark.count;
    refuse(CUDA_ERROR_NOT_READY, "");
  }
  await(mark);
}

/// The end of all that the stream's next task would follow.
static Mark markEnd(Stream &stream, const char *action) {
  stream.forbidCapture(action);
  checkLegacyUse(stream, /*invalidates=*/true);
  if (stream.kind == Stream::Legacy &&
      std::ranges::any_of(listStreams(), [](const std::shared_ptr<Stream> &other) {
        return other->kind == Stream::Blocking && !other->tasks.empty();
      }))
    stream.enqueue([] {});
  return stream.getEnd();
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  return enter(__func__, [&] {
    requireValue(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    Stream::Kind kind = flags ? Stream::NonBlocking : Stream::Blocking;
    *handle = streams.add(std::make_shared<Stream>(getCurrentDevice(), kind));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return enter(__func__, [&] {
    streams[handle]->forbidCapture("destroying the stream");
    unnamedStreams.push_back(streams.remove(handle));
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  return enter(__func__, [&] { *context = getStream(stream).device.getContext(); });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  return enter(__func__, [&] {
    // cuda.h does not say so, but NVIDIA's CCCL reports it.
    getStream(stream).forbidCapture("asking for the stream's id");
    *id = getStream(stream).id;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enter(__func__, [&] {
    countEvent("synchronizations");
    await(markEnd(getStream(stream), "waiting for the stream"));
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return enter(__func__, [&] { poll(markEnd(getStream(stream), "polling the stream")); });
}

CUresult cuCtxSynchronize() {
  return enter(__func__, [&] {
    Device &device = getCurrentDevice();
    countEvent("synchronizations");
    // The newest go first, which is the order least likely to hide a missing dependency.
    std::vector<std::shared_ptr<Stream>> all = listStreams();
    std::ranges::reverse(all);
    for (const std::shared_ptr<Stream> &stream : all)
      if (&stream->device == &device)
        await(markEnd(*stream, "waiting for the context"));
  });
}

static void joinCapture(Stream &stream, const Event &event) {
  if (event.capture->hasEnded)
    refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture that has ended");
  if (stream.kind == Stream::Legacy)
    invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream cannot join a capture");
  if (stream.capture && stream.capture != event.capture)
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot merge");
  stream.capture = event.capture;
  stream.frontier.insert(stream.frontier.end(), event.frontier.begin(), event.frontier.end());
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle, unsigned flags) {
  return enter(__func__, [&] {
    requireValue(flags == 0, "the simulator takes no flags here");
    Stream &stream = getStream(handle);
    const Event &event = getEvent(eventHandle);
    checkIsUsable(stream.device);
    if (event.capture)
      return joinCapture(stream, event);
    if (!event.mark.stream)
      return;
    if (stream.capture)
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                 "a capture cannot wait for an event that was recorded outside it");
    stream.enqueue([] {}, {event.mark});
  });
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
  return enter(__func__, [&] {
    requireValue(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), "unknown flags");
    *handle = events.add(std::make_shared<Event>(Event{getCurrentDevice()}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return enter(__func__, [&] { events.remove(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream streamHandle) {
  return enter(__func__, [&] {
    Event &event = getEvent(handle);
    Stream &stream = getStream(streamHandle);
    if (&event.device != &stream.device)
      refuse(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
    checkIsUsable(stream.device);
    if (!stream.capture)
      stream.enqueue([] {});
    event.mark = stream.getEnd();
    event.capture = stream.capture;
    event.frontier = stream.frontier;
  });
}

static const Mark &getMark(CUevent handle) {
  const Event &event = getEvent(handle);
  if (event.capture)
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  return event.mark;
}

CUresult cuEventSynchronize(CUevent event) {
  return enter(__func__, [&] {
    countEvent("synchronizations");
    if (const Mark &mark = getMark(event); mark.stream)
      await(mark);
  });
}

CUresult cuEventQuery(CUevent event) {
  return enter(__func__, [&] {
    if (const Mark &mark = getMark(event); mark.stream)
      poll(mark);
  });
}
