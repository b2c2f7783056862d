#!/usr/bin/env bash
# tensorflow_check.sh BFC: TensorFlow's own Python schema reads a dump that the bfc command wrote.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

need_peers
TF_CPP_MIN_LOG_LEVEL=3 "$BFC_CACHE/peers/bin/python" tests/dump/tensorflow_check.py "$1"
