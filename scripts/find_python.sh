#!/bin/sh
# Print the first usable Python of the arguments, which are commands, paths or versions such as 3.13.
# Those that LAVIS supports come first.
[ $# -gt 0 ] || set -- 3.11 3.10 python3 python 3.13 3.14 3.12

# Each is run, since a pyenv shim may exist without its Python, and Debian's Python without venv.
choose() {
    for python in "$@"; do
        if "$python" -c 'import ensurepip, sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 14))' 2>/dev/null; then
            echo "$python"
            exit 0
        fi
    done
}

for wanted in "$@"; do
    case $wanted in
        3.*) choose "python$wanted" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$wanted".*/bin/python ;;
        *) choose "$wanted" ;;
    esac
done

echo "No Python from 3.10 to 3.14 with the venv module was found among: $*" >&2
cat >&2 <<'MESSAGE'
Install one:
  Debian, Ubuntu:  sudo apt install python3 python3-venv
  anywhere:        pyenv install 3.11    or    conda create -n vqa python=3.11 && conda activate vqa
Then run make again. For a Python that is not on PATH, add PYTHON=/path/to/python.
MESSAGE
exit 1
