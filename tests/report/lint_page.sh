#!/usr/bin/env bash
# lint_page.sh [fix]: lints the report's page and checks its scripts' types, or applies the formatter.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
[[ $# == 0 || $* == fix ]] || die "usage: tests/report/lint_page.sh [fix]"
need_conda page_lint 'biome=2.4' 'typescript=5.9'
export CONDA_PREFIX=$BFC_CACHE/page_lint PATH=$BFC_CACHE/page_lint/bin:$PATH

cd tools/cli/report
[[ $# == 0 ]] || exec biome format --write page
biome check --error-on-warnings page
tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2023 page/*.js

# The scripts share one scope, so only together do they show what is unused.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cat page/*.js >"$scratch/page.js"
cd "$scratch"
biome lint --error-on-warnings --only=correctness/noUnusedVariables page.js
