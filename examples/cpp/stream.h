// One bidirectional call whose steps have a deadline. It is asynchronous only because blocking
// reads have none.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>

inline auto In(int milliseconds) {
  return std::chrono::system_clock::now() + std::chrono::milliseconds(milliseconds);
}

template <class Request, class Reply>
class Stream {
 public:
  // `start` is the stub's method that begins the call, such as &Stub::AsyncActStream.
  template <class Stub, class Method>
  Stream(Stub& stub, Method start)
      : call_((stub.*start)(&context_, &queue_, this)), usable_(Wait(In(5000))) {}

  ~Stream() {
    context_.TryCancel();
    queue_.Shutdown();
    void* tag;
    for (bool ok; queue_.Next(&tag, &ok);) {
    }
  }

  // Returns the reply, or null after a miss. No later step uses the stream, or its late reply.
  const Reply* Step(const Request& request, int timeout_ms) {
    const auto deadline = In(timeout_ms);
    if (!usable_) return nullptr;
    call_->Write(request, this);
    if (!(usable_ = Wait(deadline))) return nullptr;
    call_->Read(&reply_, this);
    return (usable_ = Wait(deadline)) ? &reply_ : nullptr;
  }

 private:
  bool Wait(std::chrono::system_clock::time_point deadline) {
    void* tag;
    bool ok = false;
    return queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT && ok;
  }

  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  Reply reply_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<Request, Reply>> call_;
  bool usable_;
};
