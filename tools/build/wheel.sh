#!/usr/bin/env bash
# wheel.sh FOLDER: builds the Python wheel into that folder, as `pip install` of the source would.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

[[ $# == 1 && $1 == /* ]] || die "usage: tools/dev wheel [DIR]"
# The build does this too, but under pip, which would hide its messages and sudo's password prompt.
prepare_build
need_venv wheel pip
BFC_KEEP_BUILD=1 PYTHONDONTWRITEBYTECODE=1 \
  "$BFC_CACHE/wheel/bin/pip" wheel -q --disable-pip-version-check --no-deps -w "$1" . ||
  die "the wheel could not be built"
say "the wheel is in $1"
