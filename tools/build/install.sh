#!/usr/bin/env bash
# install.sh PREFIX: lays out the tree that docs/linking.md describes. No file in it names PREFIX.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
prefix=$1

prepare_build
{ mkdir -p "$prefix" && [[ -w $prefix ]]; } || die "cannot install in $prefix"
run_bazel build //tools/cli:bfc //:libbfc.so.0 //:libbfc_cxx.so.0 //proto:all

install -D -m 755 -t "$prefix/bin" bazel-bin/tools/cli/bfc
for library in libbfc.so.0 libbfc_cxx.so.0; do
  install -D -m 755 -t "$prefix/lib" "bazel-bin/$library"
  ln -sfn "$library" "$prefix/lib/${library%.*}"
done
install -D -m 644 -t "$prefix/include/bfc" allocator/include/bfc/*.h
install -D -m 644 -t "$prefix/include/bfc/proto" bazel-bin/proto/bfc/proto/*.pb.h
install -D -m 644 -t "$prefix/share/bfc/proto" proto/*.proto

version=$(sed -n 's/^#define BFC_VERSION "\(.*\)"$/\1/p' allocator/include/bfc/bfc.h)
abseil=$(pkg-config --modversion absl_base) protobuf=$(pkg-config --modversion protobuf)
for template in tools/build/package/*.in; do
  name=$(basename "$template" .in) folder=cmake/bfc
  [[ $name != *.pc ]] || folder=pkgconfig
  sed "s/@VERSION@/$version/; s/@ABSEIL@/$abseil/; s/@PROTOBUF@/$protobuf/" "$template" |
    install -D -m 644 /dev/stdin "$prefix/lib/$folder/$name"
done
say "installed in $prefix"
