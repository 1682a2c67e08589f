#!/bin/sh
# Usage: unpack.sh DIRECTORY SUITE PACKAGE...
# Unpacks Debian packages and their dependencies into DIRECTORY/root, from this machine's mirror, installing nothing.
set -eu
directory=$1 suite=$2
shift 2
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
mkdir -p "$directory/lists/partial" "$directory/cache/archives/partial" "$directory/parts"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$directory/sources.list"
: >"$directory/status"
apt() {
    apt-get -qq -o Dir::Etc::sourcelist="$directory/sources.list" -o Dir::Etc::sourceparts="$directory/parts" \
        -o Dir::State::lists="$directory/lists" -o Dir::Cache="$directory/cache" -o Dir::State::status="$directory/status" "$@"
}
apt update
apt -y --download-only --no-install-recommends install "$@"
for package in "$directory"/cache/archives/*.deb; do
    dpkg -x "$package" "$directory/unpacking"
done
mv "$directory/unpacking" "$directory/root"
