#!/bin/sh
# Generates the configure script in a checkout.
set -eu
cd "$(dirname "$0")"

for tool in autoreconf:autoconf automake:automake libtoolize:libtool pkg-config:pkgconf; do
	if ! command -v "${tool%:*}" >/dev/null; then
		echo "${tool%:*} is missing: install the package ${tool#*:}" >&2
		exit 1
	fi
done
mkdir -p build-aux/m4
autoreconf --install
