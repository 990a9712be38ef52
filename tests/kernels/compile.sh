#!/usr/bin/env bash
# Compiles the GLSL of this folder with glslang, into the folder given or else this one.
set -euo pipefail
here=$(dirname "$0")
for kernel in axpy triples; do
    glslangValidator --quiet -V -g0 -e "$kernel" --source-entrypoint main \
        -o "${1:-$here}/$kernel.spv" "$here/$kernel.comp"
done
