PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pytest lint format protos

demo: .venv/installed
	$(BIN)/bdq demo

# mypy takes minutes over numpy's overloads, so it runs beside the tests.
test: .venv/installed
	$(MAKE) --jobs 2 --output-sync lint pytest

# Bytecode is cached, because many tests start a process that imports torch.
pytest: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 25

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy bdq
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# uv unpacks torch's gigabytes on all cores, where pip uses one.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt --editable ".[dev]"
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
