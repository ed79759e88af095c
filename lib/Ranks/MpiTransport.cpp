#include "Transport.h"

#include <mpi.h>

#include <algorithm>
#include <deque>
#include <vector>

using namespace rushlight;

namespace {
class MpiTransport final : public Transport {
public:
  explicit MpiTransport(std::function<void()> beforeFinalize)
      : beforeFinalize(std::move(beforeFinalize)) {
    int isStarted = 0, level = 0;
    MPI_Initialized(&isStarted);
    startedMpi = !isStarted;
    if (startedMpi)
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    // A communicator of its own keeps its messages from those of the user's script.
    MPI_Comm_dup(MPI_COMM_WORLD, &world);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &count);
    listen();
    // The first thing that MPI_Finalize does is to delete the attributes of this communicator.
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, noteFinalizing, &watchKey, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, watchKey, this);
  }

  void start(std::span<const Parcel> parcels) override {
    // MPI counts in ints.
    constexpr int64_t maxPieceBytes = 1 << 30;
    // With the receives posted first, no message waits in a buffer of MPI's.
    for (bool isSending : {false, true})
      for (auto [peer, isSent, data, bytes] : parcels)
        for (int64_t done = 0; isSent == isSending && done < bytes; done += maxPieceBytes) {
          int piece = std::min(bytes - done, maxPieceBytes);
          MPI_Request *request = &requests.emplace_back();
          isSent ? MPI_Isend(data + done, piece, MPI_BYTE, peer, ParcelTag, world, request)
                 : MPI_Irecv(data + done, piece, MPI_BYTE, peer, ParcelTag, world, request);
          ++unfinished;
        }
  }

  std::optional<Notice> finish() override {
    for (; unfinished > 0; --unfinished) {
      int done = 0;
      MPI_Waitany(requests.size(), requests.data(), &done, MPI_STATUS_IGNORE);
      if (done == 0)
        return takeNotice();
    }
    requests.resize(1);
    return std::nullopt;
  }

  void post(Notice notice) override {
    Notice &kept = posted.emplace_back(notice);
    for (int peer = 0; peer < count; ++peer) {
      if (peer == rank)
        continue;
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(&kept, sizeof(kept), MPI_BYTE, peer, NoticeTag, world, &request);
      MPI_Request_free(&request);
    }
  }

  std::optional<Notice> poll() override {
    int isDone = 0;
    MPI_Test(requests.data(), &isDone, MPI_STATUS_IGNORE);
    return isDone ? std::optional(takeNotice()) : std::nullopt;
  }

  void close() override {
    MPI_Cancel(requests.data());
    MPI_Wait(requests.data(), MPI_STATUS_IGNORE);
    // Every notice has arrived once all ranks are here.
    MPI_Barrier(world);
    MPI_Comm_free(&world);
    if (isFinalizing)
      return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, watchKey);
    if (startedMpi)
      MPI_Finalize();
  }

  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

  int rank = 0, count = 0;

private:
  enum Tag { ParcelTag, NoticeTag };

  static int noteFinalizing(MPI_Comm, int, void *attribute, void *) {
    auto *transport = static_cast<MpiTransport *>(attribute);
    transport->isFinalizing = true;
    if (transport->world != MPI_COMM_NULL)
      transport->beforeFinalize();
    return MPI_SUCCESS;
  }

  void listen() {
    MPI_Irecv(&inbox, sizeof(inbox), MPI_BYTE, MPI_ANY_SOURCE, NoticeTag, world, requests.data());
  }

  Notice takeNotice() {
    Notice notice = inbox;
    listen();
    return notice;
  }

  std::function<void()> beforeFinalize;
  int watchKey = MPI_KEYVAL_INVALID;
  bool startedMpi = false, isFinalizing = false;
  MPI_Comm world = MPI_COMM_NULL;
  /// The first waits for a notice, and the rest for parcels.
  std::vector<MPI_Request> requests = {MPI_REQUEST_NULL};
  int64_t unfinished = 0;
  Notice inbox{};
  std::deque<Notice> posted;
};
} // namespace

extern "C" Transport *rushlightOpenTransport(int &rank, int &count,
                                             std::function<void()> beforeFinalize) {
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  if (isFinalized)
    return nullptr;
  auto *transport = new MpiTransport(std::move(beforeFinalize));
  rank = transport->rank;
  count = transport->count;
  return transport;
}
