#!/bin/sh
# require.sh TOOL... -- COMMAND...: runs the command, or exits with 77 if a tool is missing.
# A toolchain that is older than the crates allow counts as missing.
has_cargo() {
  oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../../bindings/rust/Cargo.toml")
  printf '%s\n' "$oldest" "$(cargo --version | cut -d' ' -f2)" | sort -CV
}

while [ "$1" != -- ]; do
  case $1 in
    cargo) has_cargo ;;
    rustfmt) has_cargo && cargo fmt --version ;;
    clippy) has_cargo && cargo clippy --version ;;
    libclang) [ -n "$LIBCLANG_PATH" ] || /sbin/ldconfig -p | grep -E 'libclang(-[0-9]+)?\.so' ;;
    *) exit 1 ;;
  esac >/dev/null 2>&1 || { echo "skipped, for want of $1"; exit 77; }
  shift
done
shift
exec "$@"
