# Each target uses the active Python if that has what it needs, and otherwise sets up .venv.
.PHONY: demo demo-indexed demo-tiles demo-resnet test test-gate test-python lint bench docs site

demo:
	@scripts/python-with demo "timm matplotlib" examples/quickstart.py

demo-indexed:
	@scripts/python-with demo numpy examples/graph_and_experts.py

demo-tiles:
	@scripts/python-with demo matplotlib examples/tiles.py

demo-resnet:
	@scripts/python-with demo "timm matplotlib" examples/resnet.py

PYTEST = scripts/python-with test "pytest xdist expecttest hypothesis numpy matplotlib setuptools" \
	-m pytest -n auto --maxprocesses 16 --dist worksteal $(ARGS)

test: test-gate test-python

test-gate:
	@TORCH_TRITONOPS_GATE=1 $(PYTEST)

# Both executors run the same plans, so unless it is --exhaustive this has only `both_routes` tests.
test-python:
	@TORCH_TRITONOPS_GATE=0 $(PYTEST)

lint:
	@scripts/python-with lint ruff -m ruff check
	@scripts/python-with lint ruff -m ruff format --check
	@scripts/python-with lint clang_format -c "from clang_format import clang_format as run; run()" \
		--dry-run --Werror torch_tritonops/dispatch/gate/*.[ch]pp
	@scripts/python-with lint "mypy matplotlib" -m mypy

bench:
	@scripts/python-with models "monai timm torch_geometric torchaudio torchvision transformers" -m benchmarks $(ARGS)

docs:
	@scripts/python-with bench matplotlib -m scripts.generate_docs

site:
	@scripts/python-with docs "mkdocs mkdocstrings_handlers" -m mkdocs build --strict
