#!/usr/bin/env bash
# Checks that each system can install every extra from wheels alone, so with no compiler. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

export MACOSX_DEPLOYMENT_TARGET=13.0
for platform in {x86_64,aarch64}-{apple-darwin,pc-windows-msvc,manylinux_2_28}; do
  oldest=3.11
  [ "$platform" != aarch64-pc-windows-msvc ] || oldest=3.12 # PyYAML has no wheel before that.
  for version in $oldest 3.14; do
    uv pip compile --quiet pyproject.toml --extra all --only-binary :all: \
      --python-platform "$platform" --python-version "$version" "$@" >/dev/null
  done
  echo "$platform resolves to wheels."
done
