# shellcheck shell=sh
# Source this to get a throwaway MariaDB on a free loopback port. It exports
# WORKBENCH_TEST_MYSQL_URL, an administrator's URL, and defines stop_mariadb.

. "$(dirname "${BASH_SOURCE:-.ci/mariadb.sh}")/servers.sh"

stop_mariadb() {
    [ -d "${_mariadb_folder:-}" ] || return 0
    if [ -f "$_mariadb_folder/pid" ] && kill -KILL "$(cat "$_mariadb_folder/pid")"; then
        # Or that mark could be made while the folder is being removed.
        timeout 10 sh -c 'until [ -f "$0" ]; do sleep 0.1; done' "$_mariadb_folder/ended" || :
    fi
    rm -rf "$_mariadb_folder"
    unset WORKBENCH_TEST_MYSQL_URL
}

_mariadbd() {
    LD_LIBRARY_PATH=$(echo "$_mariadb_usr"/lib/*-linux-*) "$_mariadb_usr/sbin/mariadbd" \
        --no-defaults --user="$_mariadb_owner" --basedir="$_mariadb_usr" \
        --lc-messages-dir="$_mariadb_share" --datadir="$_mariadb_folder/data" \
        --tmpdir="$_mariadb_folder" --secure-file-priv="$_mariadb_folder" \
        --innodb-use-native-aio=0 --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0 \
        --debug-no-sync "$@" >>"$_mariadb_folder/log" 2>&1
}

# What mariadb-install-db does, which would need the client's package as well.
_mariadb_system_tables() {
    printf '%s;\n' "CREATE DATABASE mysql" "USE mysql" "SET @auth_root_socket = NULL"
    cat "$_mariadb_share"/m*_system_tables.sql "$_mariadb_share"/m*_performance_tables.sql \
        "$_mariadb_share"/m*_system_tables_data.sql
    echo "DELETE FROM global_priv WHERE user = 'root' AND host != '127.0.0.1';"
    echo "UPDATE global_priv SET priv = json_set(priv, '\$.plugin', 'mysql_native_password',
        '\$.authentication_string', password('$_mariadb_password')) WHERE user = 'root';"
}

_start_mariadb() {
    _mariadb_folder=$(mktemp -d /tmp/workbench-mariadb.XXXXXX) || return
    _mariadb_usr=/usr
    if [ ! -x /usr/sbin/mariadbd ]; then
        _unpack_packages "$_mariadb_folder" mariadb-server-core || return
        _mariadb_usr=$_mariadb_folder/unpacked/usr
    fi
    _mariadb_share=$(dirname "$(find "$_mariadb_usr"/share/m[ay]* -name 'm*_system_tables.sql')")
    _mariadb_owner=$([ "$(id -u)" = 0 ] && echo nobody || id -un)
    _mariadb_password=$(_random_number)$(_random_number)
    mkdir "$_mariadb_folder/data" && chown -R "$_mariadb_owner" "$_mariadb_folder" || return
    _mariadb_system_tables | _mariadbd --bootstrap || return
    # Only binding a port proves that it is free.
    for _ in 1 2 3 4 5; do
        _mariadb_port=$((20000 + $(_random_number) % 10000))
        rm -f "$_mariadb_folder/ended"
        ( (
            _mariadbd --bind-address=127.0.0.1 --port="$_mariadb_port" --skip-name-resolve \
                --socket="$_mariadb_folder/socket" --pid-file="$_mariadb_folder/pid" \
                --max-allowed-packet=256M || :
            touch "$_mariadb_folder/ended"
        ) </dev/null >/dev/null 2>&1 &)
        until [ -f "$_mariadb_folder/ended" ]; do
            if grep -q 'ready for connections' "$_mariadb_folder/log"; then
                export WORKBENCH_TEST_MYSQL_URL="mysql://root:$_mariadb_password@127.0.0.1:$_mariadb_port"
                return 0
            fi
            sleep 0.1
        done
    done
    return 1
}

_start_mariadb || {
    cat "$_mariadb_folder/log" >&2
    echo "Could not start MariaDB." >&2
    stop_mariadb
    false
}
