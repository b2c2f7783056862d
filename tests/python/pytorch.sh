# shellcheck shell=bash
# The CPU build of PyTorch that the tests run, and whose headers the linter reads. Source it after setup.sh.

need_pytorch() { need_conda pytorch python=3.12 'pytorch=2.13.0=cpu_generic*' pytest pip; }
