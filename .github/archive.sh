#!/usr/bin/env bash
# archive.sh WHEEL TARGET FOLDER: packs the wheel's binary as FOLDER/triager-TARGET.tar.gz, with its checksum beside it.
# The Action and `cargo binstall` rely on these names.
set -euo pipefail
wheel=$1 name=triager-$2 out=$3
root=$(dirname "$0")/..

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unzip -q -j "$wheel" '*.data/scripts/triager*' -d "$work/$name"
chmod 755 "$work/$name"/*
cp "$root"/{README.md,CHANGELOG.md,LICENSE-APACHE,LICENSE-MIT} "$work/$name"

mkdir -p "$out"
tar -czf "$out/$name.tar.gz" --owner 0 --group 0 --numeric-owner -C "$work" "$name"
cd "$out"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
