#!/bin/sh
# require.sh TOOL... -- COMMAND...: runs the command, or exits with 77 if a tool is missing.
while [ "$1" != -- ]; do
  case $1 in
    cargo) cargo --version ;;
    rustfmt) cargo fmt --version ;;
    clippy) cargo clippy --version ;;
    libclang) [ -n "$LIBCLANG_PATH" ] || /sbin/ldconfig -p | grep -E 'libclang(-[0-9]+)?\.so' ;;
    *) exit 1 ;;
  esac >/dev/null 2>&1 || { echo "skipped, for want of $1"; exit 77; }
  shift
done
shift
exec "$@"
