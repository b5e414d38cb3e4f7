#!/bin/sh
# Stands first on PATH as `go`. When Pulumi's host builds the program, it gets the one that Stackturn has just built,
# and so links nothing. Every other call goes to the real Go.
#
# Beside this file, `program` and `source` are links to that program and to its folder. `built-with` has the settings
# of that build, and exists only if nothing can edit the sources any more.
here=${0%/*}
case $PATH in
*"$here":*) PATH=${PATH%%"$here":*}${PATH#*"$here":} ;;
esac

# Prints the temporary file that the host wants the program in. It fails for any other call.
wanted_file() {
  file=
  [ "${1-}" = build ] || return 1
  shift
  while [ $# -gt 0 ]; do
    case "$1 ${2-}" in
    "-buildvcs=false "* | "-trimpath "*) shift ;;
    "-ldflags -w -s") shift 2 ;;
    "-o "*/pulumi-go.*) file=$2 && shift 2 ;;
    *) return 1 ;;
    esac
  done
  [ -n "$file" ] && [ "$(pwd -P)" = "$(cd "$here/source" && pwd -P)" ] && printf %s "$file"
}

file=$(wanted_file "$@") || exec go "$@"
# Older hosts leave the linker's flags to this variable, which Stackturn's own flags have overridden.
case ${GOFLAGS-} in
*ldflags*) exec go "$@" ;;
esac

# The host has made the file, without the right to run it.
rm -f "$file"
cp "$here/program" "$file" || exit
# A stack's ESC environment can bring other settings.
settings="${GOFLAGS-}|${GOEXPERIMENT-}|${GOWORK-}|${CGO_ENABLED-}"
if [ -f "$here/built-with" ] && [ "$(cat "$here/built-with")" = "$settings" ]; then
  exit 0
fi
# Go links again only if the copy is out of date.
exec go build "-ldflags=-s -w" -o "$file" .
