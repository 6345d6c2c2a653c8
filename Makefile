# `make PYTHON=...` chooses the interpreter that creates .venv.
PYTHON =
BIN := .venv/bin
INSTALLED := .venv/.installed
PHOTO = $$($(BIN)/python -c "import skimage.data; print(skimage.data.data_dir)")/chelsea.png

.PHONY: run test bench install

run: $(INSTALLED)
	$(BIN)/python -m torch.distributed.run train.py --cfg-path projects/hybridprompt.yaml
	$(BIN)/hybridprompt ask "$(PHOTO)" "What animal is this?" "What color are its eyes?" "Is it asleep?"

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

$(BIN)/pip:
	python=$$(sh scripts/find_python.sh $(PYTHON)) && "$$python" -m venv .venv
