# shellcheck shell=bash
# Source this as root, on Debian or Ubuntu, with the project's `python` on the PATH.
# `start_docker [DIR]` runs a private daemon with the sandbox image; `stop_docker` ends it.
# It needs no image registry, and leaves the machine's own daemon and firewall alone.

start_docker() {
    local missing=()
    command -v dockerd >/dev/null || missing+=(docker.io)
    command -v debootstrap >/dev/null || missing+=(debootstrap)
    if ((${#missing[@]})); then
        apt-get update -qq || return
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            "${missing[@]}" >/dev/null || return
    fi

    # A short path, because a socket's name holds about 100 bytes.
    docker_dir=${1:-$(mktemp -d /tmp/envharness-docker.XXXXXX)}
    mkdir -p "$docker_dir" && echo '{}' >"$docker_dir/daemon.json" || return
    export DOCKER_HOST=unix://$docker_dir/d.sock
    export ENVHARNESS_TEST_DOCKER_HOST=$DOCKER_HOST
    export ENVHARNESS_SANDBOX_BASE=envharness-test-base

    dockerd -H "$DOCKER_HOST" --config-file "$docker_dir/daemon.json" \
        --data-root "$docker_dir/data" --exec-root "$docker_dir/exec" --pidfile "$docker_dir/pid" \
        --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
        </dev/null >"$docker_dir/daemon.log" 2>&1 &
    docker_pid=$!
    _wait_for_docker && _make_base_image && python "$(dirname "${BASH_SOURCE[0]}")/../sandbox/build.py"
}

stop_docker() {
    [[ -n ${docker_pid:-} ]] || return 0
    kill "$docker_pid" 2>/dev/null || true
    wait "$docker_pid" 2>/dev/null || true
    umount "$docker_dir/exec/netns/default" 2>/dev/null || true
    rm -rf --one-file-system "$docker_dir"/{data,exec,base,base.log,daemon.json,daemon.log}
    rmdir "$docker_dir" 2>/dev/null || true
    unset docker_pid DOCKER_HOST ENVHARNESS_TEST_DOCKER_HOST ENVHARNESS_SANDBOX_BASE
}

_wait_for_docker() {
    for _ in {1..120}; do
        docker version >/dev/null 2>&1 && return
        kill -0 "$docker_pid" 2>/dev/null || break
        sleep 0.5
    done
    cat "$docker_dir/daemon.log" >&2
    return 1
}

_make_base_image() {
    docker image inspect "$ENVHARNESS_SANDBOX_BASE" >/dev/null 2>&1 && return
    local root=$docker_dir/base
    if ! debootstrap --variant=minbase --include=python3 bookworm "$root" >"$root.log" 2>&1; then
        cat "$root.log" >&2
        return 1
    fi
    tar -C "$root" --exclude=./var/cache/apt --exclude=./var/lib/apt/lists --exclude=./usr/share/doc \
        --exclude=./usr/share/locale -c . | docker import - "$ENVHARNESS_SANDBOX_BASE" >/dev/null
}
