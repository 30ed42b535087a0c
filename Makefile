# Each target uses the active Python if that has what it needs, and otherwise sets up .venv.
.PHONY: demo test lint bench docs

demo:
	@scripts/python-with demo "timm matplotlib" examples/quickstart.py

test:
	@scripts/python-with test "pytest xdist expecttest hypothesis numpy matplotlib setuptools" \
		-m pytest -n auto --maxprocesses 16 $(ARGS)

lint:
	@scripts/python-with lint ruff -m ruff check
	@scripts/python-with lint ruff -m ruff format --check
	@scripts/python-with lint "mypy matplotlib" -m mypy

bench:
	@scripts/python-with bench tqdm -m benchmarks $(ARGS)

docs:
	@scripts/python-with bench matplotlib -m scripts.generate_docs
