# shellcheck shell=sh
# Source this to get a throwaway PostgreSQL on a free loopback port. It exports
# WORKBENCH_TEST_POSTGRES_URL, a superuser's URL, and defines stop_postgres.

. "$(dirname "${BASH_SOURCE:-.ci/postgres.sh}")/servers.sh"

# PostgreSQL refuses to run as root.
_as_postgres_owner() (
    cd "$_postgres_folder" || exit
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    else
        "$@"
    fi
)

_postgres_programs() {
    find "$1/usr/lib/postgresql" -name pg_ctl 2>/dev/null | sort -V | tail -n 1 | sed 's|/pg_ctl$||'
}

stop_postgres() {
    [ -d "${_postgres_folder:-}" ] || return 0
    if [ -f "$_postgres_folder/data/postmaster.pid" ]; then
        _as_postgres_owner "$_postgres_bin/pg_ctl" stop --silent -D data --mode=immediate
    fi
    rm -rf "$_postgres_folder"
    unset WORKBENCH_TEST_POSTGRES_URL
}

_start_postgres() {
    _postgres_folder=$(mktemp -d /tmp/workbench-postgres.XXXXXX) || return
    _postgres_bin=$(_postgres_programs "")
    _postgres_libraries=${LD_LIBRARY_PATH:-}
    if [ -z "$_postgres_bin" ]; then
        _unpack_packages "$_postgres_folder" postgresql || return
        _postgres_bin=$(_postgres_programs "$_postgres_folder/unpacked")
        _postgres_libraries=$(printf '%s:' "$_postgres_folder"/unpacked/usr/lib/*-linux-*)
        _postgres_libraries=${_postgres_libraries%:}
    fi
    _postgres_password=$(_random_number)$(_random_number)
    echo "$_postgres_password" >"$_postgres_folder/password"
    [ "$(id -u)" != 0 ] || chown -R nobody "$_postgres_folder" || return
    _as_postgres_owner env LD_LIBRARY_PATH="$_postgres_libraries" "$_postgres_bin/initdb" \
        -D data --username=postgres --pwfile=password --auth=scram-sha-256 \
        --encoding=UTF8 --locale=C.UTF-8 --no-sync >/dev/null || return
    # Only binding a port proves that it is free.
    for _ in 1 2 3 4 5; do
        _postgres_port=$((20000 + $(_random_number) % 10000))
        if _as_postgres_owner env LD_LIBRARY_PATH="$_postgres_libraries" "$_postgres_bin/pg_ctl" \
            start --silent -D data --log=log -o "-h 127.0.0.1 -p $_postgres_port -k '' -F"; then
            export WORKBENCH_TEST_POSTGRES_URL="postgresql://postgres:$_postgres_password@127.0.0.1:$_postgres_port/postgres"
            return 0
        fi
    done
    cat "$_postgres_folder/log" >&2
    return 1
}

_start_postgres || {
    echo "Could not start PostgreSQL." >&2
    stop_postgres
    false
}
