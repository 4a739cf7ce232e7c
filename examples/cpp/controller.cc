// A controller built from protos/policy.proto alone. Each line of standard input is one
// observation, and each line of standard output is its action. An empty line begins a new episode.
//
//   make -C examples/cpp
//   echo "0.1 0.2 0.3" | examples/cpp/build/controller 127.0.0.1:50051

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>

#include "policy.grpc.pb.h"

namespace {

auto In(int milliseconds) {
  return std::chrono::system_clock::now() + std::chrono::milliseconds(milliseconds);
}

int Fail(const std::string& cause) {
  std::cerr << cause << '\n';
  return 1;
}

// One ActStream call. It is asynchronous only because blocking reads have no deadline.
class Stream {
 public:
  explicit Stream(bdq::v1::Policy::Stub& stub)
      : call_(stub.AsyncActStream(&context_, &queue_, this)), usable_(Wait(In(5000))) {}

  ~Stream() {
    context_.TryCancel();
    queue_.Shutdown();
    void* tag;
    for (bool ok; queue_.Next(&tag, &ok);) {
    }
  }

  // Returns the reply, or null after a miss. No later step uses the stream, or its late reply.
  const bdq::v1::ActReply* Step(const bdq::v1::ActRequest& request, int timeout_ms) {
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
  bdq::v1::ActReply reply_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<bdq::v1::ActRequest, bdq::v1::ActReply>> call_;
  bool usable_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return Fail("usage: controller ADDRESS [TIMEOUT_MS]");
  const int timeout_ms = argc > 2 ? std::stoi(argv[2]) : 50;

  grpc::ChannelArguments options;
  options.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  auto stub = bdq::v1::Policy::NewStub(
      grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), options));

  bdq::v1::SpecReply spec;
  grpc::ClientContext context;
  context.set_deadline(In(5000));
  context.set_wait_for_ready(true);
  if (auto status = stub->GetSpec(&context, {}, &spec); !status.ok()) {
    return Fail(status.error_message());
  }

  Stream stream(*stub);
  bdq::v1::ActRequest request;
  request.set_contract(spec.contract());  // a model with other joints will refuse the request
  request.set_episode_start(true);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) {
      request.clear_state();
      request.set_episode_start(true);
      continue;
    }
    request.set_sequence(request.sequence() + 1);
    request.clear_observation();
    std::istringstream values(line);
    for (float value; values >> value;) request.add_observation(value);

    const auto* reply = stream.Step(request, timeout_ms);
    if (!reply) return Fail("no action in time");
    if (reply->has_error()) return Fail(reply->error().message());
    if (reply->sequence() != request.sequence() || reply->action_size() != spec.branches_size() ||
        reply->next_state_size() != static_cast<int>(spec.state_size())) {
      return Fail("the reply does not fit this step");
    }
    for (float value : reply->action()) std::cout << std::setprecision(9) << value << ' ';
    std::cout << std::endl;
    // The state moves on only with an action that is applied. It is empty if the policy has none.
    *request.mutable_state() = reply->next_state();
    request.set_episode_start(false);
  }
}
