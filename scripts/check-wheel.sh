#!/usr/bin/env bash
# Check that the demo runs outside the checkout, installed from a wheel and from a git URL.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export JAX_ENABLE_COMPILATION_CACHE=false

python3 -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheel "$root"
venv/bin/pip install --quiet wheel/*.whl
venv/bin/priorscope demo --out from-wheel
venv/bin/pip install --quiet --force-reinstall --no-deps "git+file://$root"
venv/bin/priorscope demo --out from-git >/dev/null
ls from-wheel from-git
