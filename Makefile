PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format protos

demo: .venv/installed
	$(BIN)/bdq demo

# Bytecode is cached, because many tests start a process that imports torch.
test: lint
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 25

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2 bdq
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

# The generated code needs a protobuf and a grpcio at least as new as this generator's.
# Open Inference becomes a descriptor set, which stays out of the default descriptor pool.
protos:
	$(PYTHON) -m venv .protoc
	.protoc/bin/pip install --quiet grpcio-tools==1.86.1
	.protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		--grpc_python_out=. bdq/protos/policy.proto
	.protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		bdq/protos/recording.proto
	.protoc/bin/python -m grpc_tools.protoc -Iprotos \
		--descriptor_set_out=protos/open_inference.binpb open_inference.proto
