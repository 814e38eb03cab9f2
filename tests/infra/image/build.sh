#!/usr/bin/env bash
# Builds the image without a registry or a Docker engine. Needs root, buildah and debootstrap.
#   build.sh BASE IMAGE
# BASE stands in for python:3.11-slim-bookworm, and is made unless it exists.
set -euo pipefail
cd "$(dirname "$0")/../../.."
base=$1 image=$2

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
    container=$(buildah from scratch)
    trap 'buildah rm "$container" >/dev/null' EXIT
    root=$(buildah mount "$container")
    debootstrap --variant=minbase --include=ca-certificates,netbase,python-is-python3,python3-pip,tzdata \
        bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    rm "$root"/usr/lib/python3.11/EXTERNALLY-MANAGED "$root"/var/cache/apt/archives/*.deb

    # It finds and trusts the package servers as this machine does.
    settings=(--env PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin --env LANG=C.UTF-8)
    for name in PIP_INDEX_URL UV_DEFAULT_INDEX; do
        [[ -v $name ]] && settings+=(--env "$name=${!name}")
    done
    if [[ -v SSL_CERT_FILE ]]; then
        cp "$SSL_CERT_FILE" "$root/etc/ssl/trusted.crt"
        settings+=(--env SSL_CERT_FILE=/etc/ssl/trusted.crt --env PIP_CERT=/etc/ssl/trusted.crt)
    fi
    buildah config "${settings[@]}" "$container"
    buildah commit "$container" "$base"
fi

buildah bud --isolation chroot --pull-never --layers --build-arg "BASE=$base" \
    --volume "$(uv cache dir):/root/.cache/uv" --file infra/Dockerfile --tag "$image" .
