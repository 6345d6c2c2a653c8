#!/bin/sh
# Print the first usable Python: of the arguments, or else of the usual places.
[ $# -gt 0 ] || set -- python3.11 python3.10 python3 python \
    "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.11*/bin/python "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10*/bin/python

# Each is run, since a pyenv shim may exist without its Python, and Debian's Python without venv.
for python in "$@"; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] not in [(3, 10), (3, 11)])' 2>/dev/null; then
        echo "$python"
        exit 0
    fi
done

cat >&2 <<'MESSAGE'
LAVIS needs Python 3.11 or 3.10 with the venv module, and none was found. Install one:
  Debian 12, Ubuntu 22.04:  sudo apt install python3 python3-venv
  anywhere:                 pyenv install 3.11    or    conda create -n vqa python=3.11 && conda activate vqa
Then run make again. For a Python that is not on PATH, add PYTHON=/path/to/python.
MESSAGE
exit 1
