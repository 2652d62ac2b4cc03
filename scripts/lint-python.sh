#!/bin/bash
# ruff on all Python, and mypy on all but tests. The tools go into a folder of their own.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/python-lint
if [ ! -x "$tools/bin/mypy" ]; then
    python3 -m venv "$tools" || { echo "Install Python with: sudo apt-get install python3-venv" >&2 && exit 1; }
    "$tools/bin/pip" install --quiet --disable-pip-version-check ruff==0.14.0 mypy==1.18.2
fi

"$tools/bin/ruff" check --no-cache .
"$tools/bin/ruff" format --no-cache --check .
git ls-files -z '*.py' ':!:*/tests/*' ':!:tests/*' | xargs -0 "$tools/bin/mypy" --strict --cache-dir "$tools/cache"
