#!/bin/sh
# Writes a base for the Dockerfile to the tar file $1, without an image registry: Debian 12, with
# Python 3.11 and pip. It needs root.
#
# The image is then built with no network. So this base's apt has a folder with the compiler's
# packages, not yet installed, and its pip looks in /downloads.
set -eu

root=$(mktemp --directory)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# In a namespace of its own, what debootstrap mounts ends with it.
unshare --mount debootstrap --variant=minbase --include=python3-pip,python3-dev bookworm "$root" >/dev/null

apt="apt-get -qq -o Dir=$root -o Dir::State::status=$root/var/lib/dpkg/status"
$apt clean
$apt update
$apt install --download-only --no-install-recommends gcc libc6-dev

mkdir "$root/packages"
mv "$root"/var/cache/apt/archives/*.deb "$root/packages"
$apt clean
rm -rf "$root"/var/lib/apt/lists/*
(
    cd "$root/packages"
    for file in *.deb; do
        dpkg-deb --field "$file"
        printf 'Filename: ./%s\nSize: %s\n' "$file" "$(stat --format=%s "$file")"
        printf 'SHA256: %.64s\n\n' "$(sha256sum "$file")"
    done >Packages
)
echo 'deb [trusted=yes] file:/packages ./' >"$root/etc/apt/sources.list"
printf '[global]\nno-index = true\nfind-links = /downloads\n' >"$root/etc/pip.conf"

mkdir -p "$(dirname "$1")"
tar --create --file "$1" --directory "$root" --exclude='./dev/*' .
