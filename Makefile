# The interpreter that creates VENV. By default scripts/find_python.sh chooses one.
PYTHON =
VENV = .venv
# yes or no. By default yes where LAVIS's dependencies have wheels: up to Python 3.11, on x86-64.
LAVIS = $(shell $(BIN)/python -c "import platform, sys; \
	print('yes' if sys.version_info < (3, 12) and platform.machine() == 'x86_64' else 'no')" 2>/dev/null)
# Options for benchmarks/run.py, such as --scale small.
BENCH =

PEERS := build/peers
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
EXTRAS_yes = lavis,
PHOTO = $$($(BIN)/python -c "import skimage.data; print(skimage.data.data_dir)")/chelsea.png

.PHONY: run test lint pytest bench install

run: $(INSTALLED)
	$(BIN)/python -m torch.distributed.run train.py --cfg-path projects/hybridprompt.yaml
	$(BIN)/hybridprompt ask "$(PHOTO)" "What animal is this?" "What color are its eyes?" "Is it asleep?"

test: lint pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(INSTALLED)
	$(BIN)/pytest

bench: $(INSTALLED) $(PEERS)/.installed
	$(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python $(BENCH)

# LAVIS holds transformers back, so the benchmark's other peers get an environment of their own.
$(PEERS)/.installed: benchmarks/peers.txt constraints.txt | $(INSTALLED)
	$(BIN)/python -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --requirement $< $$(grep '^torch' constraints.txt)
	touch $@

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$(EXTRAS_$(LAVIS))serve,dev]"
	touch $@

$(BIN)/pip:
	python=$$(sh scripts/find_python.sh $(PYTHON)) && "$$python" -m venv $(VENV)
