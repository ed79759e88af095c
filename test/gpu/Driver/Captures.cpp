/// The capture of streams into graphs, and what it forbids meanwhile.
#include "Driver/Streams.h"

#include <set>

using namespace gpusim;

static thread_local CUstreamCaptureMode threadMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void gpusim::invalidate(Capture &capture, CUresult code, const std::string &message) {
  capture.isInvalidated = true;
  throw Refusal(code, message);
}

void gpusim::checkUnsafeCall() {
  if (threadMode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return;
  for (const std::shared_ptr<Stream> &stream : listStreams()) {
    Capture *capture = stream->capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && threadMode == capture->mode))
      stream->forbidCapture("this call");
  }
}

void gpusim::checkLegacyUse(const Stream &stream, bool invalidates) {
  if (stream.kind != Stream::Legacy)
    return;
  for (const std::shared_ptr<Stream> &other : listStreams()) {
    if (!other->capture || other->kind != Stream::Blocking || &other->device != &stream.device)
      continue;
    if (!invalidates)
      refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "");
    invalidate(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream would wait for a stream that is being captured");
  }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return enter(__func__, [&] {
    requireValue(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown mode");
    std::swap(*mode, threadMode);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return enter(__func__, [&] {
    Stream &stream = getStream(handle);
    checkLegacyUse(stream, /*invalidates=*/false);
    *status = !stream.capture                 ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream.capture->isInvalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return enter(__func__, [&] {
    Stream &stream = getStream(handle);
    requireValue(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown mode");
    if (stream.kind == Stream::Legacy)
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (stream.capture)
      refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream.capture = std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id()});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return enter(__func__, [&] {
    *graph = nullptr;
    Stream &stream = getStream(handle);
    std::shared_ptr<Capture> capture = stream.capture;
    if (!capture)
      refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (capture->origin != &stream)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id())
      refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");

    std::set<size_t> awaited(stream.frontier.begin(), stream.frontier.end());
    for (const Graph::Node &node : capture->graph.nodes)
      awaited.insert(node.dependencies.begin(), node.dependencies.end());
    capture->hasEnded = true;
    for (const std::shared_ptr<Stream> &member : listStreams()) {
      if (member->capture != capture)
        continue;
      member->capture.reset();
      member->frontier.clear();
    }
    if (capture->isInvalidated)
      refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "");
    if (awaited.size() != capture->graph.nodes.size())
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has not rejoined the capture");
    *graph = getGraphs().add(std::make_shared<Graph>(std::move(capture->graph)));
  });
}
