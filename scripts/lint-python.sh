#!/bin/bash
# ruff on all Python, and mypy on all but tests. The tools go into a folder of their own.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/python-lint
# The rest are what the examples import, for their types.
packages=(ruff==0.14.0 mypy==1.18.2 'a2a-sdk[http-server,signing]==1.4.1' base58 cryptography types-grpcio types-protobuf uvicorn)
if [ "$(cat "$tools/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    python3 -m venv "$tools" || { echo "Install Python with: sudo apt-get install python3-venv" >&2 && exit 1; }
    "$tools/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
    echo "${packages[*]}" >"$tools/installed"
fi

"$tools/bin/ruff" check --no-cache .
"$tools/bin/ruff" format --no-cache --check .
git ls-files -z '*.py' '*.pyi' ':!:*/tests/*' ':!:tests/*' | xargs -0 "$tools/bin/mypy" --strict --cache-dir "$tools/cache"
