#!/usr/bin/env bash
# Run the demo and the tutorial outside the checkout, installed from a wheel and from a git URL. Any warning fails.
# Usage: scripts/check-wheel.sh [PYTHON ...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export JAX_COMPILATION_CACHE_DIR=$work/cache

# The tutorial's blocks as one shell script. Its Python blocks share their names, so they run together at the end.
awk '/^```sh/ {to = "sh"; next}
     /^```toml/ {to = "toml"; print "cat > study.toml <<\"END\""; next}
     /^```python/ {to = "python"; next}
     /^```/ {if (to == "toml") print "END"; to = ""; next}
     to == "python" {python = python $0 "\n"; next}
     to {print}
     END {print "python - <<\"END\"\n" python "END"}' "$root/docs/tutorial.md" > "$work/tutorial.sh"

for python in "${@:-python3}"; do
  place=$(mktemp -d -p "$work")
  "$python" -m venv "$place/venv"
  "$place/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$place/wheel" "$root"
  for source in "$place"/wheel/*.whl "git+file://$root"; do
    (
      source "$place/venv/bin/activate"
      cd "$(mktemp -d -p "$place")"
      pip uninstall --quiet --yes priorscope 2>/dev/null
      pip install --quiet "$source"
      if ! { priorscope demo && bash -e "$work/tutorial.sh"; } > output 2> errors || grep -qi warning errors; then
        cat errors >&2
        exit 1
      fi
      echo "$(python --version), from ${source##*/}: the demo and the tutorial ran with no warning."
    )
  done
done
