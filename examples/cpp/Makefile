# On Debian: apt-get install g++ pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc
BUILD ?= build

$(BUILD)/controller: controller.cc stream.h ../../protos/policy.proto
	mkdir -p $(BUILD)
	protoc -I../../protos --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) policy.proto
	$(CXX) -std=c++17 -Wall -I$(BUILD) -o $@ controller.cc $(BUILD)/*.pb.cc \
		$$(pkg-config --cflags --libs grpc++ protobuf)
